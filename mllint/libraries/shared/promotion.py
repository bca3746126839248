"""The promotion of dtypes and shapes when values are combined."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from mllint.domain.events import Call, Clash
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import SOME_AXES, Container, Shape, Value
from mllint.libraries.shared import dtypes

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_PRECEDENCE = ("torch", "tf", "jax", "pandas", "numpy")
_FLOATS = ("float64", "float32", "float16")


def describe_arithmetic(run: Run, result: Value, in_place: bool) -> None:
    left = result.inputs[0]
    may_keep_dtype = in_place and left.library in (None, "torch", "numpy") and left.shape != ()
    if may_keep_dtype and left.library is not None and left.dtype in _FLOATS:
        result.like(left)
        return
    promote(run, result, result.inputs, strict=result.op is Op.MATMUL)
    if may_keep_dtype and result.dtype == "float64" and left.dtype in (None, *_FLOATS):
        result.dtype, result.origin = left.dtype, left.origin


def as_array(value: Value) -> Value:
    """The tensor inside a framework's variable."""
    return value.inputs[0] if value.role is Role.VARIABLE and value.op is Op.INSTANCE and value.inputs else value


def content_dtype(value: Value, depth: int = 0) -> str | None:
    """The dtype of an array, or the widest among the numbers and arrays in nested lists."""
    if type(value) is not Container:
        return value.dtype if type(value) is Value or value.library == "python" else None
    found = {content_dtype(item, depth + 1) for item in value.contents()} if depth < 5 else set()
    if "float64" in found:
        return "float64"
    return (
        None if None in found else next((d for d in ("float32", "float", "int", "uint8", "bool") if d in found), None)
    )


def promote(run: Run, result: Value, operands: Sequence[Value], *, strict: bool, call: Call | None = None) -> Value:
    """Give `result` the type of an operation on `operands`. `strict` operations reject mixed dtypes."""
    libraries = {"tf" if o.role is Role.VARIABLE and o.library == "tf" else o.library for o in operands if _is_data(o)}
    library = result.library or next((name for name in _PRECEDENCE if name in libraries), None)
    if library is None:
        if all(_is_number(operand) for operand in operands) and any(o.library == "python" for o in operands):
            is_float = result.op is Op.DIVIDE or any(operand.dtype == "float" for operand in operands)
            result.typed("python", "float" if is_float else "int")
        elif not strict and all(operand.shape is not None or operand.is_python_number for operand in operands):
            result.shape = _broadcast(operands)
        return result

    result.library = library
    shape = _product_shape(operands) if strict else _broadcast(operands)
    if library in ("numpy", "pandas"):
        dtype = _numpy_dtype(result.op, operands)
        if dtype is None and any(operand.library is None and type(operand) is Value for operand in operands):
            result.library = None  # the other side may be a tensor
            return result
    elif library == "jax" and not dtypes.has_x64(run):
        dtype = "float32" if any(operand.dtype in ("float32", "float64") for operand in operands) else None
    else:
        dtype = _framework_dtype(run, result, operands, strict, call)
    result.typed(library, dtype, shape)
    if dtype == "float64":
        result.origin = next((o.origin for o in operands if o.origin is not None), result)
    result.weak = library == "jax" and all(operand.weak or operand.is_python_number for operand in operands)
    return result


def _is_number(value: Value) -> bool:
    return value.is_python_number or value.dtype == "bool" or type(value.default_constant) is int


def _is_data(value: Value) -> bool:
    return value.is_array or value.role is Role.VARIABLE


def _has_axes(value: Value) -> bool:
    return bool(value.shape) or type(value) is Container


def _numpy_dtype(op: Op, operands: Sequence[Value]) -> str | None:
    # A Python number adapts to the array beside it; a list of them is converted first.
    dtypes = [
        "float64" if type(operand) is Container and content_dtype(operand) == "float" else content_dtype(operand)
        for operand in operands
    ]
    if None in dtypes:
        is_wide = any(dtype == "float64" and _has_axes(o) for dtype, o in zip(dtypes, operands, strict=True))
        return "float64" if is_wide else None
    array_dtypes = {dtype for dtype, o in zip(dtypes, operands, strict=True) if o.library != "python"}
    if "float64" in array_dtypes or {"float32", "int"} <= array_dtypes:
        return "float64"
    if narrow := next((dtype for dtype in _FLOATS if dtype in array_dtypes), None):
        return narrow
    if op is Op.DIVIDE or "float" in dtypes:
        return "float64"
    return next((dtype for dtype in ("int", "uint8") if dtype in array_dtypes), None)


def _framework_dtype(run: Run, result: Value, operands: Sequence[Value], strict: bool, call: Call | None) -> str | None:
    library = result.library
    # TensorFlow converts NumPy operands to the dtype of the tensor beside them.
    arrays = [o for o in operands if _is_data(o) and (library != "tf" or o.library == "tf")]
    wide = next((o for o in arrays if o.dtype == "float64"), None)
    narrow = next((o for o in arrays if o.dtype == "float32"), None)
    if wide is None:
        known = all(o.dtype is not None for o in operands)
        if narrow is not None:
            # An unknown operand may be float64, but then it is also where any finding would have to start.
            return "float32" if known or library == "tf" or narrow.shape != () else None
        is_float = result.op is Op.DIVIDE or any(o.dtype == "float" for o in operands)
        return dtypes.default_dtype(run) if known and is_float and library == "torch" else None
    if narrow is None:
        if wide.shape == () and any(array.dtype is None for array in arrays):
            return None  # a scalar adapts to the tensor beside it
        return "float64" if _has_axes(wide) or len(arrays) == len(operands) or _only_numbers(operands, wide) else None

    raises = library == "tf" or (strict and (library == "torch" or result.op.startswith("conv")))
    if not raises and library == "torch" and not _has_axes(wide):
        return "float32" if wide.shape == () and _has_axes(narrow) else None
    if raises or library == "torch":
        clash = Clash(run, result.node, wide, narrow, None if raises else result)
        clash.call, clash.operands = call, tuple(operands)
        run.record.clashes.append(clash)
    return None if raises else "float64"


def _only_numbers(operands: Sequence[Value], besides: Value) -> bool:
    return all(operand is besides or operand.is_python_number for operand in operands)


def _broadcast(operands: Sequence[Value]) -> Shape | None:
    shapes = [() if operand.is_python_number else operand.shape for operand in operands]
    shaped = [shape for shape in shapes if shape]
    if None in shapes or any(shape[0] is ... for shape in shaped):
        return shaped[0] if None not in shapes and len(set(shaped)) == 1 else SOME_AXES if shaped else None
    sizes = []
    for column in zip_longest(*(reversed(shape) for shape in shaped), fillvalue=1):
        larger = [size for size in column if size != 1]
        sizes.append(next((size for size in larger if size is not None), None) if larger else 1)
    return tuple(reversed(sizes))


def _product_shape(operands: Sequence[Value]) -> Shape | None:
    left, right = operands[0].shape, operands[-1].shape
    if len(operands) == 2 and right and right[0] is not ...:
        if len(right) == 2:
            return (*left[:-1], right[1]) if left and len(left) > 1 else (..., right[1])
        if len(right) == 1 and left and left[0] is not ...:
            return left[:-1]
    return SOME_AXES if (left and len(left) > 1) or (right and len(right) > 1) else None
