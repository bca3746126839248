from collections.abc import Iterator

from mllint.api import Finding, Module, Op, Severity, Value, codemods, flow, rule
from mllint.queries import gradients, purpose, repetition
from mllint.queries.gradients import Objective


@rule("MLL101", "params-in-loss", Severity.NOTE, yields_to=("MLL102", "MLL103", "MLL104"))
def check(module: Module) -> Iterator[Finding]:
    """Loss code collects the model's parameters on every call.

    Each call walks the whole module tree to find the same tensors. The walk is cheap, at most 4% of a step in our
    measurements; the penalty's own arithmetic costs more, and the optimizer can often do it for free.

    `weight_decay=2 * lam` on SGD, Adam or RMSprop equals adding `lam * sum(p**2)`. It is not equal on AdamW or Keras's
    Adam, with gradient clipping, or for an unsquared norm.

    Bad:
    ```python
    import torch
    from torch import nn

    def penalised_loss(net, x, y):
        penalty = sum(p.square().sum() for p in net.parameters())
        return nn.functional.mse_loss(net(x), y) + 0.01 * penalty
    ```

    Good:
    ```python
    import torch
    from torch import nn

    def loss(net, x, y):
        return nn.functional.mse_loss(net(x), y)

    def make_optimizer(net):
        return torch.optim.SGD(net.parameters(), lr=0.1, weight_decay=0.02)
    ```

    Not reported: traced code, where the walk happens once; the leaves or `nnx.state` of the differentiated argument;
    terms multiplied by zero; and parameters that do not go into the loss, as in `tape.gradient`, clipping, moving
    averages, logging and meta-learning's inner steps. A function counts as a loss when it is differentiated, when its
    result reaches `backward()`, or when its name or class says loss, penalty, objective or regulariser.

    Fix: unsafe; collects the parameters once into a list, when the model is built by then. The list goes stale if a
    parameter is later replaced.
    """
    for collected, objective in in_loss_code(module):
        loops = collected.local_loops
        is_hoistable = not collected.name.startswith("flax.")
        yield Finding(
            collected,
            f"`{collected.label}` walks the model again for each value of the loss (a small cost)",
            "collect the parameters once into a list; for `lam * sum(p**2)`, `weight_decay=2 * lam` on SGD, Adam or "
            "RMSprop is equivalent and cheaper (not on AdamW, nor with gradient clipping)",
            fix=codemods.collect_once(collected.tree, collected.node, loops[0].node if loops else None, name="weights")
            if is_hoistable
            else None,
            cause=None if purpose.is_in_plain_loss(collected) else objective.site,
        )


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
