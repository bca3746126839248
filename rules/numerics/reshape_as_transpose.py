from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import libcst as cst

from mllint.api import Finding, Module, Op, Patch, Premise, Severity, Value, codemods, rule, syntax
from mllint.domain import axes, operations
from mllint.domain.axes import Axis, Layout
from mllint.queries import excuses


class Move(NamedTuple):
    """A reshape that gives an axis of its array another place."""

    array: Value
    before: Layout
    after: Layout
    size: Value
    """The length of that axis, as the reshape is given it."""


@rule("MLL707", "reshape-as-transpose", Severity.ERROR, preview=True, unless=(excuses.in_test,))
def check(module: Module) -> Iterator[Finding]:
    """A reshape is used to put axes in another order.

    `view` and `reshape` keep the order of the elements and only cut them up anew. The sizes come out as wanted and
    nothing raises, but the numbers are scrambled: when `(4, 6, 8)` is viewed as `(4, 8, 6)`, 4% of them are where a
    transpose puts them. With attention heads, positions leak into each other in spite of a causal mask.

    Axes are known from unpacking `shape`, from `shape[i]` and from `size(i)`.

    Bad:
    ```python
    import torch

    def channels_first(states):
        batch, time, channels = states.shape
        return states.reshape(batch, channels, time)
    ```

    Good:
    ```python
    import torch

    def channels_first(states):
        return states.permute(0, 2, 1)
    ```

    Not reported: splitting or merging neighbouring axes; axes of size 1, or of equal literal sizes; an unknown call or
    `rearrange` since the sizes were read; a reshape that is undone after only elementwise work; fresh noise or zeros;
    one name for two axes; tests.

    Fix: unsafe; a pure reordering of a torch tensor or a NumPy array becomes `permute` or `transpose`.
    """
    reshapes = module.operations(Op.RESHAPE, Op.VIEW)
    moves = {value: move for value in reshapes if (move := _move(value))}
    undone = set()
    for value in reshapes:
        earlier = axes.before_elementwise(axes.operands(value)[0]) if axes.operands(value) else None
        if earlier in moves and _has_same_axes(moves[earlier].before, axes.of(value)):
            undone |= {value, earlier}
    for value, move in moves.items():
        node = value.call and value.call.written and (_receiver_node(value) or value.call.node_of(move.array))
        name = f"`{syntax.label(node)}`" if node else "the array"
        yield Finding(
            value,
            f"this reshape gives an axis of {name} another place without moving its elements, which scrambles them",
            "move axes with `permute` or `transpose`, and reshape only to split or merge neighbours",
            because=[
                Premise("the length of that axis is read here", True, at=move.size),
                Premise("the order of the elements matters", not _is_fresh(move)),
                Premise("no later reshape puts them back", value not in undone),
            ],
            harm=(value, "it stands elsewhere among these sizes"),
            fix=partial(_fix, value, move),
        )


def _receiver_node(value: Value) -> cst.BaseExpression | None:
    """`x` in `x.reshape(...)`, but not `jnp` in `jnp.reshape(x, ...)`."""
    return value.call.receiver_node if value.call and value.call.receiver is not None else None


def _move(value: Value) -> Move | None:
    sizes = axes.sizes_given(value)
    if not sizes or len(sizes) < 2 or axes.layer_of(value) or (value.call and "order" in value.call.kwargs):
        return None
    array = axes.operands(value)[0]
    before, after = axes.of(array), axes.of(value)
    # Sizes that are unpacked show the rank. Where ours differs, we have lost track of the axes.
    if after.rank != len(sizes) or (array.unpacked_rank and array.unpacked_rank != before.rank):
        return None
    open_sizes = [axis for axis, size in zip(after.axes, sizes, strict=True) if size.constant == -1]
    for place, axis in enumerate(after.axes):
        old = before.find(axis)
        if old is None or after.find(axis) is None or axis.size == 1 or axes.axis_of(sizes[place]) is None:
            continue
        sides = [(before.axes[:old], after.axes[:place])]
        if before.rank is not None:
            sides.append((before.axes[old + 1 :], after.axes[place + 1 :]))
        verdicts = [_differ(mine, theirs, open_sizes) for mine, theirs in sides]
        if True in verdicts and False not in verdicts and not _has_equal_sizes(before, after):
            return Move(array, before, after, sizes[place])
    return None


def _differ(old: tuple[Axis, ...], new: tuple[Axis, ...], open_sizes: list[Axis]) -> bool | None:
    """Whether the axes on one side of an axis hold another number of elements than they did."""
    lost = [axis for axis in old if axis.size != 1 and not any(map(axis.is_, new))]
    gained = [axis for axis in new if axis.size != 1 and not any(map(axis.is_, old))]
    if bool(lost) == bool(gained):
        return None if lost else False
    return None if all(axis in open_sizes for axis in gained) and not lost else True


def _has_equal_sizes(before: Layout, after: Layout) -> bool:
    """The reordered axes are equally long, so that the code may as well mean to keep them where they are."""
    moved = [(old.size, new.size) for old, new in zip(before.axes, after.axes, strict=False) if not old.is_(new)]
    return before.rank == after.rank and all(old is not None and old == new for old, new in moved)


def _has_same_axes(first: Layout, second: Layout) -> bool:
    return second.rank is not None and all(map(Axis.is_, second.axes, first.axes)) and first.rank in (None, second.rank)


def _is_fresh(move: Move) -> bool:
    """Noise or a constant that has no name yet. Once its sizes are read, it stands for data."""
    source, axis = axes.before_elementwise(move.array), axes.axis_of(move.size)
    return operations.EFFECTS.get(source.op) is operations.Effect.FACTORY and (
        axis is None or axis.source is not source
    )


def _fix(value: Value, move: Move) -> Patch | None:
    order = [move.before.find(axis) for axis in move.after.axes]
    array = _receiver_node(value)
    if array is None or None in order or len(order) != move.before.rank or type(value.node) is not cst.Call:
        return None
    # A later `view` needs contiguous memory.
    is_torch = value.library == "torch" or value.op is Op.VIEW
    template = "{array}.permute(%s).contiguous()" if is_torch else "{array}.transpose(%s).copy()"
    if not is_torch and value.library != "numpy":
        return None
    text = template % ", ".join(map(str, order))
    return codemods.rewrite(value.tree, value.node, text, title="Move the axes", array=array)
