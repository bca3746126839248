from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, codemods, rule
from mllint.queries import collection, purpose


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
    for collected, objective in collection.in_loss_code(module):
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
