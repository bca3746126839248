from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import libcst as cst

from mllint.api import Finding, Module, Op, Patch, Premise, Severity, Site, Value, codemods, flow, rule
from mllint.queries import gradients, liveness


class Broadcast(NamedTuple):
    site: Site
    column: Value
    vector: Value
    column_node: cst.CSTNode | None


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
    for broadcast in in_losses(module):
        site, column, vector, _ = broadcast
        yield Finding(
            site,
            f"`{site.label}` compares shapes (n, 1) and (n,), so every prediction meets every target",
            "give both the same shape, with `.squeeze(-1)` on the column",
            because=[Premise("this has shape (n, 1)", True, column), Premise("this has shape (n,)", True, vector)],
            fix=partial(_squeeze, broadcast),
            cause=column if module.owns(column) else vector,
        )


def _column_and_vector(first: Value, second: Value) -> tuple[Value, Value] | None:
    for column, vector in ((first, second), (second, first)):
        tall, flat = column.shape or (), vector.shape or ()
        if len(tall) == 2 and tall[1] == 1 and len(flat) == 1 and 1 not in (tall[0], flat[0]):
            return (column, vector) if tall[0] in (None, ..., flat[0]) or flat[0] is None else None
    return None


def in_losses(module: Module) -> Iterator[Broadcast]:
    for loss in module.record.loss_calls:
        if loss.row.elementwise and (pair := _column_and_vector(loss.prediction, loss.target)):
            yield Broadcast(loss.call, *pair, loss.call.node_of(pair[0]))
    for error in module.operations(Op.POWER, Op.SQUARE, Op.ABS):
        difference = error.inputs[0] if error.inputs else error
        is_difference = difference.op is Op.SUBTRACT and len(difference.inputs) == 2
        if is_difference and (pair := _column_and_vector(*difference.inputs)) and _is_mean_error(module, error, *pair):
            node = difference.node
            sides = (node.left, node.right) if type(node) is cst.BinaryOperation else (None, None)
            yield Broadcast(difference, *pair, sides[difference.inputs.index(pair[0])])


def _is_mean_error(module: Module, error: Value, column: Value, vector: Value) -> bool:
    """As opposed to `a[:, None] - b`, which asks for all pairs."""
    if column.op in (Op.ITEM, Op.UNSQUEEZE) and liveness.status(module, column) == liveness.status(module, vector):
        return False
    totals = flow.derived(module, error, through=lambda user: user.inputs[:1] == (error,))
    is_averaged = any(total.op in (Op.MEAN, Op.SUM) and total.shape == () for total in totals)
    return is_averaged and gradients.reaches_loss(module, error)


def _squeeze(broadcast: Broadcast) -> Patch | None:
    site, node = broadcast.site, broadcast.column_node
    template = "<tensorflow.squeeze>({0}, -1)" if broadcast.column.library == "tf" else "{0}.squeeze(-1)"
    return codemods.rewrite(site.tree, node, template, title="Squeeze the column") if node else None
