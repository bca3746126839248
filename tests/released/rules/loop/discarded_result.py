from collections.abc import Iterator

import libcst as cst

from mllint.api import Finding, Module, Severity, codemods, discards, rule


@rule("MLL606", "discarded-result", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """The result of a pure operation is dropped.

    `tensor.to(...)`, `masked_fill`, `x.at[i].set(...)`, `optax.apply_updates` and their like return a new value and
    leave the old one as it was. As a statement they do nothing.

    Bad:
    ```python
    import torch

    def hide_padding(scores: torch.Tensor, mask):
        scores.masked_fill(mask, -1e9)
        return scores
    ```

    Good:
    ```python
    import torch

    def hide_padding(scores: torch.Tensor, mask):
        scores = scores.masked_fill(mask, -1e9)
        return scores
    ```

    Not reported: `module.to(...)`, which works in place; receivers that may be modules; a notebook cell's last line;
    code that expects an exception.

    Fix: unsafe; assigns the result back.
    """
    for call, target in discards.dropped(module):
        yield Finding(
            call,
            f"`{call.label}` returns a new value, which is dropped; nothing changes in place",
            "assign the result",
            fix=codemods.assign_result(call.tree, call.node, target)
            if type(call.node) is cst.Call and target is not None
            else None,
        )
