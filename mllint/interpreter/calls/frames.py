"""pandas. A frame's dtype is that of the array it would give; `entries` holds the columns known apart."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.ops import OPS, Op
from mllint.domain.values import SOME_AXES, Container, Value
from mllint.frameworks import numpy
from mllint.interpreter import arithmetic, dispatch
from mllint.interpreter.calls import dtypes, shapes
from mllint.interpreter.calls.registry import handles

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


def _as_column(value: Value) -> str | None:
    dtype = arithmetic.content_dtype(value)
    return "float64" if dtype == "float" else dtype


def _common(found: set[str | None]) -> str | None:
    if None in found or "str" in found:
        return None
    return "float64" if "float64" in found or {"float32", "int"} <= found else found.pop() if len(found) == 1 else None


@handles(*numpy.READERS)
def _read(run: Run, call: Call) -> Value:
    # Numbers in a file are read as float64 or int64. A model's features are floats, or the model rejects them anyway.
    dtype = dtypes.named_by(call.kwargs["dtype"]) if "dtype" in call.kwargs else "float64"
    return dispatch.result_of(run, call, Op.READ).typed("pandas", dtype, (None, None))


@handles("pandas.DataFrame", "pandas.Series")
def _frame(run: Run, call: Call) -> Value:
    result, source = dispatch.result_of(run, call, Op.FRAME), call.argument(0, "data")
    dtype = None
    if "dtype" in call.kwargs:
        dtype = dtypes.named_by(call.kwargs["dtype"])
    elif type(source) is Container and source.kind == "dict":
        result.entries = {
            name: Value(run, call.node, Op.COLUMN, (column,)).typed("pandas", _as_column(column), (None,))
            for name, column in (source.entries or {}).items()
        }
        dtype = _common({column.dtype for column in result.entries.values()}) if source.element is None else None
    elif source is not None:
        dtype = _as_column(source)
    return result.typed("pandas", dtype, (None, None) if call.name.endswith("DataFrame") else (None,))


def describe_selection(item: Value, frame: Value, index: Value) -> None:
    item.like(frame).shape = SOME_AXES
    columns = frame.entries or {}
    last = index.items[-1] if type(index) is Container and index.kind == "tuple" and index.items else index
    if type(last.constant) is str:
        item.shape = (None,) if last is index and frame.shape == (None, None) else None
        if last.constant in columns:
            item.like(columns[last.constant])
    elif type(last) is Container and last.items is not None:
        chosen = {columns.get(name.constant, frame).dtype if name.is_constant else frame.dtype for name in last.items}
        item.typed("pandas", _common(chosen), (None, 1 if len(last.items) == 1 else None))
    elif last is not index and last.dtype == "int":
        item.shape = (None,) if type(index) is Container and index.contents()[0].op is Op.SLICE else None
        item.dtype = item.dtype if len({column.dtype for column in columns.values()}) < 2 else None


def assign_column(run: Run, frame: Value, index: Value, value: Value) -> None:
    dtype = _as_column(value)
    if index.is_constant:
        column = Value(run, value.node, Op.COLUMN, (value,)).typed("pandas", dtype, (None,))
        frame.entries = {**(frame.entries or {}), index.constant: column}
    if dtype != frame.dtype and not (index.is_constant and dtype == "int"):
        for view in (frame, *frame.inputs[:1]) if frame.key in ("loc", "iloc") else (frame,):
            view.dtype, view.members = None, None


def call_method(run: Run, call: Call, frame: Value) -> Value | None:
    result, method = dispatch.result_of(run, call, OPS.get(call.method, Op.FRAME_METHOD)), call.method
    if method == "to_numpy":
        given = call.argument(0, "dtype")
        return result.typed("numpy", dtypes.named_by(given) if given else frame.dtype, frame.shape or SOME_AXES)
    if method == "astype":
        given = call.argument(0, "dtype")
        return result.typed("pandas", dtypes.named_by(given) if given else None, frame.shape)
    if method in numpy.FRAME_KEEPING_METHODS:
        result.entries = dict(frame.entries or {})
        return result.like(frame)
    if method == "value_counts" and not call.values:
        return result.typed("pandas", "int", (None,))
    if method == "pop" and call.args:
        describe_selection(result, frame, call.args[0])
        return result
    if method in (*numpy.FRAME_FLOAT_METHODS, "min", "max", "sum"):
        return result.typed(
            "pandas",
            frame.dtype if frame.dtype != "int" or method not in numpy.FRAME_FLOAT_METHODS else None,
            shapes.reduced(call, Op.MEAN, None, []),
        )
    return None
