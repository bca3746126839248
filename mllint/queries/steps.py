"""The optimizer steps of PyTorch training code: where they are, what they train and which loss they apply."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from mllint.domain.context import Activation, Loop, Site
from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.rows import Action
from mllint.domain.values import Transformed, Value
from mllint.libraries.shared.models import submodules
from mllint.queries import flow, gradients, optimizers
from mllint.queries.module import Module, remembered


class Step(NamedTuple):
    call: Call
    optimizer: Value
    is_scaled: bool
    """Whether a scaler, or XLA, steps the optimizer that it is given."""

    @property
    def has_closure(self) -> bool:
        return len(self.call.values) > self.is_scaled


@remembered
def optimizer_steps(module: Module) -> list[Step]:
    """An unknown object's `step()` counts, unless it is seen to be a scheduler."""
    found = []
    schedulers = {call.receiver for call in module.method_calls("get_last_lr", "get_lr")}
    scalers = {call.receiver for call in module.method_calls("scale")}
    for call in module.method_calls("step"):
        receiver = call.receiver
        if receiver is None or (call.followed is not None and receiver.role is not Role.OPTIMIZER):
            continue
        if len(call.args) == 1 and (receiver.role is Role.SCALER or receiver in scalers):
            found.append(Step(call, call.args[0], True))
        elif receiver.role is Role.OPTIMIZER or not (receiver.role or call.values or receiver in schedulers):
            found.append(Step(call, receiver, False))
    for call in module.events(Action.STEP):
        if call.method != "step" and (optimizer := call.slot("optimizer")) is not None:
            found.append(Step(call, optimizer, optimizer is not call.receiver))
    return sorted(found, key=lambda step: step.call.time)


@remembered
def _by_call(module: Module) -> dict[Call, Step]:
    return {step.call: step for step in optimizer_steps(module)}


@remembered
def step_calls(module: Module) -> list[Call]:
    """The calls of `optimizer_steps`, for `flow.between` and its kin."""
    return list(_by_call(module))


def between(module: Module, start: int, end: int) -> list[Step]:
    """The steps after `start` and up to `end`."""
    return [_by_call(module)[call] for call in flow.between(step_calls(module), start, end)]


def during(module: Module, scope: Loop | Activation) -> list[Step]:
    return [_by_call(module)[call] for call in flow.during(step_calls(module), scope)]


@remembered
def _backwards_by_entry(module: Module) -> dict[int, list[Call]]:
    index = defaultdict(list)
    for call in gradients.backward_calls(module):
        index[call.context.entry].append(call)
    return index


def backward_before(module: Module, site: Site) -> Call | None:
    """The latest `backward()` on a path to `site`."""
    earlier = flow.back_from(_backwards_by_entry(module).get(site.context.entry, []), site.time)
    return next((backward for backward in earlier if backward.precedes(site)), None)


def _trained_models(module: Module, step: Step) -> list[Value]:
    """What the optimizer was given; or, when that is not seen, whatever went into the loss."""
    if given := optimizers.trained_by(step.optimizer):
        return given
    backward = backward_before(module, step.call)
    ingredients = gradients.ingredients(module, gradients.loss_of(backward)) if backward else ()
    used = [part.call.callee for part in ingredients if part.call is not None and not part.context.no_grad]
    used += [part for part in ingredients if part.role is Role.MODEL or part.op in (Op.PARAMETER, Op.ATTRIBUTE)]
    # A first-party `forward` is followed, so its loss is made from its layers and not from the model itself.
    return used + [a.receiver for part in ingredients for a in part.stack() if a.receiver and a.receiver.role]


@remembered
def _steps_by_model(module: Module) -> tuple[dict[object, list[Call]], dict[object, list[Call]]]:
    """By the identity of what each step was given, and by that of each layer inside."""
    given, inside = defaultdict(list), defaultdict(list)
    for step in optimizer_steps(module):
        models = set(_trained_models(module, step))
        for identity in {alias.identity for model in models for alias in _aliases(model)}:
            given[identity].append(step.call)
        for identity in {part.identity for model in models for part in submodules(model)}:
            inside[identity].append(step.call)
    return given, inside


def _aliases(model: Value) -> list[Value]:
    """A wrapper's `module` has the same weights as the wrapper."""
    options = [option.function if type(option) is Transformed else option for option in model.options]
    return options + [option.inputs[0] for option in options if option.key == "module"]


@remembered
def _steps_of(module: Module) -> dict[Value, list[Call]]:
    return {}


def of_model(module: Module, model: Value) -> list[Call]:
    """The steps that are seen to change this very model or a part of it, in order."""
    known, (given, inside) = _steps_of(module), _steps_by_model(module)
    if model not in known:
        calls = {call for alias in _aliases(model) for call in inside.get(alias.identity, ())}
        calls |= {call for part in (*_aliases(model), *submodules(model)) for call in given.get(part.identity, ())}
        known[model] = sorted(calls, key=lambda call: call.time)
    return known[model]


@remembered
def gradient_writes(module: Module) -> list[Site]:
    """`p.grad = None`, `p.grad.zero_()` and gradients set by hand."""
    writes: list[Site] = [write for write in module.record.writes if write.sets("grad")]
    return sorted([*writes, *module.method_calls("zero_")], key=lambda site: site.time)


def is_scheduler(module: Module, value: Value) -> bool:
    """By its class, by being asked for its rate, or by being built from an optimizer."""
    if value.role is not None:
        return value.role is Role.SCHEDULER
    if flow.calls_on(module, value, "get_last_lr") or flow.calls_on(module, value, "get_lr"):
        return True
    maker = value.call
    is_cleared = bool(flow.calls_on(module, value, "zero_grad"))
    optimizer = maker.argument(0, "optimizer") if maker is not None and maker.name.startswith("transformers.") else None
    return optimizer is not None and optimizer.role is Role.OPTIMIZER and not is_cleared
