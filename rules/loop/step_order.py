from collections.abc import Iterator
from functools import partial
from sys import maxsize
from typing import NamedTuple

from mllint.api import (
    Activation,
    Call,
    Finding,
    Loop,
    Module,
    Op,
    Patch,
    Premise,
    Role,
    Severity,
    Site,
    Value,
    codemods,
    flow,
    rule,
)
from mllint.domain.rows import Action, Trait
from mllint.queries import gradients, liveness, optimizers, purpose, repetition, steps
from mllint.queries.module import remembered

from . import _editing

_PLACES = {
    "before": "`{}` must run before this call",
    "after": "`{}` must run after this call",
    "unscale": "the gradients are unscaled only here, after `{}`",
}


class Misplaced(NamedTuple):
    call: Call
    problem: str
    anchor: Call | None
    remedy: str = "before"
    """Whether it belongs "before" or "after" the anchor; or "unscale", when the anchor is the scaler's step."""


@rule("MLL602", "step-order", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A call of the training step is in the wrong place.

    The order is: clear, `backward()`, `unscale_`, clip, step the optimizer, step the scheduler. Clearing just before
    the step leaves the weights unchanged. Clipping before `backward()` or after the step clips nothing, and clipping
    scaled gradients clips far too much.

    Only under `--preview`: a scheduler that is stepped first, which moves its schedule one step or epoch ahead; a plain
    `optimizer.step()` after a scaled `backward()`, which applies gradients thousands of times too large.

    Bad:
    ```python
    import torch

    def train(net, optimizer, batches):
        for x in batches:
            optimizer.zero_grad()
            net(x).mean().backward()
            optimizer.step()
            torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
    ```

    Good:
    ```python
    import torch

    def train(net, optimizer, batches):
        for x in batches:
            optimizer.zero_grad()
            net(x).mean().backward()
            torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            optimizer.step()
    ```

    Not reported: several optimizers that take turns; gradients that are set by hand; `clip_grad_norm_` with an infinite
    limit, which only measures; a clip inside an optimizer's own `step`; a plain step after `unscale_`, or with a scaler
    that may be disabled.

    Fix: unsafe; moves the call, or inserts `unscale_`, when all is in one function.
    """
    shifts = list(early_schedulers(module))
    for wrong in (*cleared_too_late(module), *misplaced(module), *shifts):
        call, anchor = wrong.call, wrong.anchor
        yield Finding(
            call,
            f"`{call.title}` {wrong.problem}",
            _advice(wrong),
            related=[(anchor, _PLACES[wrong.remedy].format(call.title))] if anchor else [],
            fix=partial(_reorder, module, wrong),
            cause=anchor,
            preview=wrong in shifts,
        )
    yield from _scaled_gradients_stepped(module)


def _scaled_gradients_stepped(module: Module) -> Iterator[Finding]:
    for step in steps.optimizer_steps(module):
        call, backward = step.call, steps.backward_before(module, step.call)
        if backward is None or step.is_scaled or step.has_closure:
            continue
        loss = gradients.loss_of(backward)
        scaler = loss.call.receiver if loss.op is Op.SCALE_LOSS and loss.call else None
        if scaler is None or not (step.optimizer.role or flow.calls_on(module, step.optimizer, "zero_grad")):
            continue
        switch = scaler.call.kwargs.get("enabled") if scaler.call else None
        is_on = scaler.op is Op.INSTANCE and (switch is None or switch.constant is True)
        # With a scaler that may be off, a step on a branch of its own is the one for no mixed precision.
        is_scaled = is_on or (call.accompanies(backward) and not (switch and switch.constant is False))
        kinds = (module.events(Action.UNSCALE), module.method_calls("get_scale"))
        undone = (other for calls in kinds for other in flow.between(calls, backward.time, call.time))
        is_undone = any(backward.precedes(other) and other.precedes(call) for other in undone) or any(
            other.is_scaled and other.optimizer.may_be(step.optimizer) and not other.call.excludes(call)
            for other in steps.between(module, backward.time, call.time)
        )
        is_handed_on = any(module.escapes.first(v, after=backward, before=call) for v in (scaler, step.optimizer))
        yield Finding(
            call,
            f"`{call.title}()` applies gradients that are still multiplied by the loss scale",
            "call the scaler's `step(optimizer)` and then its `update()`",
            because=[
                Premise("the loss is scaled here", is_scaled, at=backward),
                Premise("nothing unscales the gradients", None if is_handed_on else not is_undone),
            ],
            harm=(call, "this step is too large by the loss scale"),
            cause=backward,
            preview=True,
        )


def _advice(wrong: Misplaced) -> str:
    if wrong.anchor is None:
        in_hook = _is_in_automatic_step(wrong.call)
        return (
            "set `Trainer(gradient_clip_val=...)`" if in_hook else "clip between `backward()` and the optimizer's step"
        )
    if wrong.remedy == "unscale":
        return "call the scaler's `unscale_(optimizer)` before clipping"
    order = "zero_grad, backward, unscale_, clip, optimizer step, scheduler step"
    return f"move it {wrong.remedy} `{wrong.anchor.title}()`; the order is {order}"


def cleared_too_late(module: Module) -> Iterator[Misplaced]:
    refills: list[Site] = [
        *gradients.backward_calls(module),
        *steps.gradient_writes(module),
        *flow.opaque_calls(module),
    ]
    refills.sort(key=lambda site: site.time)
    for clear in module.method_calls("zero_grad"):
        refill = next(flow.on_from(refills, clear.end), None)
        later = steps.between(module, clear.time, refill.time if refill else maxsize)
        step = next((s for s in later if clear.precedes(s.call) and _surely_clears(module, clear, s)), None)
        if step is None or step.has_closure or not clear.accompanies(step.call) or clear.loops != step.call.loops:
            continue
        backward = steps.backward_before(module, clear)
        if backward is None or backward.excludes(step.call):
            continue
        others = flow.between(steps.step_calls(module), backward.time, clear.time)
        if not any(backward.precedes(other) and other.precedes(clear) for other in others):
            problem = "clears the gradients between `backward()` and the step, so nothing is learned"
            # Before a `backward()` that runs more often than the step, it would wipe what has accumulated.
            is_each_pass = _editing.runs_with(clear, backward)
            yield Misplaced(clear, problem, backward) if is_each_pass else Misplaced(clear, problem, step.call, "after")


def _surely_clears(module: Module, clear: Call, step: steps.Step) -> bool:
    receiver, trained = clear.receiver, optimizers.trained_by(step.optimizer)
    if receiver is None or receiver.identity == step.optimizer.identity or receiver in trained:
        return receiver is not None
    # With one optimizer in sight, a model that is cleared next to its step is the one it trains.
    is_model = receiver.role is Role.MODEL or receiver in _called_unseen(module)
    return not trained and is_model and _steppers(module)[clear.context.entry] == {step.optimizer}


@remembered
def _called_unseen(module: Module) -> set[Value]:
    return {call.callee for call in flow.opaque_calls(module)}


@remembered
def _steppers(module: Module) -> dict[int, set[Value]]:
    """The optimizers that each entry steps."""
    index: dict[int, set[Value]] = {}
    for step in steps.optimizer_steps(module):
        index.setdefault(step.call.context.entry, set()).add(step.optimizer)
    return index


def early_schedulers(module: Module) -> Iterator[Misplaced]:
    for call in module.method_calls("step"):
        scheduler = call.receiver
        if scheduler is None or call.values or not call.loops or not steps.is_scheduler(module, scheduler):
            continue
        optimizer, loop = scheduler.call.argument(0, "optimizer") if scheduler.call else None, call.loops[-1]
        own = (s.call for s in steps.between(module, call.time, loop.end) if _belongs(s, scheduler, optimizer))
        later = next((step for step in own if call.precedes(step)), None)
        if later is None or _may_have_stepped(module, call, scheduler, optimizer):
            continue
        # Where another arm steps the optimizer first, this arm leaves that to a hook or an engine.
        earlier = steps.between(module, loop.time, call.time)
        if any(_belongs(step, scheduler, optimizer) and step.call.excludes(call) for step in earlier):
            continue
        if call.accompanies(later) or not repetition.is_conditional_on_count(call, loop):
            problem = "steps the scheduler before the optimizer, which skips the first learning rate"
            yield Misplaced(call, problem, later, "after")


def _belongs(step: steps.Step, scheduler: Value, optimizer: Value | None) -> bool:
    return step.optimizer is not scheduler and (optimizer is None or step.optimizer.may_be(optimizer))


def _may_have_stepped(module: Module, call: Call, scheduler: Value, optimizer: Value | None) -> bool:
    start = optimizer.time if optimizer else 0
    if any(
        _belongs(s, scheduler, optimizer) and s.call.precedes(call) for s in steps.between(module, start, call.time)
    ):
        return True
    unseen = flow.between(flow.opaque_calls(module), start, call.time)
    return optimizer is not None and any(flow.may_touch(c, optimizer) and c.precedes(call) for c in unseen)


def misplaced(module: Module) -> Iterator[Misplaced]:
    by_hand = [c for c in module.method_calls("clamp_", "clip_") if c.receiver and _is_gradient(c.receiver)]
    for clip in module.events(Action.CLIP) + by_hand:
        rounds = [loop for loop in clip.loops if flow.during(gradients.backward_calls(module), loop)]
        scope = rounds[-1] if rounds else next(reversed(list(clip.stack())), None)
        if scope is not None and not _only_measures(clip) and (found := _judge(module, clip, scope)):
            yield found


def _is_gradient(value: Value) -> bool:
    tensor = value.inputs[0] if value.op is Op.DATA else value
    return tensor.op is Op.GRADIENT and tensor.call is None


def _judge(module: Module, clip: Call, scope: Loop | Activation) -> Misplaced | None:
    backwards = [call for call in flow.during(gradients.backward_calls(module), scope) if not call.excludes(clip)]
    # An optimizer may clip inside its own `step`, before it updates.
    outside = (step for step in steps.during(module, scope) if not step.call.time < clip.time < step.call.end)
    all_steps = [step for step in outside if not step.call.excludes(clip)]
    last_backward = next((call for call in reversed(backwards) if call.time < clip.time), None)
    next_backward = next((call for call in backwards if call.time > clip.time), None)
    next_step = next((step for step in all_steps if step.call.time > clip.time), None)

    if next_step is not None and (next_backward is None or next_step.call.time < next_backward.time):
        stepped = [s for s in all_steps if last_backward and last_backward.time < s.call.time < clip.time]
        if stepped and next_step.optimizer.role is None:
            return _after_step(clip, stepped[0].call) if _is_scheduler(module, next_step, stepped[0]) else None
        if next_step.is_scaled and last_backward is not None and _is_still_scaled(module, last_backward, clip):
            problem = "clips gradients that are still scaled: `unscale_` has not run"
            late = flow.between(module.method_calls("unscale_"), clip.time, next_step.call.time)
            return Misplaced(clip, problem, *((late[-1], "after") if late else (next_step.call, "unscale")))
    elif last_backward is not None:
        if step := next((step for step in all_steps if last_backward.time < step.call.time < clip.time), None):
            return _after_step(clip, step.call)
    elif next_backward is not None:
        if not _has_unseen_backward(module, scope, clip):
            problem = "clips before `backward()`, when there are no new gradients yet"
            return Misplaced(clip, problem, next_step.call if next_step else None)
    elif _is_in_automatic_step(clip):
        return Misplaced(clip, "clips in `training_step`, before Lightning runs `backward()`", None)
    return None


def _after_step(clip: Call, step: Call) -> Misplaced:
    return Misplaced(clip, "clips after the step, so the update was not clipped", step)


def _is_scheduler(module: Module, unknown: steps.Step, first: steps.Step) -> bool:
    """Of two things that step, the one that is never cleared is no optimizer."""
    is_cleared, is_other_cleared = (flow.calls_on(module, step.optimizer, "zero_grad") for step in (first, unknown))
    return bool(is_cleared) and not is_other_cleared


def _only_measures(clip: Call) -> bool:
    limit = clip.argument(1, "max_norm")
    return limit is not None and (limit.name.endswith(".inf") or any(part.constant == "inf" for part in limit.inputs))


def _has_unseen_backward(module: Module, scope: Loop | Activation, clip: Call) -> bool:
    calls = flow.before(flow.during(flow.opaque_calls(module), scope), clip.time)
    return any(
        c is not clip and liveness.is_live(module, c.result) and not gradients.reaches_loss(module, c.result)
        for c in calls
    )


def _is_still_scaled(module: Module, backward: Call, clip: Call) -> bool:
    if gradients.loss_of(backward).op is not Op.SCALE_LOSS:
        return False
    limit = clip.argument(1, "max_norm", "clip_value")
    if limit is not None and any(part.call and part.call.method == "get_scale" for part in flow.sources(limit)):
        return False
    may_unscale = (module.events(Action.UNSCALE), module.method_calls("unscale_"), flow.opaque_calls(module))
    return not any(flow.between(calls, backward.end, clip.time) for calls in may_unscale)


def _is_in_automatic_step(clip: Call) -> bool:
    hook = next((a for a in clip.stack() if purpose.is_training_step(a.function)), None)
    owner = hook.function.owner if hook and hook.function.has(Trait.TRAINING_HOOK) else None
    if owner is None:
        return False
    return "automatic_optimization" not in owner.frame.tree.attribute_stores


def _reorder(module: Module, wrong: Misplaced) -> Patch | None:
    call, anchor = wrong.call, wrong.anchor
    if anchor is None or anchor.activation is not call.activation:
        return None
    if wrong.remedy == "unscale":
        scaler, optimizer = anchor.receiver_node, anchor.node_of(anchor.args[0])
        if scaler is None or optimizer is None or not _editing.can_unscale_before(module, call, anchor):
            return None
        template = "{scaler}.unscale_({optimizer})"
        return codemods.insert_before(
            call.tree, call.node, template, title="Unscale first", scaler=scaler, optimizer=optimizer
        )
    if wrong.remedy == "before":
        return codemods.move_before(call.tree, call.node, anchor.node)
    # A scheduler that steps once an epoch goes after the whole inner loop.
    inner = [loop for loop in anchor.local_loops if loop not in call.loops]
    return codemods.move_after(call.tree, call.node, inner[0].node if inner else anchor.node)
