"""The promotion of dtypes and shapes when values are combined."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from mllint.domain import operations
from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.operations import COMPLEX, PIXELS, Effect
from mllint.domain.ops import Op
from mllint.domain.values import SOME_AXES, Container, Shape, Value
from mllint.libraries.shared import clashes, dtypes, shapes

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_PRECEDENCE = ("torch", "tf", "jax", "pandas", "numpy")
_FLOATS = ("float64", "float32", "float16")
_PLAIN = frozenset({"float", "int", "uint8", "bool"})
"""Python's floats, and all that is no float."""
_NUMERIC = _PLAIN.union(_FLOATS)
_PIXEL_RANGES = (255, 127.5, 256, 65535)


def describe_arithmetic(run: Run, result: Value, in_place: bool) -> None:
    left = result.inputs[0]
    may_keep_dtype = in_place and left.library in (None, "torch", "numpy") and left.shape != ()
    if may_keep_dtype and left.library is not None and left.dtype in _FLOATS:
        result.like(left)
        return
    promote(run, result, result.inputs, strict=result.op is Op.MATMUL)
    if may_keep_dtype and result.dtype == "float64" and left.dtype in (None, *_FLOATS):
        result.dtype, result.origin = left.dtype, left.origin


def content_dtype(value: Value, depth: int = 0) -> str | None:
    """The dtype of an array, or the widest among the numbers and arrays in nested lists."""
    if type(value) is not Container:
        return value.dtype if type(value) is Value or value.library == "python" else None
    found = {content_dtype(item, depth + 1) for item in value.contents()} if depth < 5 else set()
    if "float64" in found:
        return "float64"
    if not found <= _NUMERIC or ("float32" in found and not found.isdisjoint(("float", "int"))):
        return found.pop() if len(found) == 1 else None  # the libraries differ on float32 beside Python's numbers
    return next((dtype for dtype in ("float32", "float", "int", "uint8", "bool") if dtype in found), None)


def promote(run: Run, result: Value, operands: Sequence[Value], *, strict: bool, call: Call | None = None) -> Value:
    """Give `result` the type of an operation on `operands`. `strict` operations reject mixed dtypes."""
    libraries = {"tf" if o.role is Role.VARIABLE and o.library == "tf" else o.library for o in operands if _is_data(o)}
    library = result.library or next((name for name in _PRECEDENCE if name in libraries), None)
    if library is None:
        if all(_is_number(operand) for operand in operands) and any(o.library == "python" for o in operands):
            is_float = result.op is Op.DIVIDE or any(operand.dtype == "float" for operand in operands)
            result.typed("python", "float" if is_float else "int")
        elif not strict and all(operand.shape is not None or operand.is_python_number for operand in operands):
            result.shape = broadcast(operands)
        return result

    result.library = library
    shape = _product_shape(operands) if strict else broadcast(operands)
    if library in ("numpy", "pandas"):
        dtype = numpy_dtype(result.op, operands)
        strangers = [operand for operand in operands if operand.library is None and type(operand) is Value]
        # What may be a NumPy scalar does not widen what may be a tensor.
        may_be_scalar = not any(_has_axes(operand) for operand in operands if _is_data(operand))
        if strangers and (dtype is None or (may_be_scalar and any(o.dtype == "float32" for o in strangers))):
            result.library = None  # the other side may be a tensor
            return result
    elif library == "jax" and not dtypes.has_x64(run):
        found = {content_dtype(operand) for operand in operands}
        is_float = not found.isdisjoint(("float32", "float64")) or (found <= _PLAIN and _gives_floats(result.op, found))
        dtype = "float32" if is_float else "int" if found == {"int"} else None
    else:
        dtype = _framework_dtype(run, result, operands, strict, call)
    result.typed(library, dtype, shape)
    if dtype == "float64":
        result.origin = next((o.origin for o in operands if o.origin is not None and _counts(o, library)), result)
    result.weak = library == "jax" and all(operand.weak or operand.is_python_number for operand in operands)
    return result


def _gives_floats(op: Op, found: Collection[str | None]) -> bool:
    return op is Op.DIVIDE or "float" in found


def _counts(operand: Value, library: str | None) -> bool:
    """torch takes a NumPy scalar for a Python number."""
    return not (library == "torch" and operand.library == "numpy" and operand.shape == ())


def _is_number(value: Value) -> bool:
    return value.is_python_number or value.dtype == "bool" or type(value.default_constant) is int


def _is_data(value: Value) -> bool:
    return value.is_array or value.role is Role.VARIABLE


def _has_axes(value: Value) -> bool:
    return bool(value.shape) or type(value) is Container


def numpy_dtype(op: Op, operands: Sequence[Value]) -> str | None:
    # A Python number adapts to the array beside it, unless the function first makes an array of each argument.
    found = [content_dtype(operand) for operand in operands]
    if found[0] == PIXELS and op is Op.DIVIDE and operands[-1].constant in _PIXEL_RANGES:
        return "float64"
    if operations.EFFECTS.get(op) is Effect.CONCATENATE and set(found) == {PIXELS}:
        return PIXELS
    converts = op in (Op.OUTER, Op.DOT) or operations.EFFECTS.get(op) is Effect.CONCATENATE
    arrays = {
        "float64" if dtype == "float" else dtype
        for dtype, operand in zip(found, operands, strict=True)
        if converts or operand.library != "python"
    }
    if not _NUMERIC.issuperset(found):
        is_wide = any(dtype == "float64" and _has_axes(o) for dtype, o in zip(found, operands, strict=True))
        return COMPLEX if COMPLEX in found else "float64" if is_wide else None
    narrow = next((dtype for dtype in _FLOATS if dtype in arrays), None)
    if narrow is not None:
        return "float64" if "int" in arrays else narrow
    if _gives_floats(op, found):
        return "float64"
    return "int" if "int" in arrays else "uint8" if "uint8" in arrays else "int" if "int" in found else None


def _framework_dtype(run: Run, result: Value, operands: Sequence[Value], strict: bool, call: Call | None) -> str | None:
    library = result.library
    # TensorFlow converts NumPy operands to the dtype of the tensor beside them.
    arrays = [o for o in operands if _is_data(o) and (library != "tf" or o.library == "tf") and _counts(o, library)]
    wide = next((o for o in arrays if o.dtype == "float64"), None)
    narrow = next((o for o in arrays if o.dtype == "float32"), None)
    raises = library == "tf" or (strict and (library == "torch" or result.op.startswith("conv")))
    if call is not None and call.name.startswith("keras.ops."):  # it promotes, by rules that depend on the backend
        return "float32" if narrow is not None and wide is None else None
    if wide is None:
        if narrow is not None and raises and (clash := clashes.on_one_arm(run, result.node, arrays, narrow)):
            clash.call, clash.operands = call, tuple(operands)
        return _narrow_dtype(run, result, operands, arrays, narrow)
    if narrow is None:
        if wide.shape == () and any(array.dtype not in ("float64", *_PLAIN) for array in arrays):
            return None  # a scalar adapts to the tensor beside it
        if wide.library != library and not _has_axes(wide):
            return None  # it may be a NumPy scalar
        return "float64" if _has_axes(wide) or len(arrays) == len(operands) or _only_numbers(operands, wide) else None

    if not raises and library == "torch" and not _has_axes(wide):
        if wide.shape == () and narrow.shape == ():
            return "float64"
        return "float32" if wide.shape == () and _has_axes(narrow) else None
    if raises or library == "torch":
        clash = clashes.note(run, result.node, wide, narrow, None if raises else result)
        clash.call, clash.operands = call, tuple(operands)
    return None if raises else "float64"


def _narrow_dtype(
    run: Run, result: Value, operands: Sequence[Value], arrays: list[Value], narrow: Value | None
) -> str | None:
    """When no array is known to be float64."""
    library = result.library
    if library == "torch" and any(array.library != library for array in arrays):
        return None  # NumPy's own rules may apply
    found = {"float" if o.dtype == "float64" and not _counts(o, library) else o.dtype for o in operands}
    if narrow is not None:
        # An unknown operand may be float64, but then it is also where any finding would have to start.
        return "float32" if found <= {"float32", *_PLAIN} or library == "tf" or narrow.shape != () else None
    if not found <= _PLAIN or not arrays:
        return None
    if library == "tf" and result.op is Op.DIVIDE and arrays[0].dtype == "int":
        return "float64"
    if _gives_floats(result.op, found):
        return dtypes.default_dtype(run) if library == "torch" else None
    return "int" if found == {"int"} else None


def _only_numbers(operands: Sequence[Value], besides: Value) -> bool:
    return all(operand is besides or operand.is_python_number for operand in operands)


def broadcast(operands: Sequence[Value]) -> Shape | None:
    found = [shapes.of_contents(operand) for operand in operands]
    shaped = [shape for shape in found if shape]
    if None in found or any(shape[0] is ... for shape in shaped):
        return shaped[0] if None not in found and len(set(shaped)) == 1 else SOME_AXES if shaped else None
    sizes = []
    for column in zip_longest(*(reversed(shape) for shape in shaped), fillvalue=1):
        larger = [size for size in column if size != 1]
        sizes.append(next((size for size in larger if size is not None), None) if larger else 1)
    return tuple(reversed(sizes))


def _product_shape(operands: Sequence[Value]) -> Shape | None:
    left, right = operands[0].shape, operands[-1].shape
    if len(operands) == 2 and right and right[0] is not ... and left != ():
        if len(right) == 2 and left is not None and len(left) == 1:
            return right[1:]
        if len(right) == 2:
            return (*left[:-1], right[1]) if left and len(left) > 1 else (..., right[1])
        if len(right) == 1 and left and left[0] is not ...:
            return left[:-1]
    return SOME_AXES if any(shape and len(shape) - (shape[0] is ...) > 1 for shape in (left, right)) else None
