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
    if op is Op.MULTIPLY and type(right) is Container and _is_count(left, right):
        left, right = right, left
    if type(left) is Container and not right.is_array:
        return _sequence(run, node, op, left, right)
    result = Value(run, node, op, (left, right))
    run.record.operations[op].append(result)
    run.libraries.describe_arithmetic(run, result, in_place)
    return result


def _is_count(factor: Value, items: Container) -> bool:
    """An unknown factor may be an array, but not beside a list of layers."""
    return factor.is_python_number or (not factor.is_array and any(item.role for item in items.contents()))


def _sequence(run: Run, node: cst.CSTNode, op: Op, left: Container, right: Value) -> Value:
    if op is Op.ADD and type(right) is Container and left.items is not None and right.items is not None:
        return containers.make(run, node, left.kind, [*left.items, *right.items])
    contents = left.contents()
    if op is Op.ADD:
        contents += right.contents() if type(right) is Container else [containers.element_of(run, right, node)]
    result = containers.of(run, node, left.kind, join(run, contents) if contents else None, left, right)
    if op is Op.MULTIPLY:
        run.record.repetitions.append(result)
    return result
