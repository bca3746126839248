"""Values that traced code captured, and that change afterwards."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from mllint.domain.context import Application, Frame, Loop, Site
from mllint.domain.events import Call, Read, Write
from mllint.domain.kinds import Rebuild, Role
from mllint.domain.ops import Op
from mllint.domain.values import Container, Function, Instance, Value
from mllint.frameworks import jax, tensorflow
from mllint.queries import flow, purpose, repetition
from mllint.queries.module import Module, remembered
from mllint.source import syntax


class Stale(NamedTuple):
    read: Read
    change: Site
    application: Application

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


@remembered
def stale_reads(module: Module) -> list[Stale]:
    found = []
    for application in module.record.applications:
        if not application.transform.traces or application.call.context.trace is not None:
            continue
        tracked = tracked_by(application)
        for read in flow.between(module.record.reads, application.start, application.end):
            if read.context.trace is application and _is_captured(read, application, tracked):
                change = next((c for c in _changes(module, read) if _comes_after(module, c, application)), None)
                found += [Stale(read, change, application)] if change else []
    return found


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
    return type(parent) is cst.Attribute and parent.attr.value in jax.FIXED_STATE_FIELDS


def _changes(module: Module, read: Read) -> Iterator[Site]:
    is_item = type(read.node) is cst.Subscript
    for write in flow.writes_to(module, read.owner):
        may_be_same_item = is_item and write.kind != "attribute" and (read.key is None or write.key in (None, "clear"))
        if write.key == read.key or may_be_same_item:
            yield write
    value, parent = read.value, read.tree.parent(read.node)
    is_indexed = type(parent) is cst.Subscript and parent.value is read.node  # that item has a read of its own
    if (type(value) is Container and not is_indexed) or value.library == "numpy":
        yield from (write for write in flow.writes_to(module, value) if write.kind != "attribute")
    if value.role is Role.MODEL and value.library == "nnx":
        for call in module.method_calls("update"):
            if call.receiver and call.receiver.library == "nnx" and value in (*call.args, *call.receiver.inputs):
                yield call


def _comes_after(module: Module, change: Site, first: Application) -> bool:
    """Whether the change can fall between the tracing and a later call."""
    write = change if isinstance(change, Write) else None
    if purpose.in_constructor(change) or (write and (write.context.trace or repetition.is_lazy_initialisation(write))):
        return False
    if write is not None and repetition.may_be_traced(module, write):
        return False  # the traced code's own bookkeeping
    if change.context.entry != first.call.context.entry and purpose.is_test(change):
        return False  # each test undoes its own patches
    if any(
        change.precedes(reset) for reset in module.calls_to("jax.clear_caches") + module.method_calls("clear_cache")
    ):
        return False
    if change.context.entry != first.call.context.entry:
        return write is not None and _may_run_later(write, first)
    for replay, application in _replays(module, first):
        for loop in (loop for loop in change.loops if loop is replay or replay.is_within(loop)):
            if not _is_retraced(application, loop) and not (write and write.owner_is_made_in(loop)):
                return True
        if replay is not first.call and first.call.precedes(change) and change.precedes(replay):
            return True
    return False


def _replays(module: Module, first: Application) -> Iterator[tuple[Site, Application]]:
    """The places that run what `first` traced."""
    built = first.transformed
    for application in module.record.applications:
        shares_cache = application.transformed.function is built.function and built.transform.library == "jax"
        if application.transformed is built or shares_cache:
            yield application.call, application
    if built.name == tensorflow.DATASET_MAP:
        yield from ((loop, first) for loop in module.record.loops if _may_continue(loop.iterable, built.call))
        for fit in module.method_calls("fit"):
            if any(_may_continue(value, built.call) for value in fit.values):
                yield fit, first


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
    if built.name == tensorflow.FIT:
        return built.function.holder.made_in(loop) and loop.is_written
    is_rebuilt = built.transform.rebuild is Rebuild.RECOMPILES or built.name == tensorflow.DATASET_MAP
    return loop in built.function.context.loops or (is_rebuilt and loop in built.context.loops)


def _may_run_later(write: Write, first: Application) -> bool:
    """For a change in a function that nothing in the file calls, so that the order is its user's."""
    writer, owner = write.activation, write.owner
    if writer is None or write.context.entry == 0 or any(purpose.is_set_up(a.function) for a in write.stack()):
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
