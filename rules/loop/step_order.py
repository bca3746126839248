from collections.abc import Iterator

from mllint.api import Finding, Module, Patch, Severity, codemods, rule
from mllint.queries import clipping, steps


@rule("MLL602", "step-order", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A call of the training step is in the wrong place.

    The order is: clear, `backward()`, `unscale_`, clip, step the optimizer, step the scheduler. Clearing just before
    the step leaves the weights unchanged. Clipping before `backward()` or after the step clips nothing, and clipping
    scaled gradients clips far too much. A scheduler stepped first skips its first rate.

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
    limit, which only measures.

    Fix: unsafe; moves the call, or inserts `unscale_`, when all is in one function.
    """
    found = (*steps.cleared_too_late(module), *clipping.misplaced(module), *steps.early_schedulers(module))
    for misplaced in found:
        call, anchor = misplaced.call, misplaced.anchor
        yield Finding(
            call,
            f"`{call.title}` {misplaced.problem}",
            "in Lightning, set `Trainer(gradient_clip_val=...)`"
            if anchor is None
            else "keep this order: zero_grad, backward, unscale_, clip, optimizer step, scheduler step",
            related=[(anchor, "it belongs next to this")] if anchor else [],
            fix=_reorder(misplaced),
            cause=anchor,
        )


def _reorder(misplaced: steps.Misplaced) -> Patch | None:
    call, anchor = misplaced.call, misplaced.anchor
    if anchor is None or anchor.activation is not call.activation:
        return None
    if misplaced.remedy == "unscale":
        scaler, optimizer = anchor.receiver_node, anchor.node_of(anchor.args[0])
        if scaler is None or optimizer is None:
            return None
        template = "{scaler}.unscale_({optimizer})"
        return codemods.insert_before(
            call.tree, call.node, template, title="Unscale first", scaler=scaler, optimizer=optimizer
        )
    if misplaced.remedy == "before":
        return codemods.move_before(call.tree, call.node, anchor.node)
    # A scheduler that steps once an epoch goes after the whole inner loop.
    inner = [loop for loop in anchor.local_loops if loop not in call.loops]
    return codemods.move_after(call.tree, call.node, inner[0].node if inner else anchor.node)
