"""Where the analysis lost sight of a value. "Nothing does this to it" may be said only of one that never escaped."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import StrEnum
from itertools import islice
from typing import TYPE_CHECKING

from mllint.domain.context import Activation, Loop, Site
from mllint.domain.ops import Op
from mllint.domain.values import Bound, Class, Container, External, Function, Instance, ProjectModule, Value

if TYPE_CHECKING:
    from mllint.domain.events import Call, Write

_MOST_HOLDERS = 64
_PARTS_OF_A_WHOLE = (Op.ATTRIBUTE, Op.ITEM, Op.ELEMENT, Op.NEXT)


class Reason(StrEnum):
    UNKNOWN_LIBRARY = "unknown library"
    UNKNOWN_CALLEE = "unknown callee"
    BUDGET = "budget"
    UNKNOWN_HOLDER = "unknown holder"
    NO_ROW = "no row"
    """A modelled library's function or method that its model does not describe. Most change nothing."""


class Escape(Site):
    """A call or a store that the analysis could not follow, at the place and time of that `event`."""

    def __init__(self, event: Call | Write, reason: Reason, values: tuple[Value, ...], name: str = "") -> None:
        self.node, self.context, self.time = event.node, event.context, event.time
        self.event, self.reason, self.name = event, reason, name
        self.values = values
        """What it was handed. All that they hold escapes with them."""
        self.callee: Value | None = None
        """What was called. It does not escape by that, but what it holds does."""


class Escapes:
    """Every loss of track, in order. What holds what is worked out once, when the run is over and a rule asks."""

    def __init__(self) -> None:
        self.all: list[Escape] = []
        self._writes: list[Write] | None = None
        self._direct: dict[Value, list[Escape]] = defaultdict(list)
        self._called: dict[Value, list[Escape]] = defaultdict(list)
        self._holders: dict[Value, list[Value]] | None = None
        self._routes: dict[Value, list[list[Escape]]] = {}

    def add(self, escape: Escape) -> None:
        self.all.append(escape)
        for value in escape.values:
            self._direct[value.unwrapped].append(escape)
        if escape.callee is not None:
            self._called[escape.callee.unwrapped].append(escape)

    def complete(self, writes: list[Write]) -> None:
        """The run is over. Until now, only what was itself handed over counted as escaped."""
        self._writes = writes

    def first(
        self,
        value: Value,
        *,
        after: Site | None = None,
        before: Site | None = None,
        during: Loop | Activation | None = None,
        strict: bool = False,
    ) -> Escape | None:
        """One of the escapes that `of` gives, or None."""
        return next(self.of(value, after=after, before=before, during=during, strict=strict), None)

    def of(
        self,
        value: Value,
        *,
        after: Site | None = None,
        before: Site | None = None,
        during: Loop | Activation | None = None,
        strict: bool = False,
    ) -> Iterator[Escape]:
        """Where `value` escapes, itself or inside what holds it, on a path through the given sites.

        What comes later in a loop around `before` also comes before it, unless `after` is in that loop too.
        `strict` counts `Reason.NO_ROW` as well.
        """
        start, end = after.time if after else -1, before.time - 1 if before else None
        if before is not None:
            rounds = (loop for loop in before.loops if loop.time > start and not value.made_in(loop))
            end = max([before.time - 1, *(loop.end for loop in rounds)])
        if during is not None:
            start = max(start, during.time if isinstance(during, Loop) else during.start)
            end = during.end if end is None else min(end, during.end)
        for escapes in self._routes_of(value.unwrapped):
            last = len(escapes) if end is None else bisect_right(escapes, end, key=_time)
            for position in range(bisect_right(escapes, start, key=_time), last):
                escape = escapes[position]
                if (strict or escape.reason is not Reason.NO_ROW) and _is_on_path(escape, after, before):
                    yield escape

    def _routes_of(self, value: Value) -> list[list[Escape]]:
        if self._writes is None:
            return [self._direct.get(value, [])]
        if value not in self._routes:
            itself = [value, *(option.unwrapped for option in value.options)]
            routes = self._routes[value] = []
            for holder in islice(self._with_holders(itself), _MOST_HOLDERS):
                routes += [self._direct[holder]] if holder in self._direct else []
                routes += [self._called[holder]] if holder in self._called and not _may_be(holder, itself) else []
        return self._routes[value]

    def _with_holders(self, values: list[Value]) -> Iterator[Value]:
        """The values, and then what holds them, nearest first."""
        if self._holders is None:
            self._holders = _holders_within([*self._direct, *self._called], self._writes or [])
        queue = list(dict.fromkeys(values))
        seen = set(queue)
        for value in queue:
            yield value
            whole = value.inputs[:1] if value.op in _PARTS_OF_A_WHOLE else ()
            for holder in (*(part.unwrapped for part in whole), *self._holders.get(value, ())[:_MOST_HOLDERS]):
                if holder not in seen:
                    seen.add(holder)
                    queue.append(holder)


def _time(escape: Escape) -> int:
    return escape.time


def _may_be(holder: Value, values: list[Value]) -> bool:
    return any(option in values for option in holder.options) or holder in values


def _is_on_path(escape: Escape, after: Site | None, before: Site | None) -> bool:
    if after is not None and escape.excludes(after):
        return False
    if before is None:
        return True
    if escape.time >= before.time or escape.context.entry != before.context.entry:
        return escape.event is not before or bool(before.loops)
    return escape.precedes(before) or any(
        after is None or loop.time > after.time for loop in escape.shared_loops(before)
    )


def _holders_within(roots: list[Value], writes: list[Write]) -> dict[Value, list[Value]]:
    replaced: dict[object, list[Value]] = defaultdict(list)  # what a holder had once, and no longer has at the end
    for write in writes:
        if write.previous is not None:
            replaced[write.owner if isinstance(write.owner, Value) else (write.owner, write.key)].append(write.previous)
    holders: dict[Value, list[Value]] = defaultdict(list)
    pending, seen = list(roots), set(roots)
    while pending:
        holder = pending.pop()
        held = _captured(holder, replaced) if type(holder) is Function else _held_by(holder)
        for part in (*held, *replaced.get(holder, ())):
            part = part.unwrapped
            if can_escape(part):
                holders[part].append(holder)
                if part not in seen:
                    seen.add(part)
                    pending.append(part)
    return holders


def can_escape(value: Value) -> bool:
    """Constants cannot be changed, and modules and classes are within everyone's reach anyway."""
    return not value.is_constant and type(value) not in (External, ProjectModule, Class)


def _held_by(value: Value) -> Iterable[Value]:
    if type(value) is Container:
        return value.contents()
    if type(value) is Bound:
        return value.function, value.receiver
    held = [*(value.members or {}).values(), *(value.entries or {}).values()]
    if type(value) is Instance:
        held += [*(value.layers or ()), *([value.element] if value.element else ())]
        # A first-party constructor shows what it keeps. Any other may keep all that it is given.
        is_seen = value.cls is not None and not value.cls.has_unknown_base
        return held if is_seen else [*held, *value.inputs]
    if type(value) is not Value or value.op in (Op.JOIN, Op.MANY, Op.SOME_LAYERS, Op.ENTER):
        return [*held, *value.inputs]
    if value.op is Op.CALL and value.call is not None and value.call.opaque:
        return [*held, *value.call.values, *value.call.spread]
    return held


def _captured(function: Function, replaced: dict[object, list[Value]]) -> Iterator[Value]:
    own = function.closure.tree.scopes[id(function.node)]
    for name in dict.fromkeys(name for scope in own.descendants() for name in scope.reads):
        frame = None if name in own.bindings else function.closure.owner(name)
        if frame is not None and name in frame.variables:
            yield frame.variables[name]
            yield from replaced.get((frame, name), ())[-_MOST_HOLDERS:]
