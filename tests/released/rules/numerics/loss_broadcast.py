from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, broadcasts, codemods, rule


@rule("MLL703", "loss-broadcast", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """An elementwise loss compares a column with a vector.

    Shapes `(n, 1)` and `(n,)` broadcast to `(n, n)`, so each prediction is compared with every target, and the model
    learns their mean.

    Bad:
    ```python
    import torch
    from torch import nn

    net = nn.Linear(3, 1)
    x, y = torch.randn(8, 3), torch.randn(8)
    print(nn.functional.mse_loss(net(x), y))
    ```

    Good:
    ```python
    import torch
    from torch import nn

    net = nn.Linear(3, 1)
    x, y = torch.randn(8, 3), torch.randn(8)
    print(nn.functional.mse_loss(net(x).squeeze(-1), y))
    ```

    Not reported: unknown shapes; Keras losses, which squeeze by themselves; pairwise differences that the code asks
    for.

    Fix: unsafe; squeezes the column.
    """
    for broadcast in broadcasts.in_losses(module):
        site, node = broadcast.site, broadcast.column_node
        template = "<tensorflow.squeeze>({0}, -1)" if broadcast.column.library == "tf" else "{0}.squeeze(-1)"
        yield Finding(
            site,
            f"`{site.label}` compares shapes (n, 1) and (n,), so every prediction meets every target",
            "give both the same shape, with `.squeeze(-1)` on the column",
            related=[(broadcast.column, "this is (n, 1)"), (broadcast.vector, "this is (n,)")],
            fix=codemods.rewrite(site.tree, node, template, title="Squeeze the column") if node else None,
            cause=broadcast.column if module.owns(broadcast.column) else broadcast.vector,
        )
