"""pandas. A frame's dtype is that of the array it would give; `entries` holds the columns known apart."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.facts import DTYPE
from mllint.domain.kinds import named, words
from mllint.domain.ops import OPS, Op
from mllint.domain.values import SOME_AXES, Container, Value
from mllint.interpreter import dispatch
from mllint.libraries.hooks import (
    handles,
    handles_attributes_of,
    handles_item_writes_to,
    handles_items_of,
    handles_methods_of,
)
from mllint.libraries.shared import (
    dtypes,
    promotion,
    shapes,
)

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_KEEPING_METHODS = words(
    "drop dropna fillna copy reset_index set_index sort_values sort_index sample head tail query rename "
    "drop_duplicates interpolate ffill bfill abs round filter nlargest nsmallest select_dtypes cummax cummin cumsum"
)
_WIDENING_METHODS = words("shift diff pct_change")
"""They leave gaps, which integers cannot hold."""
_AVERAGES = words("mean std var median")
_WINDOWS = words("rolling ewm expanding")
_ARITHMETIC = {"add": Op.ADD, "sub": Op.SUBTRACT, "mul": Op.MULTIPLY, "div": Op.DIVIDE, "divide": Op.DIVIDE}
_NO_COLUMNS = words("columns index shape dtype dtypes size ndim empty name str dt cat plot at iat axes array attrs")
_SERIES, _TABLE = (None,), (None, None)


def _as_column(value: Value) -> str | None:
    dtype = promotion.content_dtype(value)
    return "float64" if dtype == "float" else dtype


def _common(found: set[str | None]) -> str | None:
    if None in found or "str" in found:
        return None
    return "float64" if "float64" in found or {"float32", "int"} <= found else found.pop() if len(found) == 1 else None


@handles(*named("pandas", "read_csv read_table read_excel read_fwf"))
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
        shape = shapes.of_contents(source)
        holds_lists = call.name.endswith("Series") and shapes.is_whole(shape) and len(shape) > 1
        dtype = None if holds_lists else _as_column(source)
    return result.typed("pandas", dtype, (None, None) if call.name.endswith("DataFrame") else (None,))


@handles_items_of("pandas")
def _select(run: Run, item: Value, frame: Value, index: Value) -> None:
    item.like(frame).shape = SOME_AXES
    columns = frame.entries or {}
    last = index.items[-1] if type(index) is Container and index.kind == "tuple" and index.items else index
    if frame.shape == _SERIES and index.library == "python":
        item.typed("numpy", frame.dtype, ())
    elif index.is_python_number and frame.shape != _TABLE:
        item.shape = None
    elif index.op is Op.SLICE:
        item.shape, item.entries = frame.shape, dict(columns)
    elif type(last.constant) is str:
        item.shape = (None,) if last is index and frame.shape == (None, None) else None
        if last.constant in columns:
            item.like(columns[last.constant])
    elif type(last) is Container and last.items is not None:
        chosen = {columns.get(name.constant, frame).dtype if name.is_constant else frame.dtype for name in last.items}
        is_table = frame.shape == _TABLE and (last is index) == (frame.key not in ("loc", "iloc"))
        is_one_row = last is not index and type(index) is Container and index.contents()[0].op is not Op.SLICE
        shape = (None, 1 if len(last.items) == 1 else None) if is_table and not is_one_row else SOME_AXES
        item.typed("pandas", _common(chosen), shape)
    elif last is not index and last.dtype == "int":
        item.shape = (None,) if type(index) is Container and index.contents()[0].op is Op.SLICE else None
        item.dtype = item.dtype if len({column.dtype for column in columns.values()}) < 2 else None


@handles_item_writes_to("pandas")
def _assign_column(run: Run, frame: Value, index: Value, value: Value) -> None:
    dtype = _as_column(value)
    if index.is_constant:
        column = Value(run, value.node, Op.COLUMN, (value,)).typed("pandas", dtype, (None,))
        frame.entries = {**(frame.entries or {}), index.constant: column}
    frame.members = None
    if dtype != frame.dtype and not (index.is_constant and dtype == "int"):
        for view in (frame, *frame.inputs[:1]) if frame.key in ("loc", "iloc") else (frame,):
            run.set_fact(view, DTYPE, None, value)
            view.members = None


@handles_methods_of(("pandas", None))
def _method(run: Run, call: Call, frame: Value) -> Value:
    result, method = dispatch.result_of(run, call, OPS.get(call.method, Op.FRAME_METHOD)), call.method
    if method == "sample":
        dispatch.note_row(run, call, run.libraries.names.row("pandas.DataFrame.sample"))
    if method == "to_numpy":
        given = call.argument(0, "dtype")
        return result.typed("numpy", dtypes.named_by(given) if given else frame.dtype, frame.shape or SOME_AXES)
    if method == "astype":
        given = call.argument(0, "dtype")
        return result.typed("pandas", dtypes.named_by(given) if given else None, frame.shape)
    if method in _KEEPING_METHODS:
        result.entries = dict(frame.entries or {})
        return result.like(frame)
    if method in _WIDENING_METHODS:
        return result.typed(
            "pandas",
            dtypes.widened(frame.dtype) if frame.dtype in ("int", "float64") and not call.kwargs else None,
            frame.shape,
        )
    if method in _ARITHMETIC and call.args:
        result.op = _ARITHMETIC[method]
        return promotion.promote(run, result, [frame, call.args[0]], strict=False)
    if method == "to_frame":
        return result.typed("pandas", frame.dtype, (None, 1))
    if method == "value_counts":
        shares = call.constant(0, "normalize", False)
        return result.typed("pandas", {True: "float64", False: "int"}.get(shares), _SERIES)
    if method in _WINDOWS:
        result.name = method
        return result.typed("pandas", None, frame.shape)
    if method in ("rank", "corr", "cov") or (frame.name in _WINDOWS and method in (*_AVERAGES, "min", "max", "sum")):
        return result.typed("pandas", "float64", None if method in ("corr", "cov") else frame.shape)
    if method == "pop" and call.args:
        _select(run, result, frame, call.args[0])
        return result
    if method in (*_AVERAGES, "min", "max", "sum"):
        dtype = (
            dtypes.widened(frame.dtype)
            if method in _AVERAGES
            else frame.dtype
            if frame.dtype not in ("bool", "uint8")
            else None
        )
        if frame.shape == _SERIES:
            return result.typed("numpy", dtype, ())
        return result.typed("pandas", dtype, _SERIES if frame.shape == _TABLE else None)
    return dispatch.result_of(run, call)


@handles_attributes_of("pandas")
def _attribute(run: Run, value: Value, frame: Value, name: str) -> None:
    if name in ("iloc", "loc", "T"):
        value.like(frame).entries = dict(frame.entries or {})
        value.shape = frame.shape and frame.shape[::-1] if name == "T" and frame.shape != SOME_AXES else frame.shape
    elif name == "values":
        value.op, value.key = Op.VALUES, None
        value.typed("numpy", frame.dtype, frame.shape or SOME_AXES)
    elif frame.shape == _TABLE and name not in _NO_COLUMNS:  # a column, unless it is about to be called
        value.like((frame.entries or {}).get(name, frame)).shape = _SERIES


@handles("pandas.concat")
def _concat(run: Run, call: Call) -> Value | None:
    given = call.argument(0, "objs")
    parts = given.contents() if type(given) is Container else []
    dtype = _common({part.dtype for part in parts}) if parts else None
    is_table = any(part.shape == _TABLE for part in parts)
    return dispatch.result_of(run, call, Op.CAT).typed(
        "pandas", dtype if dtype != "int" else None, _TABLE if is_table else SOME_AXES
    )
