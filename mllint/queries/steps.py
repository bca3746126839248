"""The order of clearing, `backward` and stepping in a PyTorch training step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mllint.domain.context import Activation, Loop, Site
from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import External, Value
from mllint.frameworks import torch
from mllint.queries import flow, gradients, optimizers, repetition
from mllint.queries.module import Module, remembered


class Step(NamedTuple):
    call: Call
    optimizer: Value
    is_scaled: bool
    """Whether a scaler, or XLA, steps the optimizer that it is given."""

    @property
    def has_closure(self) -> bool:
        return len(self.call.values) > self.is_scaled


class Misplaced(NamedTuple):
    call: Call
    problem: str
    anchor: Call | None
    remedy: str = "before"
    """Whether it belongs "before" or "after" the anchor; or "unscale", when the anchor is the scaler's step."""


@remembered
def optimizer_steps(module: Module) -> list[Step]:
    """An unknown object's `step()` counts, unless it is seen to be a scheduler."""
    found = []
    schedulers = [call.receiver for call in module.method_calls("get_last_lr", "get_lr")]
    scalers = [call.receiver for call in module.method_calls("scale")]
    for call in module.method_calls("step"):
        receiver = call.receiver
        if receiver is None or (call.followed is not None and receiver.role is not Role.OPTIMIZER):
            continue
        if len(call.args) == 1 and (receiver.role is Role.SCALER or receiver in scalers):
            found.append(Step(call, call.args[0], True))
        elif receiver.role is Role.OPTIMIZER or not (receiver.role or call.values or receiver in schedulers):
            found.append(Step(call, receiver, False))
    found += [
        Step(call, call.args[0], True)
        for call in module.calls_to(torch.XLA_STEP)
        if len(call.values) == 1 and call.args
    ]
    return sorted(found, key=lambda step: step.call.time)


@remembered
def _gradient_writes(module: Module) -> list[Site]:
    """`p.grad = None`, `p.grad.zero_()` and gradients set by hand."""
    writes: list[Site] = [write for write in module.record.writes if write.sets("grad")]
    return sorted([*writes, *module.method_calls("zero_")], key=lambda site: site.time)


def never_cleared(module: Module) -> Iterator[tuple[Call, Step]]:
    backwards = gradients.backward_calls(module)
    for step in optimizer_steps(module):
        for backward in reversed(flow.before(backwards, step.call.time)):
            if not backward.precedes(step.call):
                continue
            scope = _round_of(backward, step.call)
            if isinstance(scope, Loop) and _is_new_each_time(step.optimizer, scope):
                break
            if scope and _is_optimizer_for(module, step, backward) and not _is_cleared(module, backward, step, scope):
                yield backward, step
            if scope is None or backward.accompanies(step.call):
                break


def _is_new_each_time(optimizer: Value, loop: Loop) -> bool:
    trained = optimizers.trained_by(optimizer)
    return bool(trained) and all(part.made_in(loop) for part in trained)


def _round_of(backward: Call, step: Call) -> Loop | Activation | None:
    """What repeats the two together."""
    if loops := backward.shared_loops(step):
        return loops[-1]
    hooks = (a for a in backward.stack() if a.name in torch.LIGHTNING_TRAINING_HOOKS and a in step.stack())
    return next(hooks, None)


def _is_optimizer_for(module: Module, step: Step, backward: Call) -> bool:
    # An engine that does both, as DeepSpeed's does, also clears.
    if step.has_closure or step.optimizer.may_be(backward.receiver):
        return False
    if step.optimizer.role is Role.OPTIMIZER or step.is_scaled or _is_from_lightning(step.optimizer):
        return type(step.optimizer) is not External
    # Schedulers and profilers step too, but after the optimizer, and they are never cleared.
    clears = [call for call in module.method_calls("zero_grad") if call.context.entry == step.call.context.entry]
    if clears and not any(step.optimizer.may_be(clear.receiver) for clear in clears):
        return False
    return not any(backward.precedes(s.call) and s.call.precedes(step.call) for s in optimizer_steps(module))


def _is_from_lightning(optimizer: Value) -> bool:
    """One of `self.optimizers()`, by its position."""
    call = optimizer.holder.call
    return type(optimizer.key) is int and call is not None and call.method == "optimizers"


def _is_cleared(module: Module, backward: Call, step: Step, scope: Loop | Activation) -> bool:
    clears = [call for call in flow.during(module.method_calls("zero_grad"), scope) if _may_clear(call, step.optimizer)]
    if any(not clear.excludes(backward) for clear in (*clears, *flow.during(_gradient_writes(module), scope))):
        return True
    ingredients = gradients.ingredients(module, gradients.loss_of(backward))
    unseen = (call for call in flow.during(flow.opaque_calls(module), scope) if call.result not in ingredients)
    return any(call.method != "step" and flow.may_touch(call, step.optimizer) for call in unseen)


def _may_clear(clear: Call, optimizer: Value) -> bool:
    receiver = clear.receiver
    if receiver is None or receiver.may_be(optimizer):
        return True
    if _is_from_lightning(receiver) and _is_from_lightning(optimizer) and receiver.holder is optimizer.holder:
        return False
    is_other_optimizer = receiver.role is Role.OPTIMIZER and optimizer.role is Role.OPTIMIZER
    return (
        not is_other_optimizer or receiver.op is not Op.INSTANCE or optimizers.may_share_parameters(receiver, optimizer)
    )


def cleared_too_late(module: Module) -> Iterator[Misplaced]:
    backwards, all_steps = gradients.backward_calls(module), optimizer_steps(module)
    refills = sorted([*backwards, *_gradient_writes(module), *flow.opaque_calls(module)], key=lambda site: site.time)
    for clear in module.method_calls("zero_grad"):
        backward = next((b for b in reversed(flow.before(backwards, clear.time)) if b.precedes(clear)), None)
        step = next((s for s in all_steps if clear.precedes(s.call) and _surely_clears(module, clear, s)), None)
        if backward is None or step is None or step.has_closure or backward.excludes(step.call):
            continue
        if not clear.accompanies(step.call) or clear.loops != step.call.loops:
            continue
        is_used_first = any(backward.precedes(other.call) and other.call.precedes(clear) for other in all_steps)
        if not is_used_first and not flow.between(refills, clear.end, step.call.time - 1):
            problem = "clears the gradients between `backward()` and the step, so nothing is learned"
            yield Misplaced(clear, problem, backward)


def _surely_clears(module: Module, clear: Call, step: Step) -> bool:
    receiver, trained = clear.receiver, optimizers.trained_by(step.optimizer)
    if receiver is None or receiver.identity == step.optimizer.identity or receiver in trained:
        return receiver is not None
    # With one optimizer in sight, a model that is cleared next to its step is the one it trains.
    steppers = {s.optimizer for s in optimizer_steps(module) if s.call.context.entry == clear.context.entry}
    is_model = receiver.role is Role.MODEL or any(call.callee is receiver for call in flow.opaque_calls(module))
    return not trained and is_model and steppers == {step.optimizer}


def early_schedulers(module: Module) -> Iterator[Misplaced]:
    for call in module.method_calls("step"):
        scheduler = call.receiver
        if scheduler is None or call.values or not call.loops or not _is_scheduler(module, scheduler):
            continue
        optimizer = scheduler.call.argument(0, "optimizer") if scheduler.call else None
        others = [step for step in optimizer_steps(module) if step.optimizer is not scheduler]
        own = [step.call for step in others if optimizer is None or step.optimizer.may_be(optimizer)]
        later = next((step for step in own if call.precedes(step) and call.loops[-1] in step.context.loops), None)
        unseen = [c for c in flow.opaque_calls(module) if optimizer is not None and flow.may_touch(c, optimizer)]
        if later is None or any(step.precedes(call) for step in (*own, *unseen)):
            continue
        if call.accompanies(later) or not repetition.is_conditional_on_count(call, call.loops[-1]):
            problem = "steps the scheduler before the optimizer, which skips the first learning rate"
            yield Misplaced(call, problem, later, "after")


def _is_scheduler(module: Module, value: Value) -> bool:
    """By its class, by being asked for its rate, or by being built from an optimizer."""
    if value.role is not None:
        return value.role is Role.SCHEDULER
    if any(call.receiver is value for call in module.method_calls("get_last_lr", "get_lr")):
        return True
    maker = value.call
    is_cleared = any(call.receiver is value for call in module.method_calls("zero_grad"))
    optimizer = maker.argument(0, "optimizer") if maker is not None and maker.name.startswith("transformers.") else None
    return optimizer is not None and optimizer.role is Role.OPTIMIZER and not is_cleared
