"""A loss whose only link to the model is a gather across processes, which has no gradient."""

from collections.abc import Iterator

from mllint.api import Call, Finding, Module, Op, Premise, Role, Value, flow
from mllint.domain.rows import Trait
from mllint.queries import gradients, liveness


def findings(module: Module) -> Iterator[Finding]:
    gathers = {call.slot("into") or call.result: call for call in module.calls_with(Trait.GATHERS_WITHOUT_GRADIENT)}
    for objective in gradients.objectives(module) if gathers else ():
        parts = list(flow.sources(objective.value, lambda value: value in gathers or liveness.blocks(value)))
        used = {part: gathers[part] for part in parts if part in gathers}
        is_live = any(_may_be_output(part) for part in parts if part not in gathers)
        if is_live or any(_has_local_part(module, gathered, call) for gathered, call in used.items()):
            continue
        for call in used.values():
            output = _model_output(call)
            yield Finding(
                call,
                f"`{call.title}` returns tensors without a gradient, so the loss does not train the model",
                "put this rank's own tensor back among the gathered ones: `parts[rank] = local`",
                because=[Premise("the model's output reaches the loss only by the gather", bool(output), at=output)],
                harm=(objective.site, "the loss is differentiated here"),
                cause=objective.site,
                preview=True,
            )


def _may_be_output(value: Value) -> bool:
    is_unseen = value.call is not None and value.call.opaque
    return (value.role is Role.MODEL or value.op is Op.FORWARD or is_unseen) and not value.context.no_grad


def _has_local_part(module: Module, gathered: Value, gather: Call) -> bool:
    return any(write.time > gather.end for write in flow.writes_to(module, gathered))


def _model_output(gather: Call) -> Value | None:
    local = gather.slot("tensor")
    parts = flow.sources(local, liveness.blocks) if local else ()
    return next((part for part in parts if part.role is not Role.MODEL and _is_output(part)), None)


def _is_output(value: Value) -> bool:
    is_made_by_layer = any(part.role is Role.MODEL for part in value.inputs) and not value.context.no_grad
    return is_made_by_layer or _may_be_output(value)
