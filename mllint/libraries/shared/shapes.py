"""The shapes that factories, reshapes and reductions give."""

from __future__ import annotations

import libcst as cst

from mllint.domain import axes
from mllint.domain.events import Call
from mllint.domain.ops import Op
from mllint.domain.values import SOME_AXES, Container, Shape, Value
from mllint.interpreter.items import without_first_axis


def _size(value: Value) -> int | None:
    return value.constant if type(value.constant) is int and value.constant >= 0 else None


def from_sizes(sizes: list[Value], *, variadic: bool) -> Shape | None:
    """`(n, 1)`, or `n, 1` where the library takes sizes one by one."""
    if not sizes:
        return None
    first = sizes[0]
    if type(first) is Container:
        return SOME_AXES if first.items is None else tuple(_size(size) for size in first.items)
    if variadic and len(sizes) > 1:
        return tuple(_size(size) for size in sizes)
    if first.key == "shape":
        return first.inputs[0].shape or SOME_AXES
    return (_size(first),) if first.dtype == "int" else SOME_AXES


def of_contents(value: Value, depth: int = 0) -> Shape | None:
    """The shape of an array made from `value`."""
    if type(value) is not Container:
        return () if value.library == "python" else value.shape
    contents = value.contents()
    inner = of_contents(contents[0], depth + 1) if contents and depth < 5 else None
    return with_first_axis(inner, None if value.items is None else len(value.items))


def with_first_axis(shape: Shape | None, size: int | None = None) -> Shape:
    if shape is None:
        return SOME_AXES
    return (..., None, *shape[1:]) if shape[:1] == (...,) else (size, *shape)


def _axis(call: Call, args: list[Value]) -> Value | None:
    return args[0] if args else call.argument(None, "dim", "axis")


def reshaped(call: Call, op: Op, shape: Shape | None, args: list[Value]) -> Shape | None:
    is_whole = shape is not None and shape[:1] != (...,)
    axis = _axis(call, args)
    if op in (Op.RESHAPE, Op.VIEW):
        sizes = args or [value for name, value in call.kwargs.items() if "shape" in name]
        return SOME_AXES if call.has_unknown_arguments else from_sizes(sizes, variadic=True) or SOME_AXES
    if op in (Op.VIEW_AS, Op.RESHAPE_AS, Op.EXPAND_AS) and args:
        return args[0].shape
    if op is Op.RAVEL or (op is Op.FLATTEN and axis is None):
        return (None,)
    if op is Op.UNSQUEEZE and axis is not None and type(axis.constant) is int:
        if shape is not None and is_whole:
            position = axis.constant if axis.constant >= 0 else len(shape) + 1 + axis.constant
            return (*shape[:position], 1, *shape[position:])
        return (*(shape or (...,)), 1) if axis.constant == -1 else (..., None, None)
    if op is Op.SQUEEZE:
        if shape is not None and is_whole and (axis is None or axis.constant in (-1, len(shape) - 1)):
            return tuple(size for size in shape if size != 1) if axis is None else _without_last_one(shape)
        return SOME_AXES if shape and len(shape) > 2 else None
    if op is Op.GATHER and len(args) == 2:
        return args[1].shape or SOME_AXES
    return None if op is Op.TAKE else SOME_AXES


def _without_last_one(shape: Shape) -> Shape | None:
    if not shape or shape[-1] is None:
        return SOME_AXES if len(shape) > 1 else None
    return shape[:-1] if shape[-1] == 1 else shape


def reduced(call: Call, op: Op, shape: Shape | None, args: list[Value]) -> Shape | None:
    axis = _axis(call, [] if op in (Op.NORM, Op.DIST) else args)
    keeps = call.argument(None, "keepdim", "keepdims")
    if keeps is not None and keeps.constant is not False:
        is_last = axis is not None and shape is not None and axis.constant in (-1, len(shape) - 1)
        return (*shape[:-1], 1) if shape and is_last and shape[0] is not ... else SOME_AXES
    if axis is None:
        return None if len(args) > 1 or call.has_unknown_arguments else ()
    if shape and shape[0] is not ... and type(axis.constant) is int and -len(shape) <= axis.constant < len(shape):
        position = axis.constant % len(shape)
        return (*shape[:position], *shape[position + 1 :])
    # An axis is named because there are others.
    return SOME_AXES if shape and type(axis.constant) is int else None


def describe_item(item: Value, owner: Value, index: Value) -> None:
    if (owner.key == "shape" or owner.op is Op.SIZE) and index.op is not Op.SLICE:
        item.typed("python", "int")
        _note_rank(axes.measured_by(owner), item.node)
    elif owner.is_array:
        item.like(owner).shape = _indexed_shape(owner.shape, index)


def _note_rank(array: Value | None, target: cst.CSTNode) -> None:
    """`batch, time, width = x.shape` shows that `x` has three axes."""
    if array is not None and isinstance(target, cst.Tuple | cst.List):
        is_whole = all(type(element) is cst.Element for element in target.elements)
        rank = len(target.elements) if is_whole else 0
        array.unpacked_rank = rank if array.unpacked_rank in (None, rank) else 0


def _indexed_shape(shape: Shape | None, index: Value) -> Shape | None:
    parts = index.items if type(index) is Container and index.kind == "tuple" and index.items else [index]
    keeps_an_axis = any(part.op is Op.SLICE or part.constant is None or _is_index_array(part) for part in parts)
    if parts[-1].constant is None and not (shape and shape[0] is not ...):
        return (..., None, 1) if len(parts) > 1 else SOME_AXES
    if shape is None or shape[:1] == (...,) or any(part.constant is ... for part in parts):
        if len(parts) == 1 and shape is not None:
            return (..., None, *shape[2:]) if keeps_an_axis else without_first_axis(shape)
        return SOME_AXES if keeps_an_axis else None
    result: list[int | None] = []
    remaining = list(shape)
    for part in parts:
        if part.constant is None:
            result.append(1)
        elif not remaining:
            return None
        elif part.op is Op.SLICE or (_is_index_array(part) and len(part.shape or (0,)) == 1):
            size = remaining.pop(0)
            result.append(size if part.op is Op.SLICE and all(b.constant is None for b in part.inputs) else None)
        elif part.dtype == "int" and not _is_index_array(part):
            remaining.pop(0)
        else:
            return SOME_AXES if len(shape) > len(parts) or keeps_an_axis else None
    return (*result, *remaining) if sum(map(_is_index_array, parts)) < 2 else SOME_AXES


def _is_index_array(index: Value) -> bool:
    return type(index) is Container or (index.is_array and bool(index.shape))
