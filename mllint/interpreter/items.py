"""Subscripts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.events import Read, Use, Write
from mllint.domain.facts import FILLED
from mllint.domain.ops import Op
from mllint.domain.values import Class, Container, External, Instance, Shape, Value
from mllint.interpreter import attributes, choices, containers, dispatch, escaping, registries
from mllint.interpreter.joins import join

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_MOST_KEYS = 8
_MOST_ENTRIES = 64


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
    if owner.op is Op.JOIN and index.is_constant and any(type(option) is Container for option in owner.inputs):
        return choices.apply(run, choices.open_here(run, owner), lambda option: _lookup(run, option, index, node))
    if type(owner) is External or type(owner) is Class:
        return run.libraries.subscript(run, owner, index, node) or owner  # a generic's parameters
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
    run.libraries.describe_item(run, item, owner, index)
    if is_fixed:
        item.key = index.constant
        if owner.entries is None:
            owner.entries = {}
        owner.entries[item.key] = item
    return item


def _from_container(run: Run, owner: Container, index: Value, node: cst.CSTNode) -> Value:
    if index.op is Op.SLICE:
        bounds = [bound.constant for bound in index.inputs]
        if owner.items is not None and all(b is None or type(b) is int for b in bounds) and bounds[2] != 0:
            return containers.make(run, node, owner.kind, owner.items[slice(*bounds)])
        return containers.of(run, node, owner.kind, containers.values_of(run, owner, node))
    if owner.kind == "dict" and owner.tree is not run.tree and index.constant not in (owner.entries or ()):
        registries.fill(run, owner, index)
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
    if not index.is_constant and len(owner.entries or ()) > _MOST_ENTRIES:
        return Value(run, node, Op.ITEM, (owner, index))
    known = [owner.element] if index.is_constant and owner.element else [] if index.is_constant else owner.contents()
    if not known:
        return Value(run, node, Op.ITEM, (owner, index))
    is_table = owner.entries and owner.element is None and len(known) <= _MOST_KEYS
    value = choices.by_key(run, owner, index, node) if is_table else join(run, known)
    if containers.is_object(value):
        return value
    item = Value(run, node, Op.ELEMENT, (value, index)).like(value)
    item.role = value.role
    return item


def without_first_axis(shape: Shape | None) -> Shape | None:
    if shape and shape[0] is ...:
        return (..., *shape[2:]) if len(shape) > 2 else None
    return shape[1:] if shape else None


def write(run: Run, owner: Value, index: Value, value: Value, node: cst.CSTNode) -> None:
    event = Write(run, node, owner, index.constant if index.is_constant else None, value)
    event.kind, event.index = "item", index
    run.record.writes.append(event)
    escaping.note_store(run, event)
    if type(owner) is Container:
        event.previous = (owner.entries or {}).get(event.key) or (owner.element if owner.kind == "dict" else None)
        containers.put(run, owner, index, value)
    elif owner.is_frame:
        run.libraries.write_column(run, owner, index, value)
    elif owner.is_array:
        # Data flows in, but the array keeps its own dtype.
        run.set_fact(owner, FILLED, True, event)
        for array in owner.options:  # a join's inputs are its options
            array.inputs = (*array.inputs, value) if len(array.inputs) < 16 else array.inputs
    elif type(owner) is Instance and owner.cls is None and owner.element is not None:
        run.will_change(owner)
        owner.element = join(run, [owner.element, value])
    elif index.is_constant:
        if owner.entries is None:
            owner.entries = {}
        event.previous = owner.entries.get(index.constant)
        run.store(owner.entries, index.constant, value, owner.time)
