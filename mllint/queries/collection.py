"""Walks over a model's parameters that are repeated for each value of a loss."""

from __future__ import annotations

from collections.abc import Iterator

from mllint.domain.ops import Op
from mllint.domain.values import Value
from mllint.queries import flow, gradients, purpose, repetition
from mllint.queries.gradients import Objective
from mllint.queries.module import Module


def in_loss_code(module: Module) -> Iterator[tuple[Value, Objective]]:
    collections = module.operations(Op.PARAMETERS)
    if not collections:
        return
    for objective in (*gradients.objectives(module), *gradients.named_objectives(module)):
        ingredients = gradients.ingredients(module, objective.value)
        for collected in collections:
            if collected in ingredients and _is_repeated(collected, objective) and not _is_exempt(module, collected):
                yield collected, objective


def _is_repeated(collected: Value, objective: Objective) -> bool:
    if purpose.in_constructor(collected) or any(a.function.cached for a in collected.stack()):
        return False
    if objective.function is not None:
        return objective.function in collected.stack()
    if loops := objective.site.loops:
        return loops[-1] in collected.context.loops
    return collected.context.entry == objective.site.context.entry and any(
        purpose.is_loss(a.function) or purpose.is_step(a.function) or a.call.traced_by for a in collected.stack()
    )


def _is_exempt(module: Module, collected: Value) -> bool:
    if collected.context.no_grad or repetition.may_be_traced(module, collected):
        return True
    if any(application.transform.guards for application in collected.context.transforms):
        return True
    scope = collected.activation or (collected.loops[-1] if collected.loops else None)
    if scope is not None and flow.is_kept(module, collected) and repetition.happens_once(collected, scope):
        return True
    model = collected.inputs[0]
    if collected.name.startswith("flax."):
        # The state of the differentiated argument is the only way to its parameters.
        return any(model.may_be(argument) for a in collected.stack() for argument in a.arguments.values())
    # A custom autograd function must be given the parameters that it differentiates.
    applies = (c for c in module.record.calls if c.spread and (c.method == "apply" or c.name.endswith(".apply")))
    if any(flow.depends_on(given, collected) for call in applies for given in call.spread):
        return True
    # Meta-learning's inner steps need the parameters as arguments of `autograd.grad`.
    inner_steps = [
        call for call in module.calls_to("torch.autograd.grad") + module.method_calls("gradient") if len(call.args) > 1
    ]
    return any(
        part is collected or (call.name and part.op is Op.PARAMETERS and part.activation is collected.activation)
        for call in inner_steps
        if call.name or call.context.tape is not None
        for part in flow.sources(call.args[1])
    )
