"""What optimizers train, and where they are applied."""

from __future__ import annotations

from collections import defaultdict

from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.rows import Trait
from mllint.domain.values import Container, Instance, Value
from mllint.libraries.shared.models import submodules
from mllint.queries import flow
from mllint.queries.module import Module, remembered


def _is_source(value: Value) -> bool:
    return value.op is Op.PARAMETERS or (value.role is Role.PARAMETER and value.op is not Op.ELEMENT)


def trained_by(optimizer: Value) -> list[Value]:
    """The models and tensors whose parameters a torch, nnx or Objax optimizer was given."""
    found = []
    for option in optimizer.options:
        given = option.call.argument(0, "params", "model", "vc") if option.op is Op.INSTANCE and option.call else None
        for part in flow.sources(given, stop=_is_source) if given else ():
            if part.op is Op.PARAMETERS:
                found.append(part.inputs[0])
            elif type(part) is not Container and not part.is_constant and part.op is not Op.ELEMENT:
                is_whole = (
                    part.role in (Role.PARAMETER, Role.MODEL)
                    or (not part.inputs and part.op is not Op.KEY)
                    or part.op is Op.CALL
                )
                found += [part] if is_whole else []
    return found


def trained_parts(optimizer: Value) -> set[Value]:
    return {part for model in trained_by(optimizer) for part in submodules(model)}


def may_share_parameters(first: Value, second: Value) -> bool:
    mine, theirs = trained_parts(first), trained_parts(second)
    return not mine or not theirs or bool(mine & theirs)


def unfiltered(parameters: Value) -> Value:
    """`model` in `eqx.filter(model, eqx.is_array)`."""
    call = parameters.call
    return call.args[0] if call is not None and call.name == "equinox.filter" and call.args else parameters


def is_stateful(optimizer: Value) -> bool:
    call = optimizer.call
    if call is None or type(optimizer) is not Instance or optimizer.cls is not None or call.name.endswith(".LBFGS"):
        return False
    if optimizer.has(Trait.STATELESS):
        parts = (part for given in optimizer.inputs for part in flow.held(given))
        return any(is_stateful(part) for part in parts if part.role is Role.GRADIENT_TRANSFORMATION)
    if optimizer.row is not None and optimizer.row.stateful_with:
        option = call.argument(2 if call.name.startswith("torch") else 1, optimizer.row.stateful_with)
        return option is not None and option.constant not in (0, None)
    return True


@remembered
def _updates(module: Module) -> dict[object, list[Call]]:
    index = defaultdict(list)
    for call in module.method_calls("step", "update", "apply_gradients", "apply", "minimize", "__call__"):
        given = [*([call.receiver] if call.receiver else []), *(call.args if call.method == "step" else [])]
        for identity in {option.identity for value in given for option in value.options}:
            index[identity].append(call)
    return index


def updates_of(module: Module, optimizer: Value) -> list[Call]:
    """The calls that apply this optimizer, in order."""
    found = [_updates(module).get(option.identity, []) for option in optimizer.options]
    return found[0] if len(found) == 1 else sorted({c for calls in found for c in calls}, key=lambda call: call.time)


@remembered
def built(module: Module) -> list[Value]:
    """The optimizers that the code is seen to make, in order."""
    results = (call.result for call in module.record.calls if call.result.call is call)
    return [value for value in results if value.role is Role.OPTIMIZER and value.op is Op.INSTANCE]
