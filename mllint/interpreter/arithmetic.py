"""Binary operators."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.ops import Op
from mllint.domain.values import Container, Value
from mllint.interpreter import containers
from mllint.interpreter.joins import join

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


def binary(run: Run, node: cst.CSTNode, op: Op, left: Value, right: Value, *, in_place: bool = False) -> Value:
    if type(left) is Container and not right.is_array:
        return _sequence(run, node, op, left, right)
    result = Value(run, node, op, (left, right))
    run.record.operations[op].append(result)
    run.libraries.describe_arithmetic(run, result, in_place)
    return result


def _sequence(run: Run, node: cst.CSTNode, op: Op, left: Container, right: Value) -> Value:
    if op is Op.ADD and type(right) is Container and left.items is not None and right.items is not None:
        return containers.make(run, node, left.kind, [*left.items, *right.items])
    contents = left.contents()
    if op is Op.ADD:
        contents += right.contents() if type(right) is Container else [containers.element_of(run, right, node)]
    return containers.of(run, node, left.kind, join(run, contents) if contents else None, left, right)
