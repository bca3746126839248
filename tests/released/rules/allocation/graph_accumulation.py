from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, accumulation, codemods, rule, syntax


@rule("MLL306", "graph-accumulation", Severity.WARNING)
def check(module: Module) -> Iterator[Finding]:
    """A tensor with its autograd graph is kept from step to step.

    The sum or list keeps every step's graph alive, so memory grows for as long as the loop runs: about 13 KB a step
    after `backward()` on our test model, and 1 MB a step without it.

    Bad:
    ```python
    import torch
    from torch import nn

    def train(net, optimizer, batches):
        total = 0.0
        for x, y in batches:
            loss = nn.functional.mse_loss(net(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss
        return total
    ```

    Good:
    ```python
    import torch
    from torch import nn

    def train(net, optimizer, batches):
        total = 0.0
        for x, y in batches:
            loss = nn.functional.mse_loss(net(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        return total
    ```

    Not reported: totals that may still reach `backward()`, as saved log-probabilities do; code under `no_grad`;
    Lightning's validation and test hooks.

    Fix: unsafe; adds `.detach()`.
    """
    for addition in accumulation.graphs(module):
        write, added, node = addition.write, addition.added, addition.node
        yield Finding(
            write,
            f"`{syntax.label(node or added.node)}` is kept with its autograd graph, so memory grows on every step",
            "keep `.item()` or `.detach()` of it; evaluate under `torch.no_grad()`",
            fix=codemods.rewrite(write.tree, node, "{0}.detach()", title="Detach it") if node else None,
            cause=added,
        )
