"""What is differentiated, and what goes into it."""

from __future__ import annotations

from typing import NamedTuple

from mllint.domain import operations
from mllint.domain.context import Activation, Site
from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.rows import Action
from mllint.domain.values import Container, Value
from mllint.queries import flow, liveness, purpose
from mllint.queries.module import Module, remembered


class Objective(NamedTuple):
    """A value that is differentiated."""

    value: Value
    site: Site
    function: Activation | None = None
    """Set when all that says so is that this function is plainly a loss."""


def main_output(value: Value | None) -> Value | None:
    """The loss, among a function's results."""
    if type(value) is not Container:
        return value
    return value.items[0] if value.items else (value.entries or {}).get("loss")


@remembered
def backward_calls(module: Module) -> list[Call]:
    return module.events(Action.BACKWARD)


def loss_of(backward: Call) -> Value:
    """`loss` in `loss.backward()` and in `accelerator.backward(loss)`."""
    receiver, named = backward.receiver, backward.slot("loss")
    if named is not None and named is not receiver:
        return named
    receiver = receiver or backward.result
    if not backward.args or receiver.is_array or receiver.op in operations.EFFECTS:
        return receiver
    is_seed = operations.EFFECTS.get(backward.args[0].op) in operations.ALLOCATING
    return receiver if is_seed else backward.args[0]


@remembered
def objectives(module: Module) -> list[Objective]:
    """What the code visibly differentiates."""
    found = [Objective(loss_of(call), call) for call in backward_calls(module)]
    for call in module.method_calls("gradient"):
        if call.args and call.receiver is not None and call.receiver.role is Role.TAPE:
            found.append(Objective(call.args[0], call))
    for application in module.record.applications:
        if application.transform.differentiates and (value := main_output(application.result)):
            found.append(Objective(value, application.call))
    for activation in module.record.activations:
        is_hook = purpose.is_training_step(activation.function) and activation.function.owner is not None
        is_automatic = is_hook and not flow.between(backward_calls(module), activation.start, activation.end)
        if is_automatic and activation.returned and (value := main_output(activation.result)):
            found.append(Objective(value, activation.returned[-1][1]))
    return found


@remembered
def named_objectives(module: Module) -> list[Objective]:
    """The results of functions that are plainly losses, where no caller in the file shows what becomes of them."""
    found = []
    for activation in module.record.activations:
        function = activation.function
        if not purpose.is_loss(function) or function.no_grad or activation.call.context.no_grad:
            continue
        outermost = [activation, *activation.call.stack()][-1]
        for value in _main_outputs(activation):
            if outermost.is_entry and (outermost is activation or _passes_on(outermost, value)):
                found.append(Objective(value, activation.call, activation))
    return found


def _main_outputs(activation: Activation) -> list[Value]:
    """One `return` may give the bare loss, and another a tuple that starts with it."""
    result = activation.result
    is_mixed = result is not None and any(type(option) is Container for option in result.options)
    return [value for option in (result.options if result and is_mixed else [result]) if (value := main_output(option))]


def _passes_on(caller: Activation, value: Value) -> bool:
    is_training = purpose.is_loss(caller.function) or purpose.is_step(caller.function)
    return is_training and any(flow.depends_on(result, value) for result in _main_outputs(caller))


def _ends_flow(value: Value) -> bool:
    is_zero = value.op is Op.MULTIPLY and any(part.is_python_number and part.constant == 0 for part in value.inputs)
    return is_zero or value.op in (Op.GRADIENT, Op.NEXT)


@remembered
def _ingredients(module: Module) -> dict[Value, set[Value]]:
    return {}


def ingredients(module: Module, loss: Value) -> set[Value]:
    """The values that a loss is computed from."""
    known = _ingredients(module)
    if loss not in known:
        known[loss] = set(flow.sources(loss, _ends_flow))
    return known[loss]


@remembered
def _differentiated(module: Module) -> dict[Value, Objective]:
    return flow.reaching(((objective.value, objective) for objective in objectives(module)), _ends_flow)


def reaches_loss(module: Module, value: Value) -> bool:
    """Whether `value` goes into something that is visibly differentiated."""
    return value in _differentiated(module)


@remembered
def _with_gradient(module: Module) -> dict[Value, Objective]:
    asked = [*module.method_calls("minimize", "add_loss"), *module.calls_to("torch.autograd.grad")]
    found = [*objectives(module), *(Objective(call.args[0], call) for call in asked if call.args)]
    found += [
        Objective(value, activation.call, activation)
        for activation in module.record.activations
        if purpose.is_loss(activation.function)
        for value in _main_outputs(activation)
    ]
    found += [
        Objective(write.value, write)
        for write in module.record.writes
        if type(write.key) is str and purpose.says_loss(write.key) and not write.context.no_grad
        if not any(purpose.is_evaluation(activation.function) for activation in write.stack())
    ]
    return flow.reaching(((o.value, o) for o in found), lambda value: _ends_flow(value) or liveness.blocks(value))


def flows_back_to(module: Module, value: Value) -> Objective | None:
    """A visible loss, or a plain one by its name, whose gradient passes through `value`."""
    return None if value.context.no_grad else _with_gradient(module).get(value)
