"""NumPy's generators and indexers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain import operations
from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import SOME_AXES, Value
from mllint.interpreter import containers
from mllint.libraries.hooks import (
    handles_items_of,
    handles_methods_of,
)
from mllint.libraries.shared import (
    arrays,
    promotion,
)

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


@handles_methods_of(("numpy", Role.GENERATOR))
def _draw(run: Run, call: Call, generator: Value) -> Value | None:
    return arrays.operate(run, call, Op(call.method), "numpy", call.args) if call.method in operations.EFFECTS else None


@handles_items_of("numpy.c_", "numpy.r_")
def _stacked(run: Run, item: Value, indexer: Value, index: Value) -> None:
    item.op, item.inputs = Op.CAT, tuple(containers.items_of(index) or [index])
    item.typed("numpy", promotion.promote(run, item, item.inputs, strict=False).dtype, SOME_AXES)


@handles_items_of("numpy.mgrid", "numpy.ogrid")
def _grid(run: Run, item: Value, indexer: Value, index: Value) -> None:
    item.op, item.inputs = Op.CAT, tuple(containers.items_of(index) or [index])
    bounds = [bound for part in item.inputs for bound in part.inputs if bound.constant is not None]
    item.typed("numpy", "int" if all(bound.dtype == "int" for bound in bounds) else None, (..., None, None))
