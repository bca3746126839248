from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, codemods, restarts, rule


@rule("MLL603", "optimizer-in-loop", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """An optimizer is rebuilt while the same model trains on.

    Momentum, Adam's moments and the step count of a schedule start from zero each time. On our test problem the loss
    stalled at 2e-2, against 1e-9 with one optimizer.

    Bad:
    ```python
    import torch

    def train(net, batches):
        for x in batches:
            optimizer = torch.optim.Adam(net.parameters())
            optimizer.zero_grad()
            net(x).mean().backward()
            optimizer.step()
    ```

    Good:
    ```python
    import torch

    def train(net, batches):
        optimizer = torch.optim.Adam(net.parameters())
        for x in batches:
            optimizer.zero_grad()
            net(x).mean().backward()
            optimizer.step()
    ```

    Not reported: a new or reset model in each iteration; plain SGD, which has no state; distinct phases, tasks or
    folds; builds behind a condition.

    Fix: unsafe; hoists it, when its arguments do not change in the loop.
    """
    for call, loop in restarts.in_loops(module):
        is_local = loop in call.local_loops
        patches = (
            codemods.hoist(call.tree, call.node, outer.node, name="optimizer") for outer in call.local_loops[-1:]
        )
        yield Finding(
            call,
            f"`{call.title}` starts the optimizer's state from zero again while the same model trains on",
            "make it once, before the loop; change the rate with a scheduler",
            related=[(loop, "repeated here")],
            fix=next(patches, None) if is_local else None,
            cause=loop,
        )
