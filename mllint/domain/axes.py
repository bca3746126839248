"""Which axis of an array is which. It is worked out from how the array was made, and only when a rule asks.

An axis keeps its identity through layers, permutes and reshapes, so that a size read from one array can be found in
another. Where nothing is known, an array has new axes of its own, which match no others.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from mllint.domain import operations
from mllint.domain.kinds import Role
from mllint.domain.operations import Effect
from mllint.domain.ops import Op
from mllint.domain.rows import Trait
from mllint.domain.values import Container, Instance, Value

_MOST_AXES = 7
_DEEPEST = 60
_HELD = (Op.COLLATE, Op.SPLIT, Op.CHUNK, Op.UNBIND)


class Meaning(Enum):
    BATCH = auto()
    TIME = auto()
    SPACE = auto()
    FEATURES = auto()


class Axis(NamedTuple):
    source: Value
    """The array that first had this axis, at `position`."""
    position: int
    size: int | None = None
    meaning: Meaning | None = None
    shown_by: Value | None = None
    """The batch or the layer's output that gives it its meaning."""

    def is_(self, other: Axis | None) -> bool:
        return other is not None and self.source is other.source and self.position == other.position

    def taken_as(self, meaning: Meaning, output: Value) -> Axis:
        return self if self.meaning else self._replace(meaning=meaning, shown_by=output)


class Layout(NamedTuple):
    axes: tuple[Axis, ...]
    """When the rank is unknown, only the first `least` of these are sure to exist."""
    least: int | None = None

    @property
    def rank(self) -> int | None:
        return len(self.axes) if self.least is None else None

    def position(self, number: object) -> int | None:
        """Where the axis stands that the code calls `number`."""
        if type(number) is not int or not -(self.rank or 0) <= number < len(self.axes):
            return None
        return number % len(self.axes)

    def at(self, number: object) -> Axis | None:
        position = self.position(number)
        return None if position is None else self.axes[position]

    def find(self, axis: Axis | None) -> int | None:
        """Where `axis` stands, if it does so exactly once."""
        found = [position for position, own in enumerate(self.axes) if own.is_(axis)]
        return found[0] if len(found) == 1 else None

    def holding(self, meaning: Meaning) -> list[int]:
        return [position for position, axis in enumerate(self.axes) if axis.meaning is meaning]

    def spliced(self, start: int, end: int, *new: Axis) -> Layout:
        least = self.least if self.least is None else max(self.least, end) + len(new) - (end - start)
        return Layout((*self.axes[:start], *new, *self.axes[end:]), least)


def of(value: Value, depth: int = 0) -> Layout:
    if value.layout is None:
        is_followed = depth < _DEEPEST and type(value) is Value and not value.is_filled
        layout = (_derive(value, depth + 1) if is_followed else None) or _own(value)
        if layout.rank is None and value.unpacked_rank and value.unpacked_rank <= len(layout.axes):
            layout = Layout(layout.axes[: value.unpacked_rank])
        value.layout = layout
    return value.layout


def measured_by(sizes: Value) -> Value | None:
    """`x`, for `x.shape`, `x.size()` and `tf.shape(x)`."""
    if sizes.op is Op.ATTRIBUTE and sizes.key == "shape":
        return sizes.inputs[0]
    call = sizes.call
    if sizes.op is Op.SIZE and call is not None and len(sizes.inputs) == 1:
        return sizes.inputs[0] if call.method == "size" or call.name.endswith(".shape") else None
    return None


def axis_of(size: Value, depth: int = 0) -> Axis | None:
    """The axis whose length `size` is."""
    array, number = None, None
    if size.op is Op.SIZE and size.call is not None:
        if size.call.method == "size" and len(size.inputs) == 2:
            array, number = size.inputs[0], size.inputs[1].constant
        elif size.call.name == "builtins.len" and size.inputs and size.inputs[0].is_array:
            array, number = size.inputs[0], 0
    elif size.op is Op.ITEM and type(number := size.inputs[1].constant) is int:
        sizes = size.inputs[0]
        if sizes.op is Op.ITEM and sizes.inputs[1].op is Op.SLICE:
            start, _, step = (bound.constant for bound in sizes.inputs[1].inputs)
            if step is not None or number < 0 or not (start is None or type(start) is int):
                return None
            sizes, number = sizes.inputs[0], number + (start or 0)
        array = measured_by(sizes)
    return None if array is None else of(array, depth).at(number)


def operands(value: Value) -> list[Value]:
    """The array of an operation, and then its positional arguments."""
    call = value.call
    if call is None:
        return list(value.inputs)
    return [*([call.receiver] if call.receiver else []), *call.args] or list(call.values[:1])


def sizes_given(value: Value) -> list[Value] | None:
    """What follows the array in a call such as `view` or `permute`, given one by one or together."""
    if value.call is None or value.call.has_unknown_arguments:
        return None
    given = operands(value)[1:] or [v for k, v in value.call.kwargs.items() if k in ("shape", "dims", "axes", "perm")]
    return given[0].items if given and type(given[0]) is Container else given or None


def named_axis(value: Value, default: object = None) -> object:
    """The `dim` of an operation or of the layer that did it: a constant, NOT_CONSTANT, or `default`."""
    call = value.call
    if call is None:
        return default
    if (layer := layer_of(value)) is not None and layer.call is not None:
        given = layer.call.argument(0, "dim", "axis")
    else:
        given = call.argument(0 if call.receiver else 1, "dim", "axis", "start_dim")
    return default if given is None else given.constant


def layer_of(value: Value) -> Instance | None:
    """The library's layer whose output this is."""
    layer = value.call and value.call.callee
    return layer if type(layer) is Instance and layer.cls is None and layer.role is Role.MODEL else None


def takes_batch_first(layer: Value) -> bool | None:
    """For a layer that runs along a sequence. None when the code does not spell it out."""
    call = layer.call
    if call is None:
        return None
    if layer.has(Trait.STACKS_ITS_ARGUMENT):
        inner = call.argument(0, "encoder_layer", "decoder_layer")
        return takes_batch_first(inner) if inner is not None and inner.has(Trait.SEQUENCE_FIRST) else None
    if "batch_first" not in call.kwargs and len(call.args) > 4:
        return None
    given = call.constant(None, "batch_first", False)
    return given if type(given) is bool else None


def passed_through(value: Value) -> Value | None:
    """The array that `value` is made from element by element, with numbers as the only other operands."""
    if (layer := layer_of(value)) is not None:
        is_elementwise = value.op not in (Op.FORWARD, Op.LINEAR, Op.RESHAPE) and not layer.has(Trait.EMBEDDING)
        return value.call.values[0] if is_elementwise and value.call and value.call.values else None
    effect, parts = operations.EFFECTS.get(value.op), operands(value)
    if effect is Effect.COMBINE:
        arrays = [part for part in parts if not is_number(part)]
        return arrays[0] if len(arrays) == 1 and value.op is not Op.OUTER else None
    is_same = effect in (Effect.KEEP, Effect.FLOAT, Effect.CAST) or value.op in _SAME_AXES
    return parts[0] if is_same and parts else None


def before_elementwise(value: Value) -> Value:
    for _ in range(_DEEPEST):
        if (source := passed_through(value)) is None:
            break
        value = source
    return value


_SAME_AXES = (Op.DATA, Op.FROM_NUMPY, Op.AS_TENSOR, Op.TENSOR, Op.NUMPY, Op.ASARRAY, Op.LAYER_NORM, Op.BATCH_NORM)


def is_number(value: Value, depth: int = 0) -> bool:
    if value.library == "python" or value.shape == () or value.op is Op.SIZE:
        return True
    is_arithmetic = value.op is Op.MODULO or operations.EFFECTS.get(value.op) is Effect.COMBINE
    return is_arithmetic and depth < 4 and all(is_number(part, depth + 1) for part in value.inputs)


def _own(value: Value) -> Layout:
    shape = value.shape
    if shape is not None and ... not in shape and not value.is_filled:
        return Layout(tuple(Axis(value, position, size) for position, size in enumerate(shape)))
    return _open(value)


def _open(value: Value, *first: Axis) -> Layout:
    return Layout((*first, *(Axis(value, position) for position in range(len(first), _MOST_AXES))), len(first))


def _derive(value: Value, depth: int) -> Layout | None:
    if value.op is Op.JOIN:
        return _common(value, [of(option, depth) for option in value.inputs])
    if value.op is Op.COLLATE:
        return _batch(value, value, of(value.inputs[0], depth))
    if value.op in (Op.ELEMENT, Op.NEXT) and value.inputs:
        # One turn of a loop over what a container or a loader holds, and not a row of an array.
        return of(value.inputs[0], depth) if value.inputs[0].op in _HELD else None
    if (source := passed_through(value)) is not None:
        return of(source, depth) if type(source) is Value else None
    if (layer := layer_of(value)) is not None:
        return _after_layer(value, layer, depth)
    rule = _BY_OPERATION.get(value.op) or _BY_EFFECT.get(operations.EFFECTS.get(value.op))
    parts = operands(value)
    return rule(value, parts, depth) if rule and parts else None


def _common(value: Value, layouts: Sequence[Layout]) -> Layout | None:
    first = layouts[0]
    if any(layout.rank != first.rank for layout in layouts):
        return None
    columns = enumerate(zip(*(layout.axes for layout in layouts), strict=False))
    axes = tuple(c[0] if all(axis.is_(c[0]) for axis in c) else Axis(value, position) for position, c in columns)
    return Layout(axes, None if first.least is None else min(layout.least or 0 for layout in layouts))


def _batch(value: Value, collated: Value, sample: Layout | None) -> Layout:
    batch = Axis(collated, 0, None, Meaning.BATCH, collated)
    if sample is None or sample.rank is None:
        return _open(value, batch)
    return Layout((batch, *(Axis(value, p + 1, axis.size) for p, axis in enumerate(sample.axes))))


def _after_layer(value: Value, layer: Instance, depth: int) -> Layout | None:
    call, kind = value.call, layer.row and layer.row.kind
    if call is None or not call.values or kind is None or layer.library != "torch":
        return None
    given = of(call.values[0], depth)
    features = Axis(value, _MOST_AXES, None, Meaning.FEATURES, value)
    if kind.spatial_axes:
        if given.rank not in (None, kind.spatial_axes + 2):
            return None
        space = (Axis(value, 2 + n, None, Meaning.SPACE, value) for n in range(kind.spatial_axes))
        if not kind.has_weights:  # pooling says nothing of what the axes mean, and may leave one position
            return Layout((*given.axes[:2], *(Axis(value, axis.position) for axis in space))) if given.rank else None
        return Layout((given.axes[0].taken_as(Meaning.BATCH, value), features, *space))
    if layer.has(Trait.SEQUENCE_FIRST):
        return None if layer.has(Trait.RETURNS_PAIR) else _after_sequence_layer(value, layer, depth)
    if layer.name.endswith(".Embedding"):
        return (
            Layout((*given.axes, features)) if given.rank is not None else _open(value, given.axes[0])._replace(least=2)
        )
    if value.op is Op.LINEAR and kind.inputs == 1:
        if given.rank is not None:
            return Layout((*given.axes[:-1], features))
        return _open(value, *given.axes[: max(1, (given.least or 0) - 1)])._replace(least=given.least)
    if layer.name.endswith(".Flatten") and layer.call is not None and not layer.call.values:
        return Layout((given.axes[0], Axis(value, 1))) if given.axes else None
    return None


def _after_sequence_layer(output: Value, layer: Value, depth: int) -> Layout | None:
    call, batch_first = output.call, takes_batch_first(layer)
    if call is None or not call.args or batch_first is None or layer.name.endswith(".Transformer"):
        return None
    given = of(call.args[0], depth)
    if given.rank not in (None, 3) or call.args[0].op is Op.CALL:  # as a packed sequence is
        return None
    first, second = given.axes[:2]
    if not given.holding(Meaning.BATCH):
        meanings = (Meaning.BATCH, Meaning.TIME) if batch_first else (Meaning.TIME, Meaning.BATCH)
        first, second = first.taken_as(meanings[0], output), second.taken_as(meanings[1], output)
    return Layout((first, second, Axis(output, 2, None, Meaning.FEATURES, output)))


def _item(value: Value, parts: list[Value], depth: int) -> Layout | None:
    owner, index = value.inputs[:2]
    if (layer := layer_of(owner)) is not None and layer.has(Trait.RETURNS_PAIR):
        return _after_sequence_layer(owner, layer, depth) if index.constant == 0 else None
    collated = owner.inputs[0] if owner.op in (Op.ELEMENT, Op.NEXT) else owner
    if collated.op is Op.COLLATE and not collated.is_array:  # a sample of unknown form: this may be one of its fields
        is_field = type(index.constant) is str or value.node is index.node
        return _batch(value, collated, None) if is_field else None
    layout, position = of(owner, depth), 0
    if layout.rank is None and not layout.least and not owner.is_array:
        return None
    indices = index.items if type(index) is Container and index.kind == "tuple" and index.items else [index]
    for number, part in enumerate(indices):
        if part.constant is None:
            layout, position = layout.spliced(position, position, Axis(value, number, 1)), position + 1
        elif part.constant is ... and layout.rank is not None:
            position = layout.rank - sum(later.constant is not None for later in indices[number + 1 :])
        elif not 0 <= position < len(layout.axes):
            return None
        elif part.op is Op.SLICE:
            axis, is_whole = layout.axes[position], all(bound.constant is None for bound in part.inputs)
            kept = axis if is_whole else axis._replace(source=value, position=number, size=None)
            layout, position = layout.spliced(position, position + 1, kept), position + 1
        elif part.is_python_number:
            layout = layout.spliced(position, position + 1)
        else:
            return None
    return layout


def _reshape(value: Value, parts: list[Value], depth: int) -> Layout | None:
    sizes = sizes_given(value)
    if sizes is None:
        return None
    if len(sizes) == 1 and sizes[0].dtype != "int":
        return of(like, depth) if (like := measured_by(sizes[0])) is not None else None
    source = of(parts[0], depth)
    axes = []
    for position, size in enumerate(sizes):
        axis = axis_of(size, depth)
        if (found := source.find(axis)) is not None:
            axis = source.axes[found]
        literal = size.constant if type(size.constant) is int and size.constant >= 0 else None
        axes.append(axis or Axis(value, position, literal))
    if (
        len(sizes) == 2
        and sizes[0].constant == -1
        and source.holding(Meaning.SPACE)
        and source.holding(Meaning.BATCH) == [0]
    ):
        axes[0] = source.axes[0]  # `maps.view(-1, n)` before a linear layer
    return Layout(tuple(axes))


def _permute(value: Value, parts: list[Value], depth: int) -> Layout | None:
    layout, numbers = of(parts[0], depth), [given.constant for given in sizes_given(value) or ()]
    if value.op is Op.T or (value.call is None and layout.rank == 2):
        return Layout(layout.axes[1::-1]) if layout.rank in (None, 2) else None
    if value.op is Op.TRANSPOSE and len(numbers) == 2 and value.library in (None, "torch"):
        return _swap(value, parts, depth)
    if not numbers or layout.rank not in (None, len(numbers)):
        return None
    axes = [Layout(layout.axes[: len(numbers)]).at(number) for number in numbers]
    return Layout(tuple(filter(None, axes))) if all(axes) else None


def _swap(value: Value, parts: list[Value], depth: int) -> Layout | None:
    layout = of(parts[0], depth)
    positions = [layout.position(part.constant) for part in parts[1:]]
    if len(positions) != 2 or positions[0] is None or positions[1] is None:
        return None
    first, second = positions[0], positions[1]
    return layout.spliced(first, first + 1, layout.axes[second]).spliced(second, second + 1, layout.axes[first])


def _unsqueeze(value: Value, parts: list[Value], depth: int) -> Layout | None:
    layout, number = of(parts[0], depth), named_axis(value)
    position = Layout((*layout.axes, Axis(value, 0)), layout.least).position(number)
    return None if position is None else layout.spliced(position, position, Axis(value, 0, 1))


def _squeeze(value: Value, parts: list[Value], depth: int) -> Layout | None:
    layout = of(parts[0], depth)
    position = layout.position(named_axis(value))
    return (
        None
        if position is None or layout.axes[position].size not in (None, 1)
        else layout.spliced(position, position + 1)
    )


def _flatten(value: Value, parts: list[Value], depth: int) -> Layout | None:
    layout = of(parts[0], depth)
    last = value.call and value.call.argument(1 if value.call.receiver else 2, "end_dim")
    start = layout.position(named_axis(value, 0))
    end = len(layout.axes) - 1 if last is None else layout.position(last.constant)
    if start is None or end is None or end < start:
        return None
    merged = layout.axes[start : end + 1]
    is_space = all(axis.meaning is Meaning.SPACE for axis in merged)
    axis = merged[0] if start == end else Axis(value, start, None, Meaning.SPACE if is_space else None, value)
    return Layout((*layout.axes[:start], axis)) if last is None else layout.spliced(start, end + 1, axis)


def _reduce(value: Value, parts: list[Value], depth: int) -> Layout | None:
    layout = of(parts[0], depth)
    position = layout.position(named_axis(value)) if value.op not in (Op.NORM, Op.DIST) and len(parts) < 3 else None
    if position is None or value.call is None:
        return None
    keeps = value.call.argument(None, "keepdim", "keepdims")
    if keeps is not None and type(keeps.constant) is not bool:
        return None
    return layout.spliced(position, position + 1, *([Axis(value, position, 1)] if keeps and keeps.constant else []))


def _combine(value: Value, parts: list[Value], depth: int) -> Layout | None:
    """Broadcasting aligns the last axes, so the operand with the most axes decides."""
    layouts = [(of(part, depth), part) for part in parts if not is_number(part)]
    if not layouts or value.op is Op.OUTER:
        return None
    best, chosen = max(layouts, key=lambda p: (bool(p[0].holding(Meaning.BATCH)), p[0].rank or 0, p[0].least or 0))
    for layout, part in layouts:
        if part is chosen:
            continue
        if layout.rank is not None and best.rank is not None:
            sizes = zip(reversed(best.axes), reversed(layout.axes), strict=False)
            if layout.rank > best.rank or any(mine.size == 1 and other.size != 1 for mine, other in sizes):
                return None
        elif not best.holding(Meaning.BATCH) and layout.axes[:1] != best.axes[:1] and not _is_setting(part):
            return None
    return None if _is_setting(chosen) else best


def _is_setting(value: Value) -> bool:
    """A weight, a table or a number that a model holds."""
    while value.op is Op.ITEM:
        value = value.inputs[0]
    return value.role is Role.PARAMETER or (value.op is Op.ATTRIBUTE and value.inputs[0].role is Role.MODEL)


def _product(value: Value, parts: list[Value], depth: int) -> Layout | None:
    left = of(parts[0], depth)
    if len(parts) < 2 or left.rank is None or left.rank < 2:
        return None
    right = of(parts[1], depth)
    if value.op is Op.SCALED_DOT_PRODUCT_ATTENTION or (right.rank is None and left.rank > 2):
        return Layout((*left.axes[:-1], Axis(value, 0)))
    return Layout((*left.axes[:-1], right.axes[-1])) if right.rank and 2 <= right.rank <= left.rank else None


def _resized_along_one_axis(value: Value, parts: list[Value], depth: int) -> Layout | None:
    """`cat`, `split` and `chunk`."""
    call, source = value.call, parts[0]
    if call is None or value.library not in (None, "torch"):
        return None
    if type(source) is Container:
        pieces = [of(piece, depth) for piece in source.contents()]
        layout = max(pieces, key=lambda piece: (bool(piece.holding(Meaning.BATCH)), piece.rank or 0), default=None)
        number = named_axis(value, 0)
    else:
        layout, number = of(source, depth), call.constant(1 if call.receiver else 2, "dim", 0)
    position = None if layout is None else layout.position(number)
    return None if layout is None or position is None else layout.spliced(position, position + 1, Axis(value, position))


def _unbind(value: Value, parts: list[Value], depth: int) -> Layout | None:
    layout = of(parts[0], depth)
    position = layout.position(named_axis(value, 0))
    return None if position is None else layout.spliced(position, position + 1)


def _pooled(value: Value, parts: list[Value], depth: int) -> Layout | None:
    layout = of(parts[0], depth)
    if layout.holding(Meaning.BATCH) != [0] or layout.rank not in (3, 4):
        return None
    return Layout((*layout.axes[:2], *(Axis(value, position) for position in range(2, len(layout.axes)))))


def _padded(value: Value, parts: list[Value], depth: int) -> Layout | None:
    batch_first = value.call and value.call.constant(1, "batch_first", False)
    if type(batch_first) is not bool:
        return None
    batch, time = Axis(value, 0, None, Meaning.BATCH, value), Axis(value, 1, None, Meaning.TIME, value)
    return _open(value, batch, time) if batch_first else _open(value, time, batch)


_Rule = Callable[[Value, list[Value], int], Layout | None]
_BY_OPERATION: dict[Op, _Rule] = {
    Op.ITEM: _item,
    Op.SWAPAXES: _swap,
    Op.UNSQUEEZE: _unsqueeze,
    Op.SQUEEZE: _squeeze,
    Op.FLATTEN: _flatten,
    Op.UNBIND: _unbind,
    Op.PAD_SEQUENCE: _padded,
    **dict.fromkeys((Op.RESHAPE, Op.VIEW), _reshape),
    **dict.fromkeys((Op.PERMUTE, Op.TRANSPOSE, Op.T), _permute),
    **dict.fromkeys((Op.MATMUL, Op.MM, Op.BMM, Op.SCALED_DOT_PRODUCT_ATTENTION), _product),
    **dict.fromkeys((Op.CAT, Op.SPLIT, Op.CHUNK), _resized_along_one_axis),
    **dict.fromkeys((Op.MAX_POOL1D, Op.MAX_POOL2D, Op.AVG_POOL1D, Op.AVG_POOL2D, Op.ADAPTIVE_AVG_POOL2D), _pooled),
}
_BY_EFFECT: dict[Effect | None, _Rule] = {Effect.COMBINE: _combine, Effect.REDUCE: _reduce}
