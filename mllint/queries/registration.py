"""Weights that a model holds in a way that its framework does not notice."""

from __future__ import annotations

from collections.abc import Iterator

from mllint.domain.events import Write
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Container, Instance, Value
from mllint.frameworks import operations, tensorflow, torch
from mllint.interpreter.calls.models import submodules
from mllint.queries import flow, optimizers, ownership
from mllint.queries.module import Module


def _attributes(module: Module, library: str) -> Iterator[tuple[Write, Instance]]:
    for write in module.record.writes:
        owner = write.owner
        if (
            write.kind == "attribute"
            and type(owner) is Instance
            and (owner.role, owner.library) == (Role.MODEL, library)
        ):
            yield write, owner


def hidden_in_containers(module: Module) -> Iterator[tuple[Write, Container, Value]]:
    """Plain containers on a torch module, each with a layer or parameter that the module has no other way to."""
    for write, owner in _attributes(module, "torch"):
        container, members = write.value, owner.members or {}
        if type(container) is not Container or container.kind not in ("list", "tuple", "dict"):
            continue
        own = [item for item in flow.held(container) if _is_own_weight(item, owner)]
        if not own or not flow.holds(members.get(write.key, owner), container):
            continue
        proper = [member for member in members.values() if not any(type(o) is Container for o in member.options)]
        registered = {part for member in proper for part in submodules(member)}
        if hidden := [item for item in own if item not in registered and not _is_handed_on(module, item)]:
            yield write, container, hidden[0]


def _is_own_weight(item: Value, owner: Value) -> bool:
    """A model that was passed in, or copied, is often hidden on purpose: a teacher, or a moving average."""
    is_layer = item.role is Role.MODEL or item.op is Op.PARAMETER_OF
    is_clone = item.op is Op.DEEPCOPY and bool(item.loops)  # a stack of equal layers
    return (
        is_layer
        and (is_clone or ownership.is_new_state(item))
        and item.time > owner.time
        and ownership.has_weights(item)
    )


def _is_handed_on(module: Module, item: Value) -> bool:
    for call in flow.passed_to(module, item):
        is_registered = call.method in torch.REGISTERING_METHODS or call.name == "builtins.setattr"
        if is_registered or call.opaque or call.result.role is Role.OPTIMIZER:
            return True
    if any(
        w.kind == "item" and isinstance(w.owner, Value) and w.owner.role is Role.MODEL
        for w in flow.stores(module, item)
    ):
        return True
    made = (call.result for call in module.record.calls if call.result.role is Role.OPTIMIZER)
    if any(item in optimizers.trained_by(optimizer) for optimizer in made):
        return True
    return any(write.sets("grad") and write.owner is item for write in module.record.writes)  # trained by hand


def untracked_variables(module: Module) -> Iterator[tuple[Write, Value]]:
    """Trainable `tf.Variable`s kept on a Keras layer."""
    for write, _ in _attributes(module, "keras"):
        for item in flow.held(write.value):
            is_variable = item.name == tensorflow.VARIABLE and ownership.is_new_state(item)
            is_trainable = is_variable and not ownership.is_frozen(item) and item.dtype not in ("int", "bool")
            if is_trainable and not _is_trained_by_hand(module, item):
                yield write, item


def _is_trained_by_hand(module: Module, variable: Value) -> bool:
    given = [call.argument(1, "sources") for call in module.method_calls("gradient")]
    given += [call.receiver for call in module.method_calls("assign", "assign_add", "assign_sub")]
    return any(item.node is variable.node for value in given if value is not None for item in flow.held(value))


def transformed_parameters(module: Module) -> Iterator[tuple[Write, Value]]:
    """Attributes that get the result of an operation on a new Parameter, with that Parameter."""
    for write, owner in _attributes(module, "torch"):
        value, converts = write.value, False
        while type(value) is Value and value.inputs and (value.op in operations.EFFECTS or value.op is Op.ITEM):
            converts |= _makes_new_tensor(value)
            value = next((part for part in value.inputs if part.op is Op.PARAMETER_OF), value.inputs[0])
        is_new = value.op is Op.PARAMETER_OF and value.time > owner.time and not ownership.is_frozen(value)
        if converts and is_new and not any(flow.holds(member, value) for member in (owner.members or {}).values()):
            yield write, value


def _makes_new_tensor(result: Value) -> bool:
    target = result.call.argument(0, "device") if result.op is Op.TO and result.call else None
    return result.op not in (Op.FLOAT, Op.CPU, Op.CONTIGUOUS) and (target is None or target.constant != "cpu")
