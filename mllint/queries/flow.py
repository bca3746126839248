"""Where values come from and where they go."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from mllint.domain import operations
from mllint.domain.context import Activation, Loop, Site
from mllint.domain.events import Call, Write
from mllint.domain.ops import Op
from mllint.domain.values import Container, Instance, Value
from mllint.queries.module import Module, remembered

AnySite = TypeVar("AnySite", bound=Site)
Root = TypeVar("Root")
_FARTHEST = 3000


def is_metadata(value: Value) -> bool:
    """A size, dtype or device: it says nothing of the numbers in an array."""
    return value.op in (Op.SIZE, Op.MEMBERSHIP) or (
        value.op is Op.ATTRIBUTE and value.key in operations.SIZE_ATTRIBUTES
    )


def sources(value: Value, stop: Callable[[Value], bool] | None = None) -> Iterator[Value]:
    """`value` and all whose data it is made from. Objects, and what `stop` accepts, are given but not looked into."""
    pending, seen = [value], {value}
    while pending and len(seen) < _FARTHEST:
        value = pending.pop()
        yield value
        if (type(value) is Value or type(value) is Container) and not is_metadata(value) and not (stop and stop(value)):
            for part in value.parts():
                if part not in seen:
                    seen.add(part)
                    pending.append(part)


def reaching(roots: Iterable[tuple[Value, Root]], stop: Callable[[Value], bool] | None = None) -> dict[Value, Root]:
    """The `sources` of many values in one pass, each with the label of the first value that it goes into."""
    found: dict[Value, Root] = {}
    for root, label in roots:
        pending = [root]
        while pending:
            value = pending.pop()
            if value not in found:
                found[value] = label
                if type(value) in (Value, Container) and not is_metadata(value) and not (stop and stop(value)):
                    pending += value.parts()
    return found


@remembered
def _users(module: Module) -> dict[Value, list[Value]]:
    record = module.record
    ends = [value for call in record.calls for value in (call.result, *call.values, *call.spread)]
    ends += [write.value for write in record.writes]
    ends += [value for activation in record.activations for value, _ in activation.returned]
    index = defaultdict(list)
    for value in reaching((end, None) for end in ends):
        if type(value) in (Value, Container) and not is_metadata(value):
            for part in value.parts():
                index[part].append(value)
    return index


def derived(module: Module, value: Value, through: Callable[[Value], bool] | None = None) -> Iterator[Value]:
    """The reverse of `sources`: `value` and all that its data goes into, by way of what `through` accepts."""
    pending, seen, users = [value], {value}, _users(module)
    while pending and len(seen) < _FARTHEST:
        value = pending.pop()
        yield value
        for user in users.get(value, ()):
            if user not in seen and (through is None or through(user)):
                seen.add(user)
                pending.append(user)


def depends_on(value: Value, source: Value) -> bool:
    return any(part is source for part in sources(value))


def held(value: Value, depth: int = 0) -> Iterator[Value]:
    """`value`, what it may be, and what it holds if it is a list, tuple or dict."""
    for option in value.inputs if value.op in (Op.JOIN, Op.MANY, Op.SOME_LAYERS) else (value,):
        yield option
        if depth < 4 and (type(option) is Container or option.op in (Op.JOIN, Op.MANY, Op.SOME_LAYERS)):
            inner = (
                option.parts()
                if option.op is Op.MERGE
                else option.contents()
                if type(option) is Container
                else [option]
            )
            for item in inner:
                yield from held(item, depth + 1)


def spelled_out(value: Value, depth: int = 0) -> list[Value]:
    """The items of nested tuples and dicts. Unlike `held`, a value that depends on a branch stays whole."""
    if type(value) is not Container or depth > 2:
        return [value]
    items = (*(value.items or ()), *(value.entries or {}).values())
    return [part for item in items for part in spelled_out(item, depth + 1)]


def holds(holder: Value, value: Value) -> bool:
    return any(item.unwrapped is value or item is value for item in held(holder))


def members(value: Value, depth: int = 0) -> Iterator[Value]:
    """Like `held`, and through objects' attributes too."""
    for item in held(value):
        yield item
        if type(item) is Instance and depth < 3:
            for member in (item.members or {}).values():
                yield from members(member, depth + 1)


def conditions(site: Site) -> Iterator[Value]:
    """The values that the branches around `site` test."""
    return (guard.subject for guard in site.context.guards if isinstance(guard.subject, Value))


def isinstance_checks(site: Site) -> list[Call]:
    calls = (condition.call for condition in conditions(site))
    return [call for call in calls if call is not None and call.name == "builtins.isinstance"]


def between(sites: Sequence[AnySite], start: int, end: int) -> Sequence[AnySite]:
    """Of sites in time order, those after `start` and up to `end`."""
    return sites[bisect_right(sites, start, key=_time) : bisect_right(sites, end, key=_time)]


def during(sites: Sequence[AnySite], scope: Loop | Activation) -> Sequence[AnySite]:
    return between(sites, scope.time if isinstance(scope, Loop) else scope.start, scope.end)


def before(sites: Sequence[AnySite], time: int) -> Sequence[AnySite]:
    return sites[: bisect_left(sites, time, key=_time)]


def back_from(sites: Sequence[AnySite], time: int) -> Iterator[AnySite]:
    """Of sites in time order, those before `time`, latest first."""
    return (sites[index] for index in reversed(range(bisect_left(sites, time, key=_time))))


def on_from(sites: Sequence[AnySite], time: int) -> Iterator[AnySite]:
    """Of sites in time order, those after `time`."""
    return (sites[index] for index in range(bisect_right(sites, time, key=_time), len(sites)))


def _time(site: Site) -> int:
    return site.time


@remembered
def _stores(module: Module) -> dict[Value, list[Write]]:
    index = defaultdict(list)
    for write in module.record.writes:
        for item in (
            held(write.value) if write.value.op is Op.JOIN or type(write.value) is Container else (write.value,)
        ):
            index[item].append(write)
    return index


def stores(module: Module, value: Value) -> list[Write]:
    """The assignments and mutations that keep `value`, alone or in a container."""
    return _stores(module).get(value, [])


def is_kept(module: Module, value: Value) -> bool:
    """Whether `value` is put in an attribute, a collection or a variable of an outer scope."""
    return any(
        write.kind != "variable" or write.owner.activation is not write.activation for write in stores(module, value)
    )


def is_returned(value: Value, activation: Activation) -> bool:
    return any(holds(result, value) for result in (*(v for v, _ in activation.returned), *activation.yielded))


@remembered
def _receivers(module: Module) -> dict[Value, list[Call]]:
    index = defaultdict(list)
    for call in module.record.calls:
        if call.written is call:
            for argument in (*call.values, *call.spread):
                for item in held(argument):
                    index[item].append(call)
    return index


def passed_to(module: Module, value: Value) -> list[Call]:
    """The calls that get `value` as an argument, alone or in a container."""
    return _receivers(module).get(value, [])


@remembered
def _calls_by_receiver(module: Module) -> dict[tuple[Value, str], list[Call]]:
    index = defaultdict(list)
    for call in module.record.calls:
        if call.receiver is not None:
            index[call.receiver, call.method].append(call)
    return dict(index.items())


def calls_on(module: Module, receiver: Value, method: str) -> list[Call]:
    """The calls of one method of this very value."""
    return _calls_by_receiver(module).get((receiver, method), [])


@remembered
def _writes_by_owner(module: Module) -> dict[object, list[Write]]:
    index = defaultdict(list)
    for write in module.record.writes:
        index[write.owner].append(write)
    return dict(index.items())


def writes_to(module: Module, owner: object) -> list[Write]:
    """The writes to a frame's variables, or to a value's attributes and items."""
    return _writes_by_owner(module).get(owner, [])


@remembered
def opaque_calls(module: Module) -> list[Call]:
    """The calls into code that the analysis could not see."""
    return [call for call in module.record.calls if call.opaque and call.written is call]


def may_touch(call: Call, value: Value) -> bool:
    """Whether a call is handed `value`, or the object that holds it."""
    given = [*call.values, *call.spread, *([call.receiver] if call.receiver else [])]
    holder = value.holder
    return any(item is holder or item.may_be(value) for argument in given for item in members(argument))


def caller_in(site: Site, activation: Activation | None) -> Site:
    """The place in `activation` that leads to `site`."""
    while site.activation is not activation and site.activation is not None:
        site = site.activation.call
    return site


def common_activation(first: Site, second: Site) -> Activation | None:
    theirs = set(second.stack())
    return next((activation for activation in first.stack() if activation in theirs), None)
