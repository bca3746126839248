from collections.abc import Iterator
from functools import partial

from mllint.api import Finding, Module, Op, Patch, Severity, Value, codemods, flow, rule
from mllint.queries import gradients, purpose, repetition
from mllint.queries.gradients import Objective
from mllint.queries.module import remembered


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

    Fix: unsafe; collects the parameters once into a list, when the model is built by then and is not seen to gain or
    lose a layer. A function gets the list as an argument only when all its callers are in the file.
    """
    for collected, objective in in_loss_code(module):
        yield Finding(
            collected,
            f"`{collected.label}` walks the model again for each value of the loss (a small cost)",
            "collect the parameters once into a list; for `lam * sum(p**2)`, `weight_decay=2 * lam` on SGD, Adam or "
            "RMSprop is equivalent and cheaper (not on AdamW, nor with gradient clipping)",
            harm=None if objective.function else (objective.site, "the loss that it goes into is differentiated here"),
            fix=partial(_collect_once, collected),
            cause=None if purpose.is_in_plain_loss(collected) else objective.site,
        )


def in_loss_code(module: Module) -> Iterator[tuple[Value, Objective]]:
    """The walks over a model's parameters that are repeated for each value of a loss."""
    if not module.operations(Op.PARAMETERS):
        return
    for objective in (*gradients.objectives(module), *gradients.named_objectives(module)):
        walks = (part for part in gradients.ingredients(module, objective.value) if part.op is Op.PARAMETERS)
        for collected in sorted(walks, key=lambda walk: walk.time):
            is_repeated = _is_repeated(collected, objective) and not _happens_once(module, collected)
            if is_repeated and not collected.context.no_grad and not _has_no_other_way(module, collected):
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


def _happens_once(module: Module, collected: Value) -> bool:
    """Under a trace, or behind a check that the list is not there yet."""
    if repetition.may_be_traced(module, collected) or any(a.transform.guards for a in collected.context.transforms):
        return True
    scope = collected.activation or (collected.loops[-1] if collected.loops else None)
    return scope is not None and flow.is_kept(module, collected) and repetition.happens_once(collected, scope)


def _has_no_other_way(module: Module, collected: Value) -> bool:
    """Whether the parameters are collected in order to differentiate with respect to them."""
    if collected.name.startswith("flax."):  # the state of the differentiated argument
        model = collected.inputs[0]
        return any(model.may_be(argument) for a in collected.stack() for argument in a.arguments.values())
    asked_for = _differentiated_explicitly(module)
    return collected in asked_for or collected.activation in asked_for


@remembered
def _differentiated_explicitly(module: Module) -> set[object]:
    """What custom autograd functions and meta-learning's inner steps are given, and the functions with such steps."""
    applies = (call for call in module.record.calls if call.method == "apply" or call.name.endswith(".apply"))
    given = [(value, call) for call in applies for value in call.spread]
    inner_steps = module.calls_to("torch.autograd.grad") + [
        c for c in module.method_calls("gradient") if c.context.tape
    ]
    given += [(call.args[1], call) for call in inner_steps if len(call.args) > 1]
    walks = {part: call for part, call in flow.reaching(given).items() if part.op is Op.PARAMETERS}
    return {*walks, *(walk.activation for walk, call in walks.items() if call.name and not call.spread)}


def _collect_once(collected: Value) -> Patch | None:
    if collected.name.startswith("flax."):
        return None
    loops = collected.local_loops
    return codemods.collect_once(collected.tree, collected.node, loops[0].node if loops else None, name="weights")
