"""Values that traced code captured, and that change afterwards."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import libcst as cst

from mllint.api import Finding, Patch, Premise, Transformed
from mllint.domain.context import Application, Frame, Loop, Site
from mllint.domain.events import Call, Read, Write
from mllint.domain.kinds import Rebuild, Role
from mllint.domain.ops import Op
from mllint.domain.rows import Trait
from mllint.domain.values import Container, Function, Instance, Value, underlying_function
from mllint.queries import flow, purity, purpose, repetition
from mllint.queries.module import Module, remembered
from mllint.source import syntax

_ANY_ITEM = object()
_FIXED_STATE_FIELDS = ("apply_fn", "tx")
"""The parts of a train state that a step or a restored checkpoint leaves as they are."""


class Stale(NamedTuple):
    read: Read
    change: Site
    application: Application
    replay: Site | None = None
    """The call that runs the old trace after the change, when it is visible."""

    @property
    def library(self) -> str:
        return self.application.transform.library

    @property
    def subject(self) -> object:
        """One finding for each function and variable."""
        activation = self.read.activation
        return (activation and id(activation.function.node), syntax.dotted(self.read.node) or id(self.read.owner))

    @property
    def is_attribute(self) -> bool:
        """Whether it is an attribute of `self` or of a closed-over object, rather than part of a global."""
        node = self.read.node
        while type(node) is cst.Subscript:
            node = node.value
        if type(node) is not cst.Attribute or type(self.read.owner) is Frame:
            return False
        base = syntax.root(node)
        owner = self.read.context.frame.owner(base.value) if type(base) is cst.Name else None
        return owner is None or owner.parent is not None

    def finding(self, module: Module, fix: Callable[[], Patch | None] | None = None) -> Finding:
        read, built = self.read, self.application.transformed
        return Finding(
            read,
            f"`{read.label}` is frozen when `{_traced_name(self.application)}` is traced, so later changes are ignored",
            "pass it as an argument" + (", or keep it in a `tf.Variable`" if self.library == "tf" else ""),
            because=[
                Premise("it is traced here", True, at=built),
                Premise(f"`{read.label}` changes here", _differs(read.value, self.change), at=self.change),
                Premise("the trace computes with it", not _is_only_inspected(read)),
            ],
            harm=(self.replay, "this call still uses the old value") if self.replay else None,
            fix=fix,
            cause=self.change if module.owns(self.change) else built,
            subject=self.subject,
            preview=self.replay is None and not self.is_attribute and _is_plain_setter(self.change),
        )


def _is_plain_setter(change: Site) -> bool:
    """A free function that only stores its argument is most often called once, before anything is traced."""
    if not isinstance(change, Write) or change.activation is None or change.augments:
        return False
    return change.activation.is_entry and change.activation.function.owner is None and change.value.op is Op.PARAMETER


def _traced_name(application: Application) -> str:
    function = underlying_function(application.transformed)
    return application.call.title if function is None or function.name == "<lambda>" else function.name


def _differs(old: Value, change: Site) -> bool | None:
    """Unknown when both values are functions from one library call with the same settings."""
    if not isinstance(change, Write) or change.kind == "mutation" or change.augments:
        return True
    before, after = old.holder.call, change.value.holder.call
    is_function = change.value.library is None and change.value.holder is not change.value
    if before is None or after is None or not after.name or before.name != after.name or not is_function:
        return True
    if before is after:  # a loop makes them before the first trace, and then again
        varies = any(value.made_in(loop) and not value.is_constant for value in after.values for loop in after.loops)
        return True if varies else None
    settings = [[value.constant if value.is_constant else value for value in call.values] for call in (before, after)]
    return None if settings[0] == settings[1] else True


def _repeats_value(module: Module, old: Value, change: Site) -> bool:
    """An assignment of the literal that was traced, or of an object that a loop builds in the same way each time."""
    target = change.tree.parent(change.node)
    if not isinstance(change, Write) or not isinstance(target, cst.AssignTarget):
        return False
    statement, new = change.tree.parent(target), change.value
    if type(statement) is not cst.Assign:
        return False
    if isinstance(statement.value, cst.BaseNumber | cst.SimpleString):
        return old.is_constant and new.is_constant and repr(old.constant) == repr(new.constant)
    is_plain_object = any(type(one) is Instance and one.cls is not None and one.role is None for one in new.options)
    if new is not old or not is_plain_object or not change.loops or change.local_loops != change.loops:
        return False
    loop, parts = change.loops[0], list(syntax.walk(statement.value))
    if any(type(part) is cst.Attribute or type(part) is cst.Subscript for part in parts):
        return False
    writes = list(flow.during(module.record.writes, loop))
    varying = {write.key for write in writes if write.owner is change.owner or write.is_global}
    names = {part.value for part in parts if type(part) is cst.Name}
    calls = flow.between(module.record.calls, loop.time, change.time)
    return (
        names.isdisjoint(varying)
        and not any(write.is_global and write is not change and not _runs_on_import(write) for write in writes)
        and not any(purity.is_draw(call) or call.name == "builtins.next" for call in calls)
    )


def _runs_on_import(change: Site) -> bool:
    """Imported modules and class bodies are evaluated when first read, which is later than they really run."""
    outermost = [change, *(activation.call for activation in change.stack())][-1]
    return not change.context.entry and outermost.context.frame.lazy_context is not None


def _is_only_inspected(read: Read) -> bool:
    calls = (node for node in read.tree.ancestors(read.node) if type(node) is cst.Call)
    return any(syntax.dotted(call.func) in ("hasattr", "isinstance", "callable", "print") for call in calls)


@remembered
def stale_reads(module: Module) -> list[Stale]:
    """Only the first call on each path traces, so each read is examined once for all the calls that share a cache."""
    found: list[Stale] = []
    seen = set()
    for application in module.record.applications:
        if not application.transform.traces or application.call.context.trace is not None:
            continue
        tracked = tracked_by(application)
        for read in flow.between(module.record.reads, application.start, application.end):
            mark = (_cache_of(application), read.context.entry, read.node, read.owner, read.key)
            if mark not in seen and read.context.trace is application and _is_captured(read, application, tracked):
                seen.add(mark)
                found += islice(_stale(module, read, application), 1)
    return found


def _stale(module: Module, read: Read, first: Application) -> Iterator[Stale]:
    replays = _replays(module, first)
    for changes in _changes(module, read):
        for change in flow.between(changes.all, replays.start, replays.end):
            replay = _replay_after(change, first, replays)
            if replay is not None and _is_lasting(module, change) and not _repeats_value(module, read.value, change):
                yield Stale(read, change, first, replay)
        for write in changes.unordered:
            if _may_run_later(write, first) and _is_lasting(module, write):
                yield Stale(read, write, first)


def tracked_by(application: Application) -> set[Value]:
    """What the transform looks at again on each call. `tf.function` does not look inside objects."""
    if application.transform.library == "tf":
        return {part for value in application.tracked for part in flow.held(value) if type(part) is not Instance}
    return {part for value in application.tracked for part in flow.members(value)}


def _is_captured(read: Read, application: Application, tracked: set[Value]) -> bool:
    owner = read.owner
    if not read.is_older_than(application) or _takes_fixed_field(read):
        return False
    if isinstance(owner, Frame):
        return True
    is_argument = owner in tracked or not tracked.isdisjoint(owner.holders) or owner.op is Op.ARGUMENT
    return not is_argument and owner.role is not Role.VARIABLE and not owner.is_array


def _takes_fixed_field(read: Read) -> bool:
    parent = read.tree.parent(read.node)
    return type(parent) is cst.Attribute and parent.attr.value in _FIXED_STATE_FIELDS


class _Changes(NamedTuple):
    all: Sequence[Site]
    unordered: Sequence[Write] = ()
    """Those in functions that nothing in the file calls."""


@remembered
def _writes(module: Module) -> dict[tuple[object, object], _Changes]:
    """By owner and key, and by owner under `_ANY_ITEM`."""
    index: dict[tuple[object, object], list[Write]] = defaultdict(list)
    for write in module.record.writes:
        index[write.owner, write.key].append(write)
        if write.kind != "attribute":
            index[write.owner, _ANY_ITEM].append(write)
    return {slot: _Changes(writes, [w for w in writes if w.context.entry]) for slot, writes in index.items()}


def _changes(module: Module, read: Read) -> Iterator[_Changes]:
    slots: list[tuple[object, object]] = [(read.owner, read.key)]
    if type(read.node) is cst.Subscript:
        slots += [(read.owner, key) for key in ((_ANY_ITEM,) if read.key is None else (None, "clear"))]
    value, parent = read.value, read.tree.parent(read.node)
    is_indexed = type(parent) is cst.Subscript and parent.value is read.node  # that item has a read of its own
    if (type(value) is Container and not is_indexed) or value.library == "numpy":
        slots.append((value, _ANY_ITEM))
    yield from filter(None, map(_writes(module).get, slots))
    if value.role is Role.MODEL and value.library == "nnx":
        updates = (call for call in module.method_calls("update") if call.receiver and call.receiver.library == "nnx")
        yield _Changes([call for call in updates if call.receiver and value in (*call.args, *call.receiver.inputs)])


def _is_lasting(module: Module, change: Site) -> bool:
    """Not construction, the traced code's own bookkeeping, or a change after which the caches are cleared."""
    if isinstance(change, Write) and (
        repetition.is_lazy_initialisation(change) or repetition.may_be_traced(module, change)
    ):
        return False
    if _runs_on_import(change):
        return False
    resets = module.calls_to("jax.clear_caches") + module.method_calls("clear_cache")
    return not purpose.in_constructor(change) and not any(map(change.precedes, resets))


class _Replays:
    """The places that run one trace, in order."""

    def __init__(self, uses: list[tuple[Site, Application]]) -> None:
        self.sites = sorted((site for site, _ in uses), key=lambda site: site.time)
        self.in_loop: dict[Loop, Site] = {}
        for site, application in uses:
            for loop in (*site.context.loops, *([site] if isinstance(site, Loop) else [])):
                if not _is_retraced(application, loop):
                    self.in_loop.setdefault(loop, site)
        self.start = min(site.time for site in (*self.sites, *self.in_loop))
        self.end = max([self.sites[-1].time, *(loop.end for loop in self.in_loop)])


def _replay_after(change: Site, first: Application, replays: _Replays) -> Site | None:
    for loop in change.loops:
        if loop in replays.in_loop and not (isinstance(change, Write) and change.owner_is_made_in(loop)):
            return replays.in_loop[loop]
    later = flow.on_from(replays.sites, change.time) if first.call.precedes(change) else ()
    return next(filter(change.precedes, later), None)


def _cache_of(application: Application) -> Value:
    """JAX keys its cache on the function, so wrapping that again changes nothing."""
    built = application.transformed
    return built.function if built.transform.library == "jax" else built


@remembered
def _replays_by_cache(module: Module) -> dict[tuple[Value, int], _Replays]:
    uses: dict[tuple[Value, int], list[tuple[Site, Application]]] = defaultdict(list)
    for application in module.record.applications:
        if application.transform.traces:
            sites = (application.call, *_consumers(module, application.transformed))
            uses[_cache_of(application), application.call.context.entry] += [(site, application) for site in sites]
    return {cache: _Replays(found) for cache, found in uses.items()}


def _replays(module: Module, first: Application) -> _Replays:
    return _replays_by_cache(module)[_cache_of(first), first.call.context.entry]


def _consumers(module: Module, built: Transformed) -> Iterator[Site]:
    """A pipeline's stage runs wherever the pipeline is iterated."""
    if built.has(Trait.PIPELINE_STAGE):
        yield from (loop for loop in module.record.loops if _may_continue(loop.iterable, built.call))
        yield from (fit for fit in module.method_calls("fit") if any(_may_continue(v, built.call) for v in fit.values))


def _may_continue(dataset: Value | None, stage: Call) -> bool:
    """Whether `dataset` is a `tf.data` pipeline that `stage` may be part of."""
    pending, seen = [dataset], set()
    while pending:
        dataset = pending.pop()
        if dataset is None or dataset.library != "tf.data" or dataset in seen:
            continue
        seen.add(dataset)
        call = dataset.call
        if call is None or call.written is stage.written:
            return True
        pending += (item for value in (call.receiver, *call.values) if value is not None for item in flow.held(value))
    return False


def _is_retraced(application: Application, loop: Loop) -> bool:
    built = application.transformed
    if built.call.method == "fit":
        return built.function.holder.made_in(loop) and loop.is_written
    is_rebuilt = built.transform.rebuild is Rebuild.RECOMPILES or built.has(Trait.PIPELINE_STAGE)
    return loop in built.function.context.loops or (is_rebuilt and loop in built.context.loops)


def _is_called_again(write: Write, first: Application) -> bool:
    """A public method that runs the trace and then changes its own object: the next call finds the old trace."""
    *_, method = write.stack()
    is_own = isinstance(write.owner, Value) and write.owner.holder is method.receiver
    is_public = not method.name.startswith("_") or method.name == "__call__"
    maker = first.transformed.activation
    is_built_before = maker is None or purpose.is_constructor(maker.function)
    return is_own and is_public and is_built_before and first.call.precedes(write)


def _may_run_later(write: Write, first: Application) -> bool:
    """For a change in a function that nothing in the file calls, so that the order is its user's."""
    writer, owner = write.activation, write.owner
    if writer is None or purpose.is_test(write) or any(purpose.is_set_up(a.function) for a in write.stack()):
        return False
    if write.context.entry == first.call.context.entry and not _is_called_again(write, first):
        return False
    if first.transform.control_flow or (isinstance(owner, Frame) and owner.activation is writer):
        return False
    if writer.function.closure.tree.scopes[id(writer.function.node)].yields:
        return False  # a context manager, which sets a mode for what is traced inside it
    maker = first.transformed.activation
    if maker is not None and not purpose.is_constructor(maker.function) and not isinstance(owner, Frame):
        return False  # traced anew each time its maker runs
    was_set = (
        write.previous is not None and write.previous.constant is not None and write.previous.op is not Op.ATTRIBUTE
    )
    return (write.augments or was_set) and type(write.value) is not Function and write.value.role is not Role.VARIABLE
