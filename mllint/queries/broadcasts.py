"""Elementwise losses of a column against a vector."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from mllint.domain.context import Site
from mllint.domain.ops import Op
from mllint.domain.values import Value
from mllint.queries import gradients, liveness
from mllint.queries.module import Module


class Broadcast(NamedTuple):
    site: Site
    column: Value
    vector: Value
    column_node: cst.CSTNode | None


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
    is_averaged = any(
        total.inputs[:1] == (error,) and total.shape == () for total in module.operations(Op.MEAN, Op.SUM)
    )
    return is_averaged and gradients.reaches_loss(module, error)
