from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, codemods, rule, steps


@rule("MLL601", "missing-zero-grad", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A training loop never clears its gradients.

    `backward()` adds to the gradients that are there. Without `zero_grad()`, each step applies the sum of all earlier
    ones.

    Bad:
    ```python
    import torch

    def train(net, optimizer, batches):
        for x in batches:
            net(x).mean().backward()
            optimizer.step()
    ```

    Good:
    ```python
    import torch

    def train(net, optimizer, batches):
        for x in batches:
            optimizer.zero_grad()
            net(x).mean().backward()
            optimizer.step()
    ```

    Not reported: gradient accumulation; clearing in a helper, through the model or by setting `.grad`; loops that hand
    the optimizer to code that mllint cannot see; engines that clear by themselves.

    Fix: unsafe; inserts `zero_grad()` after the step.
    """
    for backward, step in steps.never_cleared(module):
        call, fix = step.call, None
        optimizer = call.node_of(step.optimizer) if step.is_scaled else call.receiver_node
        if optimizer is not None and call.tree is backward.tree:
            fix = codemods.insert_after(
                call.tree, call.node, "{it}.zero_grad()", title="Clear the gradients", it=optimizer
            )
        yield Finding(
            backward,
            f"gradients pile up from step to step: nothing clears them after `{call.title}()`",
            "call `optimizer.zero_grad()` once for each step",
            related=[(call, "the step")],
            fix=fix,
            cause=backward.loops[-1] if backward.loops else None,
            subject=id(call.node),
        )
