"""Subscripts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.events import Read, Use, Write
from mllint.domain.ops import Op
from mllint.domain.values import SOME_AXES, Class, Container, External, Instance, Shape, Value
from mllint.frameworks import numpy
from mllint.interpreter import arithmetic, attributes, containers, dispatch
from mllint.interpreter.calls import frames
from mllint.interpreter.joins import join

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


def read(run: Run, owner: Value, index: Value, node: cst.CSTNode) -> Value:
    value = _lookup(run, owner, index, node)
    if run.context.transforms and type(node) is cst.Subscript:
        run.record.reads.append(Read(run, node, owner, index.constant if index.is_constant else None, value))
        if index.op is Op.COMPARE and index.is_array:
            run.record.tests.append(Use(run, node, index))  # a mask's result has a size that depends on values
    return value


def _lookup(run: Run, owner: Value, index: Value, node: cst.CSTNode) -> Value:
    if type(owner) is Container:
        return _from_container(run, owner, index, node)
    if owner.name in numpy.STACKING_INDEXERS or owner.name in numpy.GRID_INDEXERS:
        return _numpy_indexer(run, owner.name, index, node)
    if type(owner) is External or type(owner) is Class:
        return owner  # a generic's parameters
    if type(owner) is Instance:
        if (getter := attributes.method(run, owner, "__getitem__", node)) is not None:
            return dispatch.invoke(run, node, getter, [index])
        if owner.layers and type(index.constant) is int and -len(owner.layers) <= index.constant < len(owner.layers):
            return owner.layers[index.constant]
        if owner.element is not None and index.op is not Op.SLICE:
            return containers.next_of(run, owner, node, None)
    is_fixed = index.is_constant and index.constant is not None and index.op is Op.LITERAL
    if is_fixed and owner.entries and index.constant in owner.entries:
        return owner.entries[index.constant]
    item = Value(run, node, Op.ITEM, (owner, index))
    if owner.library == "pandas":
        frames.describe_selection(item, owner, index)
    elif (owner.key == "shape" or owner.op is Op.SIZE) and index.op is not Op.SLICE:
        item.typed("python", "int")
    elif owner.is_array:
        item.like(owner).shape = _indexed_shape(owner.shape, index)
    if is_fixed:
        item.key = index.constant
        if owner.entries is None:
            owner.entries = {}
        owner.entries[item.key] = item
    return item


def _numpy_indexer(run: Run, name: str, index: Value, node: cst.CSTNode) -> Value:
    parts = containers.items_of(index) or [index]
    result = Value(run, node, Op.CAT, tuple(parts))
    if name in numpy.STACKING_INDEXERS:
        return result.typed("numpy", arithmetic.promote(run, result, parts, strict=False).dtype, SOME_AXES)
    bounds = [bound for part in parts for bound in part.inputs if bound.constant is not None]
    return result.typed("numpy", "int" if all(bound.dtype == "int" for bound in bounds) else None, (..., None, None))


def _from_container(run: Run, owner: Container, index: Value, node: cst.CSTNode) -> Value:
    if index.op is Op.SLICE:
        bounds = [bound.constant for bound in index.inputs]
        if owner.items is not None and all(b is None or type(b) is int for b in bounds) and bounds[2] != 0:
            return containers.make(run, node, owner.kind, owner.items[slice(*bounds)])
        return containers.of(run, node, owner.kind, containers.values_of(run, owner, node))
    if owner.entries and index.is_constant and index.constant in owner.entries:
        return owner.entries[index.constant]
    if (
        owner.items is not None
        and type(index.constant) is int
        and -len(owner.items) <= index.constant < len(owner.items)
    ):
        return owner.items[index.constant]
    if owner.default is not None:
        return owner.default
    known = [owner.element] if index.is_constant and owner.element else [] if index.is_constant else owner.contents()
    if not known:
        return Value(run, node, Op.ITEM, (owner, index))
    value = join(run, known)
    if containers.is_object(value):
        return value
    item = Value(run, node, Op.ELEMENT, (value, index)).like(value)
    item.role = value.role
    return item


def without_first_axis(shape: Shape | None) -> Shape | None:
    if shape and shape[0] is ...:
        return (..., *shape[2:]) if len(shape) > 2 else None
    return shape[1:] if shape else None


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


def write(run: Run, owner: Value, index: Value, value: Value, node: cst.CSTNode) -> None:
    event = Write(run, node, owner, index.constant if index.is_constant else None, value)
    event.kind = "item"
    run.record.writes.append(event)
    if type(owner) is Container:
        event.previous = (owner.entries or {}).get(event.key)
        containers.put(run, owner, index, value)
    elif owner.library == "pandas":
        frames.assign_column(run, owner, index, value)
    elif owner.is_array:
        # Data flows in, but the array keeps its own dtype.
        owner.is_filled = True
        owner.inputs = (*owner.inputs, value) if len(owner.inputs) < 16 else owner.inputs
    elif type(owner) is Instance and owner.cls is None and owner.element is not None:
        owner.element = join(run, [owner.element, value])
    elif index.is_constant:
        if owner.entries is None:
            owner.entries = {}
        event.previous = owner.entries.get(index.constant)
        run.store(owner.entries, index.constant, value, owner.time)
