"""Whether what some code depends on changes while it is in use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import IntEnum

import libcst as cst

from mllint.domain import operations
from mllint.domain.context import Frame, Site
from mllint.domain.escapes import Reason
from mllint.domain.events import Call, Write
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.rows import Trait
from mllint.domain.values import Container, Instance, Value
from mllint.queries import flow, purity
from mllint.queries.module import Module, remembered
from mllint.queries.safety.inputs import Inputs, Slot, identities, is_immutable, parts_of, writes_to

_REACHING_IN = (Op.ATTRIBUTE, Op.ITEM, Op.ELEMENT, Op.DATA)
_STATE = (Role.MODEL, Role.PARAMETER, Role.VARIABLE)


class Change(IntEnum):
    NONE = 0
    POSSIBLE = 1
    KNOWN = 2


Period = Callable[[Site], Change]
"""How surely an event falls in the time that matters."""


def of(module: Module, inputs: Inputs, period: Period, *, tracks_state: bool = False) -> Change:
    """With `tracks_state`, the code sees its library's weights and variables as they are at each call."""
    found = [event for slot in inputs.slots for event in _of_slot(module, slot)]
    found += [event for value in inputs.objects for event in _of_object(module, value, tracks_state)]
    found += [(site, Change.KNOWN) for model in inputs.walked for site in restructurings(module, model)]
    return max((min(change, period(site)) for site, change in found), default=Change.NONE)


def is_for_effect(call: Call) -> bool:
    """A call of code that the analysis did not follow, whose result is dropped."""
    return call.written is call and call.followed is None and type(call.tree.parent(call.node)) is cst.Expr


def is_in_place(call: Call) -> bool:
    name = call.method or call.name
    return name.endswith("_") and not name.endswith("__")


def is_during_init(site: Site) -> bool:
    """Not in `setup` or `build`, which run later."""
    return any(activation.name == "__init__" for activation in site.stack())


def restructurings(module: Module, model: Value) -> Iterator[Site]:
    """What adds, replaces or freezes a layer or weight of a model."""
    for site, _ in touches_of(module, model):
        if type(site) is Write:
            if site.sets("trainable") or any(map(_may_be_state, flow.held(site.value))):
                yield site
        elif type(site) is Call and site.receiver is not None:
            is_given_state = any(value.role in _STATE for value in site.values)
            if site.has(Trait.REGISTERS) or (is_given_state and site.receiver.role in (Role.MODEL, None)):
                yield site


def _may_be_state(value: Value) -> bool:
    is_unknown_object = value.op is Op.CALL and value.call is not None and value.call.opaque and not value.call.method
    return value.role in _STATE or (is_unknown_object and value.library is None)


def _of_slot(module: Module, slot: Slot) -> Iterator[tuple[Site, Change]]:
    yield from ((write, Change.KNOWN) for write in writes_to(module, slot))
    owner = slot.owner
    if isinstance(owner, Frame):
        return
    for write in _writes_by_attribute(module).get(slot.key, ()):
        if _is_unseen(owner) or (isinstance(write.owner, Value) and _is_unseen(write.owner)):
            yield write, Change.POSSIBLE  # the two may be one object
    for call in (call for identity in identities(owner) for call in _methods_for_effect(module).get(identity, ())):
        if owner.role is None and call.opaque:
            yield call, Change.KNOWN
    yield from _escapes(module, owner)


def _of_object(module: Module, value: Value, tracks_state: bool) -> Iterator[tuple[Site, Change]]:
    for site, change in touches_of(module, value):
        changed = site.owner if type(site) is Write else getattr(site, "receiver", None)
        if not (tracks_state and isinstance(changed, Value) and changed.role is Role.VARIABLE):
            yield site, change
    for part in parts_of(value):
        yield from _escapes(module, part)


def _escapes(module: Module, value: Value) -> Iterator[tuple[Site, Change]]:
    for escape in () if is_immutable(value) else module.escapes.of(value):
        opens_it = escape.name == "builtins.vars" and type(escape.tree.parent(escape.node)) is not cst.Arg
        if escape.reason is not Reason.UNKNOWN_HOLDER:
            yield escape, Change.KNOWN if opens_it else Change.POSSIBLE


def _is_unseen(value: Value) -> bool:
    return type(value.unwrapped) is Value


def touches_of(module: Module, value: Value) -> Iterator[tuple[Site, Change]]:
    """What changes an object or something inside it, at any time."""
    index = _touches(module)
    return (touch for part in parts_of(value) for identity in identities(part) for touch in index.get(identity, ()))


@remembered
def _writes_by_attribute(module: Module) -> dict[str, list[Write]]:
    index = defaultdict(list)
    for write in module.record.writes:
        if write.kind == "attribute":
            index[write.key].append(write)
    return index


@remembered
def _methods_for_effect(module: Module) -> dict[object, list[Call]]:
    index = defaultdict(list)
    for call in filter(is_for_effect, module.record.calls):
        for identity in identities(call.receiver) if call.receiver else ():
            index[identity].append(call)
    return index


@remembered
def _touches(module: Module) -> dict[object, list[tuple[Site, Change]]]:
    """What changes each object, or something inside it."""
    index = defaultdict(list)
    for site, changed, change in _all_touches(module):
        for whole in _wholes(changed):
            for identity in identities(whole):
                index[identity].append((site, change))
    return index


def _all_touches(module: Module) -> Iterator[tuple[Site, Value, Change]]:
    for write in module.record.writes:
        if isinstance(write.owner, Value):
            yield write, write.owner, Change.KNOWN
        if write.augments and write.previous is not None and not is_immutable(write.previous):
            yield write, write.previous, Change.KNOWN if write.previous.is_array else Change.POSSIBLE
    for call in module.record.calls:
        if "out" in call.kwargs:
            yield call, call.kwargs["out"], Change.KNOWN
        if call.name == "builtins.next" and call.args:
            yield call, call.args[0], Change.KNOWN
        if call.followed or not (is_for_effect(call) or is_in_place(call)) or call.name == "builtins.print":
            continue
        if call.receiver is not None:
            is_data = call.receiver.role is None or is_in_place(call) or call.method in ("train", "eval")
            yield call, call.receiver, Change.KNOWN if is_data else Change.POSSIBLE
        changes_first = purity.is_draw(call) or call.name == "builtins.setattr" or bool(call.name and is_in_place(call))
        changes_first |= bool(call.args) and call.args[0].is_array and module.catalogue.is_pure(call.name)
        for position, value in enumerate(call.values):
            if type(value) is not Instance or value.role is None or call.opaque:
                yield call, value, Change.KNOWN if changes_first and position == 0 else Change.POSSIBLE


def _wholes(value: Value) -> Iterator[Value]:
    """`value`, and what it is a part or a view of."""
    value = value.unwrapped
    yield value
    while value.inputs and type(value) is not Container and _shares_memory(value):
        value = value.inputs[0].unwrapped
        yield value


def _shares_memory(value: Value) -> bool:
    is_view = operations.EFFECTS.get(value.op) is operations.Effect.RESHAPE
    return is_view or value.op in (*_REACHING_IN, Op.FROM_NUMPY, Op.ASARRAY, Op.NUMPY, Op.DETACH)
