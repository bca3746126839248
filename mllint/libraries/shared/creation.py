"""Making arrays: factories and conversions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain import operations
from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import SOME_AXES, Container, Shape, Value
from mllint.libraries.shared import (
    dtypes,
    promotion,
    shapes,
)

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_SIZED = frozenset(
    {Op.ZEROS, Op.ONES, Op.EMPTY, Op.FULL, Op.FILL, Op.RAND, Op.RANDN, Op.RANDOM, Op.RANDOM_SAMPLE, Op.STANDARD_NORMAL}
)
_VECTORS = frozenset(
    {Op.LINSPACE, Op.LOGSPACE, Op.ARANGE, Op.RANGE, Op.HANNING, Op.HAMMING, Op.HANN_WINDOW, Op.HAMMING_WINDOW}
)
_DISTRIBUTIONS = frozenset({Op.NORMAL, Op.UNIFORM, Op.TRUNCATED_NORMAL, Op.EXPONENTIAL, Op.LAPLACE, Op.RANDINT})


def _explicit_dtype(call: Call, args: list[Value]) -> Value | None:
    given = call.kwargs.get("dtype")
    if given is not None:
        return None if given.constant is None else given
    return next((arg for arg in args if dtypes.is_dtype(arg) or type(arg.constant) is str), None)


def _finish(run: Run, call: Call, result: Value, library: str, dtype: str | None, shape: Shape | None) -> Value:
    may_name_dtype = type(call.node) is cst.Call and any(arg.star == "**" for arg in call.node.args)
    is_unknown = may_name_dtype and call.has_unknown_arguments
    result.typed(library, None if is_unknown else dtypes.available(run, library, dtype), shape)
    if call.constant(None, "requires_grad", False) is True:
        result.role = Role.PARAMETER
    return result


def _widen(run: Run, library: str, dtype: str | None) -> str | None:
    return dtypes.default_float(run, library) if dtype == "float" else dtype


def _as_number(library: str, number: Value) -> str | None:
    """torch reads a float64 scalar as it does a Python float."""
    return "float" if library == "torch" and number.dtype in ("float64", "float32") else number.dtype


def factory(run: Run, call: Call, result: Value, library: str, args: list[Value]) -> Value:
    op = result.op
    dtype = dtypes.default_float(run, library)
    is_keyed = call.name.startswith("jax.random.")
    if op.startswith("new_") and args:
        dtype, args, op = args[0].dtype, args[1:], Op(op.removeprefix("new_"))
    elif is_keyed:
        args = args[1:]
    explicit = _explicit_dtype(call, args[1:2] if op in (Op.LOADTXT, Op.GENFROMTXT) else args[1:])
    if explicit is not None:
        dtype = dtypes.named_by(explicit, library)
    elif op in (Op.ZEROS, Op.ONES, Op.EMPTY) and library != "torch" and len(args) > 1:
        dtype = None
    elif op in (Op.FULL, Op.FILL):
        fill = args[1] if len(args) > 1 else call.kwargs.get("fill_value")
        dtype = _widen(run, library, _as_number(library, fill)) if fill else None
        result.weak = library == "jax" and fill is not None and fill.is_python_number
    elif op in (Op.ARANGE, Op.RANGE):
        kinds = {arg.dtype for arg in args}
        dtype = dtype if kinds & {"float", "float64"} else "int" if kinds == {"int"} else None
    elif op in (Op.LINSPACE, Op.LOGSPACE) and library != "torch" and any(a.is_array for a in args[:2]):
        dtype = "float64" if library == "numpy" and any(a.dtype == "float64" for a in args[:2]) else None
    elif library == "torch" and op is Op.NORMAL and args:
        dtype = args[0].dtype if args[0].is_array else dtype if args[0].is_python_number else None
    return _finish(run, call, result, library, dtype, factory_shape(call, op, library, args))


def factory_shape(call: Call, op: Op, library: str, args: list[Value]) -> Shape | None:
    if op in _VECTORS:
        return (None,) if not any(arg.shape or type(arg) is Container for arg in args[:2]) else SOME_AXES
    size = call.argument(None, "size", "shape")
    if size is None and op in _DISTRIBUTIONS and library == "torch":
        size = args[2] if len(args) > 2 else args[1] if len(args) == 2 and type(args[1]) is Container else None
        if size is None:
            return None
    if size is not None:
        return shapes.from_sizes([size], variadic=False)
    if call.has_unknown_arguments:
        return SOME_AXES
    if op is Op.TRUNCATED_NORMAL and library == "jax":
        return shapes.from_sizes(args[2:3], variadic=False)
    if op in _SIZED or op in _DISTRIBUTIONS:
        is_variadic = op in (Op.RAND, Op.RANDN) or (library == "torch" and op is not Op.FULL)
        return shapes.from_sizes(args, variadic=is_variadic) if args else ()
    if op in (Op.INTERP, Op.COV):
        return shapes.of_contents(args[0]) if op is Op.INTERP and args else None
    return (None, None) if op in (Op.EYE, Op.TRI) else SOME_AXES


def like(run: Run, call: Call, result: Value, library: str, args: list[Value]) -> Value:
    explicit = _explicit_dtype(call, args[1:])
    source = args[0] if args else result
    result.weak = source.weak and explicit is None
    dtype = dtypes.named_by(explicit, library) if explicit else _widen(run, library, promotion.content_dtype(source))
    return _finish(run, call, result, library, dtype, None if "shape" in call.kwargs else shapes.of_contents(source))


def convert(run: Run, call: Call, result: Value, library: str, args: list[Value]) -> Value:
    op = result.op
    source = (args[1:] if op is Op.NEW_TENSOR else args)[:1] or list(call.kwargs.values())[:1]
    data = source[0] if source else result
    dtype, shape = promotion.content_dtype(data), shapes.of_contents(data)
    explicit = _explicit_dtype(call, args[1:])
    if op is Op.NUMPY:
        library = "numpy"
    elif explicit is not None:
        dtype = dtypes.named_by(explicit, library)
    elif op is Op.NEW_TENSOR and args:
        dtype = args[0].dtype
    elif len(args) > 1 and not op.endswith("Tensor"):
        dtype = None
    elif op.endswith("Tensor"):
        is_kept = op is Op.TENSOR_CLASS and (data.library == "torch" or (data.library is None and type(data) is Value))
        dtype = data.dtype if is_kept else operations.DTYPES.get(op, dtypes.default_dtype(run))
        shape = shapes.from_sizes(args, variadic=True) if data.dtype == "int" and not data.is_array else shape
    else:
        dtype = _widen(run, library, dtype)
        if dtype is None and library == "numpy" and type(data) is Container and data.contents():
            dtype = promotion.numpy_dtype(Op.STACK, data.contents())
        result.weak = library == "jax" and (data.weak or data.is_python_number)
    _finish(
        run,
        call,
        result,
        library,
        dtype if dtype != "str" else None,
        SOME_AXES if "ndmin" in call.kwargs or (shape is None and op is Op.FROM_NUMPY) else shape,
    )
    if result.dtype == "float64" and explicit is None:
        result.origin = _origin_within(data) or result
    return result


def _origin_within(value: Value, depth: int = 0) -> Value | None:
    if type(value) is not Container or depth > 4:
        return value.origin
    return next(filter(None, (_origin_within(item, depth + 1) for item in value.contents())), None)
