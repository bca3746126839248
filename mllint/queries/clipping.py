"""Gradient clipping that does not lie between `backward` and the step."""

from __future__ import annotations

from collections.abc import Iterator

from mllint.domain.context import Activation, Loop
from mllint.domain.events import Call
from mllint.domain.ops import Op
from mllint.domain.values import Value
from mllint.frameworks import torch
from mllint.queries import flow, gradients, liveness, steps
from mllint.queries.module import Module
from mllint.queries.steps import Misplaced


def misplaced(module: Module) -> Iterator[Misplaced]:
    methods = [call for call in module.method_calls(*torch.CLIPPING_METHODS) if call.followed is None]
    by_hand = [c for c in module.method_calls("clamp_", "clip_") if c.receiver and _is_gradient(c.receiver)]
    for clip in module.calls_to(*torch.CLIPS) + methods + by_hand:
        rounds = [loop for loop in clip.loops if flow.during(gradients.backward_calls(module), loop)]
        scope = rounds[-1] if rounds else next(reversed(list(clip.stack())), None)
        if scope is not None and not _only_measures(clip) and (found := _judge(module, clip, scope)):
            yield found


def _is_gradient(value: Value) -> bool:
    tensor = value.inputs[0] if value.op is Op.DATA else value
    return tensor.op is Op.GRADIENT and tensor.call is None


def _judge(module: Module, clip: Call, scope: Loop | Activation) -> Misplaced | None:
    backwards = [call for call in flow.during(gradients.backward_calls(module), scope) if not call.excludes(clip)]
    all_steps = [step for step in steps.optimizer_steps(module) if flow.during([step.call], scope)]
    all_steps = [step for step in all_steps if not step.call.excludes(clip)]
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
    cleared = [call.receiver for call in module.method_calls("zero_grad")]
    return first.optimizer in cleared and unknown.optimizer not in cleared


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
    may_unscale = (module.method_calls("unscale_"), flow.opaque_calls(module))
    return not any(flow.between(calls, backward.end, clip.time) for calls in may_unscale)


def _is_in_automatic_step(clip: Call) -> bool:
    hook = next((a for a in clip.stack() if a.name in torch.LIGHTNING_TRAINING_HOOKS), None)
    owner = hook.function.owner if hook else None
    if owner is None or not owner.derives_from(torch.LIGHTNING_MODULE):
        return False
    return "automatic_optimization" not in owner.frame.tree.attribute_stores
