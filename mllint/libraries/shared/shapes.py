"""The shapes that factories, reshapes and reductions give."""

from __future__ import annotations

from math import prod
from typing import TypeGuard

import libcst as cst

from mllint.domain import axes
from mllint.domain.events import Call
from mllint.domain.ops import Op
from mllint.domain.values import NOT_CONSTANT, SOME_AXES, Container, Shape, Value
from mllint.interpreter.items import without_first_axis


def size_of(value: Value) -> int | None:
    return value.constant if type(value.constant) is int and value.constant >= 0 else None


def from_sizes(sizes: list[Value], *, variadic: bool) -> Shape | None:
    """`(n, 1)`, or `n, 1` where the library takes sizes one by one."""
    if not sizes:
        return None
    first = sizes[0]
    if type(first) is Container:
        return SOME_AXES if first.items is None else tuple(size_of(size) for size in first.items)
    if variadic and len(sizes) > 1:
        return tuple(size_of(size) for size in sizes)
    if (array := axes.measured_by(first)) is not None:
        return SOME_AXES if array.shape is None else array.shape
    return (size_of(first),) if first.dtype == "int" else SOME_AXES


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


def is_whole(shape: Shape | None) -> TypeGuard[Shape]:
    """Whether the number of axes is known."""
    return shape is not None and shape[:1] != (...,)


def _axis(call: Call, args: list[Value]) -> Value | None:
    return args[0] if args else call.argument(None, "dim", "axis", "start_dim")


def _positions(numbers: list[Value], rank: int) -> list[int] | None:
    """The axes that are named one by one, or in a tuple."""
    given = numbers[0].items if numbers and type(numbers[0]) is Container else numbers
    if given is None or not all(type(number.constant) is int and -rank <= number.constant < rank for number in given):
        return None
    return [number.constant % rank for number in given]


def reshaped(call: Call, op: Op, library: str | None, shape: Shape | None, args: list[Value]) -> Shape | None:
    axis = _axis(call, args)
    if op in (Op.RESHAPE, Op.VIEW):
        sizes = args or [value for name, value in call.kwargs.items() if "shape" in name]
        given = None if call.has_unknown_arguments else from_sizes(sizes, variadic=bool(call.method))
        return SOME_AXES if given is None else _with_rest(given, shape)
    if op in (Op.VIEW_AS, Op.RESHAPE_AS, Op.EXPAND_AS) and args:
        return args[0].shape
    if op in (Op.RAVEL, Op.FLATTEN):
        return _flattened(call, shape, args) if op is Op.FLATTEN and library in (None, "torch") else (_count(shape),)
    if op is Op.UNSQUEEZE and axis is not None and type(axis.constant) is int:
        if is_whole(shape):
            position = axis.constant if axis.constant >= 0 else len(shape) + 1 + axis.constant
            return (*shape[:position], 1, *shape[position:])
        return (*(shape or (...,)), 1) if axis.constant == -1 else (..., None, None) if shape else SOME_AXES
    if op is Op.SQUEEZE:
        return _squeezed(shape, axis)
    if op in (Op.T, Op.TRANSPOSE, Op.PERMUTE, Op.SWAPAXES):
        return _transposed(call, op, library, shape, args)
    if op is Op.GATHER and len(args) == 2:
        return args[1].shape or SOME_AXES
    if op is Op.TAKE or (op is Op.GATHER and not (is_whole(shape) and len(shape) > 1)):
        return None
    return SOME_AXES


def _count(shape: Shape | None) -> int | None:
    return prod(shape) if is_whole(shape) and None not in shape else None


def _with_rest(given: Shape, shape: Shape | None) -> Shape:
    """Work out the one size that is left open."""
    total, known = _count(shape), prod(size for size in given if type(size) is int)
    if total is None or not known or not is_whole(given) or given.count(None) != 1:
        return given
    return tuple(total // known if size is None else size for size in given)


def _flattened(call: Call, shape: Shape | None, args: list[Value]) -> Shape | None:
    start, end = _axis(call, args), args[1] if len(args) > 1 else call.kwargs.get("end_dim")
    if start is None and end is None:
        return (_count(shape),)
    if not is_whole(shape) or not shape:
        return (None, None) if start is not None and start.constant == 1 and end is None else SOME_AXES
    first = _positions([start], len(shape)) if start else [0]
    last = _positions([end], len(shape)) if end else [len(shape) - 1]
    if not first or not last:
        return SOME_AXES
    return (*shape[: first[0]], _count(shape[first[0] : last[0] + 1]), *shape[last[0] + 1 :])


def _squeezed(shape: Shape | None, axis: Value | None) -> Shape | None:
    """An unknown size is taken to be more than 1, unless the code names its axis."""
    if not is_whole(shape) or not shape:
        return shape if shape == () else SOME_AXES if shape and len(shape) > 2 and axis is not None else None
    positions = list(range(len(shape))) if axis is None else _positions([axis], len(shape))
    if positions is None or (axis is not None and any(shape[position] is None for position in positions)):
        return SOME_AXES if len(shape) > 1 else None
    return tuple(size for position, size in enumerate(shape) if size != 1 or position not in positions)


def _transposed(call: Call, op: Op, library: str | None, shape: Shape | None, args: list[Value]) -> Shape | None:
    numbers = args or list(call.kwargs.values())
    if not is_whole(shape) or not shape or call.has_unknown_arguments:
        return shape if shape == () else SOME_AXES if shape or numbers else None
    order = _positions(numbers, len(shape))
    if not numbers:
        return shape[::-1]
    if order is not None and len(order) == 2 and (op is Op.SWAPAXES or (op is Op.TRANSPOSE and library == "torch")):
        swap = {order[0]: order[1], order[1]: order[0]}
        order = [swap.get(position, position) for position in range(len(shape))]
    is_known = order is not None and len(order) == len(shape) and (library is not None or op is not Op.TRANSPOSE)
    return tuple(shape[position] for position in order) if order and is_known else (None,) * len(shape)


def _keeps_axes(call: Call, op: Op, library: str | None, args: list[Value]) -> object:
    """`keepdim`, by keyword or in the place that it has in this library. `args` starts with the axis."""
    if (given := call.argument(None, "keepdim", "keepdims")) is not None:
        return given.constant
    if call.has_unknown_arguments or (len(args) > 1 and library is None and op in (Op.STD, Op.VAR)):
        return NOT_CONSTANT
    if library in ("numpy", "jax") and op is not Op.NORM:
        return False if len(args) < 3 else NOT_CONSTANT  # a dtype and `out` come first
    place = 2 if library == "torch" and op in (Op.STD, Op.VAR) else 1
    return args[place].constant if len(args) > place else False


def reduced(call: Call, op: Op, library: str | None, shape: Shape | None, args: list[Value]) -> Shape | None:
    if op in (Op.DIST, Op.L2_LOSS):
        return ()
    if op is Op.TRACE or call.name.endswith("matrix_norm"):
        return () if is_whole(shape) and len(shape) == 2 and not call.kwargs else None
    args = args[1:] if op is Op.NORM else args
    axis, keeps = _axis(call, args), _keeps_axes(call, op, library, args)
    if type(keeps) is not bool:
        return None
    is_all = axis is None or axis.constant is None or type(axis.constant) is bool  # `std(unbiased)`
    if is_all and library == "tf" and op in (Op.ARGMAX, Op.ARGMIN):
        return shape[1:] if is_whole(shape) else None
    if is_all and not keeps:
        return ()
    if not is_whole(shape) or not shape:
        if axis is not None and axis.constant == -1 and keeps:
            return (*(shape or SOME_AXES)[:-1], 1)
        is_one_of_several = shape and len(shape) > 2 and axis is not None and type(axis.constant) is int
        return SOME_AXES if is_one_of_several or (shape and keeps) else None
    positions = _positions([axis], len(shape)) if axis is not None and not is_all else list(range(len(shape)))
    if positions is None:
        return (None,) * len(shape) if keeps else None
    return tuple(
        1 if place in positions else size for place, size in enumerate(shape) if keeps or place not in positions
    )


def joined(call: Call, op: Op, shapes: list[Shape | None], is_complete: bool, axis: Value | None) -> Shape:
    """Of `stack` and `cat`. `is_complete` says that `shapes` has one entry for each piece."""
    first = next(filter(is_whole, shapes), None)
    if first is None or op not in (Op.STACK, Op.CAT) or call.has_unknown_arguments:
        return with_first_axis(shapes[0]) if op is Op.STACK and shapes and axis is None else SOME_AXES
    rank = len(first) + (op is Op.STACK)
    positions = _positions([axis], rank) if axis is not None else [0]
    if not positions or not rank:
        return SOME_AXES
    place = positions[0]
    if op is Op.STACK:
        return (*first[:place], len(shapes) if is_complete else None, *first[place:])
    sizes = [shape[place] if is_whole(shape) and len(shape) == rank else None for shape in shapes]
    total = sum(filter(None, sizes)) if is_complete and None not in sizes else None
    return (*first[:place], total, *first[place + 1 :])


def describe_item(item: Value, owner: Value, index: Value) -> None:
    if (owner.key == "shape" or owner.op is Op.SIZE) and index.op is not Op.SLICE:
        item.typed("python", "int")
        _note_rank(axes.measured_by(owner), item.node)
    elif owner.is_array:
        is_tuple_to_tensorflow = owner.library == "tf" and type(index) is Container and index.kind == "list"
        item.like(owner).shape = None if is_tuple_to_tensorflow else _indexed_shape(owner.shape, index)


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
