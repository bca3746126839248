"""Lists, tuples, dicts and iteration."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import libcst as cst

from mllint.domain.context import Loop
from mllint.domain.events import Use, Write
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Container, Instance, Value
from mllint.interpreter import attributes, choices, dispatch, escaping, items, names
from mllint.interpreter.joins import join

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_MOST_ITEMS = 128
_MOST_ENTRIES_KEPT = 32


def make(run: Run, node: cst.CSTNode, kind: str, values: list[Value]) -> Container:
    if len(values) > _MOST_ITEMS:
        return of(run, node, kind, join(run, values))
    container = Container(run, node, Op.CONTAINER)
    container.kind, container.items = kind, values
    for value in values:
        value.is_literal = False
    return container


def of(run: Run, node: cst.CSTNode, kind: str, element: Value | None, *inputs: Value) -> Container:
    """A container of unknown length."""
    container = Container(run, node, Op.CONTAINER, inputs)
    container.kind, container.element = kind, element
    if element is not None:
        element.is_literal = False
    return container


def make_dict(run: Run, node: cst.CSTNode, entries: dict[Any, Value]) -> Container:
    container = Container(run, node, Op.CONTAINER)
    container.kind, container.entries = "dict", entries
    for value in entries.values():
        value.is_literal = False
    return container


def length(value: Value) -> int | None:
    if type(value) is not Container:
        return None
    if value.op is Op.RANGE:
        bounds = [bound.constant for bound in value.inputs]
        known = 1 <= len(bounds) <= 3 and all(type(bound) is int and abs(bound) < 2**31 for bound in bounds)
        return len(range(*bounds)) if known and bounds[2:] != [0] else None
    return len(value.items) if value.items is not None else None


def add(run: Run, container: Container, value: Value) -> None:
    value.is_literal = False
    run.will_change(container)
    if container.items is not None and not run.context.loops and len(container.items) < _MOST_ITEMS:
        container.items = [*container.items, value]
        return
    known = [*(container.items or ()), *([container.element] if container.element else ())]
    container.items, container.element = None, join(run, [*known, value])


def put(run: Run, container: Container, key: Value, value: Value) -> None:
    if key.is_constant and container.kind == "dict":
        if container.entries is None:
            container.entries = {}
        run.store(container.entries, key.constant, value, container.time)
        return
    value.is_literal = False
    run.will_change(container)
    known = [*(container.items or ()), *([container.element] if container.element else ())]
    container.items, container.element = None, join(run, [*known, value])
    container.keys = key
    if container.entries and not key.is_constant:  # any of them may be the one that is replaced
        if len(container.entries) > _MOST_ENTRIES_KEPT:
            # Each such write would touch them all, so they are no longer told apart. No branch undoes that.
            container.element = join(run, [container.element, *container.entries.values()])
            container.entries = {}
        for name, entry in list(container.entries.items()):
            run.store(container.entries, name, join(run, [entry, value]), container.time)


def forget_order(run: Run, container: Container) -> None:
    if container.items:
        run.will_change(container)
        container.element, container.items = join(run, container.items), None


def update(run: Run, container: Container, other: Value) -> None:
    if type(other) is Container and other.kind == "dict":
        if container.entries is None:
            container.entries = {}
        for key, entry in list((other.entries or {}).items()):
            run.store(container.entries, key, entry, container.time)
        if other.element is None:
            return
    added = (
        other.element if type(other) is Container and other.element else Value(run, other.node, Op.ELEMENT, (other,))
    )
    if other.is_frame:  # a table is a mapping too
        run.libraries.describe_item(run, added, other, Value(run, other.node, Op.KEY).typed("python", "str"))
    run.will_change(container)
    known = [container.element] if container.element else []
    container.element = join(run, [*known, added])


def note_mutation(run: Run, node: cst.CSTNode, owner: Value, value: Value) -> Write:
    write = Write(run, node, owner, None, value)
    write.kind = "mutation"
    run.record.writes.append(write)
    if not owner.is_array and value is not owner and value.op is not Op.UNKNOWN:
        escaping.note_store(run, write)
    return write


def consume(run: Run, value: Value, node: cst.CSTNode) -> None:
    if type(value) is Container and value.kind == "generator":
        run.record.consumptions.append(Use(run, node, value))


def values_of(run: Run, container: Container, node: cst.CSTNode) -> Value:
    contents = container.contents()
    return join(run, contents) if contents else Value(run, node, Op.ELEMENT, (container,))


def element_of(run: Run, iterable: Value, node: cst.CSTNode) -> Value:
    """Any one element, for code that takes them all."""
    consume(run, iterable, node)
    return next_of(run, iterable, node, None)


def next_of(run: Run, iterable: Value, node: cst.CSTNode, loop: Loop | None) -> Value:
    """The element of one iteration."""
    if type(iterable) is Container:
        if iterable.kind == "dict":
            if iterable.keys is not None and not iterable.entries:
                return _fresh(run, iterable.keys, node, loop)
            if iterable.entries and iterable.element is None:
                return join(run, [names.literal(run, node, key) for key in iterable.entries] * 2)
            return Value(run, node, Op.KEY, (iterable,))
        return _fresh(run, values_of(run, iterable, node), node, loop)
    if iterable.element is not None:
        return _fresh(run, iterable.element, node, loop)
    if type(iterable) is Instance and iterable.cls is not None:
        if (iterator := attributes.method(run, iterable, "__iter__", node)) is not None:
            produced = dispatch.invoke(run, node, iterator, [])
            if produced is not iterable:
                return next_of(run, produced, node, loop)
        elif attributes.method(run, iterable, "__getitem__", node) is not None:
            return items.read(run, iterable, Value(run, node, Op.UNKNOWN).typed("python", "int"), node)
    element = Value(run, node, Op.ELEMENT, (iterable,))
    if iterable.is_array and not iterable.is_frame:
        element.like(iterable).shape = items.without_first_axis(iterable.shape)
    return element


def is_object(value: Value) -> bool:
    """Whether `value` is a function, model, new Parameter or the like, rather than data."""
    return any(type(option) is not Value or option.op is Op.PARAMETER_OF for option in value.options)


def _fresh(run: Run, element: Value, node: cst.CSTNode, loop: Loop | None, depth: int = 0) -> Value:
    """Each iteration gets other data, but an object keeps its identity so that its methods can be followed."""
    if type(element) is Container and element.kind == "tuple" and element.items is not None and depth < 3:
        row = make(run, node, "tuple", [_fresh(run, item, node, loop, depth + 1) for item in element.items])
        row.fields = element.fields
        return row
    if is_object(element):
        return element
    fresh = Value(run, node, Op.ELEMENT, (element,)).like(element)
    fresh.role, fresh.loop = element.role, loop
    return fresh


def items_of(value: Value) -> list[Value] | None:
    """A list's or tuple's items, when each is known."""
    if type(value) is Instance and value.derives_from("typing.NamedTuple"):
        return list((value.members or {}).values())
    return value.items if type(value) is Container else None


def unpack(run: Run, value: Value, count: int, star: int | None, node: cst.CSTNode) -> list[Value]:
    known = items_of(value)
    if known is not None and star is None and len(known) == count:
        return known
    if known is not None and star is not None and len(known) >= count - 1:
        end = len(known) - (count - star - 1)
        return [*known[:star], make(run, node, "list", known[star:end]), *known[end:]]
    if known is None and value.op in (Op.JOIN, Op.MERGE):
        fitting = choices.with_length(run, value, lambda n: n == count if star is None else n >= count - 1)
        if fitting:
            rows = [unpack(run, option, count, star, node) for option, _ in fitting]
            return [join(run, column, paths=[path for _, path in fitting]) for column in zip(*rows, strict=True)]
    consume(run, value, node)
    parts: list[Value] = []
    for position in range(count):
        if position == star:
            parts.append(of(run, node, "list", next_of(run, value, node, None)))
        elif known is not None:
            parts.append(Value(run, node, Op.ELEMENT, (value,)))
        elif type(value) is not Value or value.role in (Role.LOADER, Role.DATASET):
            parts.append(next_of(run, value, node, None))
        else:
            offset = position - count if star is not None and position > star else position
            parts.append(items.read(run, value, names.literal(run, node, offset), node))
    return parts
