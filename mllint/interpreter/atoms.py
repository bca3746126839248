"""Turns the value of a test into a condition, so that one question asked twice is one atom."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.conditions import Atom, Condition, Relation
from mllint.domain.context import Frame
from mllint.domain.ops import Op
from mllint.domain.values import Container, Value

if TYPE_CHECKING:
    from mllint.domain.events import Record

# For each operator: its relation, its polarity, and whether the sides change places.
_COMPARISONS: dict[type, tuple[Relation, bool, bool]] = {
    cst.Is: (Relation.IS, True, False),
    cst.IsNot: (Relation.IS, False, False),
    cst.Equal: (Relation.EQUALS, True, False),
    cst.NotEqual: (Relation.EQUALS, False, False),
    cst.In: (Relation.IN, True, False),
    cst.NotIn: (Relation.IN, False, False),
    cst.LessThan: (Relation.LESS, True, False),
    cst.GreaterThanEqual: (Relation.LESS, False, False),
    cst.GreaterThan: (Relation.LESS, True, True),
    cst.LessThanEqual: (Relation.LESS, False, True),
}
_REPEATABLE = frozenset(
    {Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.DIVIDE, Op.MODULO, Op.NEGATIVE, Op.SIZE, Op.MEMBERSHIP, Op.ITEM}
)
_DEEPEST_TERM = 4
_MOST_PARTS = 16


class Atoms:
    def __init__(self, record: Record) -> None:
        self._writes, self._writes_seen = record.writes, 0
        self._changed: dict[object, int] = {}
        self._interned: dict[Hashable, Atom] = {}
        self._of_value: dict[Value, Condition] = {}
        self._sizes: dict[Atom, int] = {}

    def forget(self, value: Value, time: int) -> None:
        """From `time` on, a test of `value` is a new question."""
        self._changed[value.unwrapped] = time

    def condition(self, value: Value) -> Condition:
        """That `value` is true."""
        holds = True
        while value.op is Op.NOT or (value.op is Op.SCALAR and value.dtype == "bool" and len(value.inputs) == 1):
            value, holds = value.inputs[0], holds is not (value.op is Op.NOT)
        for write in self._writes[self._writes_seen :]:
            if not isinstance(write.owner, Frame):
                self.forget(write.owner, max(write.time, self._changed.get(write.owner, 0)))
        self._writes_seen = len(self._writes)
        found = self._of_value.get(value)
        if found is None:
            if value.op in (Op.COMPARE, Op.MEMBERSHIP) and type(value.node) is cst.Comparison:
                found = self._of_value[value] = self._comparison(value, value.node)
            else:
                found = self._truth(value, self._term(value))
        return found if holds else found.negated

    def combine(self, result: Value, left: Condition, right: Condition, *, either: bool) -> None:
        """Note that `result` is `left and right`, or with `either`, `left or right`."""
        both = self._all(result, [left.negated, right.negated] if either else [left, right])
        self._of_value[result] = both.negated if either else both

    def equality(self, value: Value, constant: Value) -> Condition:
        return self._relate(Relation.EQUALS, value, constant, None)

    def _all(self, value: Value, parts: list[Condition]) -> Condition:
        size = sum(self._sizes.get(part.atom, 1) for part in parts)
        if size > _MOST_PARTS:
            return self._truth(value, value)
        atom = self._intern((Relation.ALL, frozenset(parts)), Relation.ALL, ())
        atom.parts, self._sizes[atom] = tuple(parts), size
        return Condition(atom, True)

    def _truth(self, value: Value, term: Hashable) -> Condition:
        return Condition(self._intern((Relation.TRUTH, term), Relation.TRUTH, (value,)), True)

    def _comparison(self, value: Value, node: cst.Comparison) -> Condition:
        parts = []
        for target, left, right in zip(node.comparisons, value.inputs, value.inputs[1:], strict=False):
            relation, holds, swaps = _COMPARISONS[type(target.operator)]
            is_symmetric = relation in (Relation.IS, Relation.EQUALS)
            if swaps or (is_symmetric and left.is_constant and not right.is_constant):
                left, right = right, left
            parts.append(Condition(self._relate(relation, left, right, value.time).atom, holds))
        return parts[0] if len(parts) == 1 else self._all(value, parts)

    def _relate(self, relation: Relation, left: Value, right: Value, time: int | None) -> Condition:
        is_symmetric = relation in (Relation.IS, Relation.EQUALS)
        is_case = is_symmetric and right.is_constant
        first = self._term(left, time) if is_case else self._operand(left, time, 0)
        second = self._operand(right, time, 0)
        atom = self._intern(
            (relation, frozenset((first, second)) if is_symmetric else (first, second)), relation, (left, right)
        )
        if is_case:
            atom.case = ((relation, first), right.constant)
            atom.implies = (Condition(self._truth(left, first).atom, bool(right.constant)),)
        elif relation is Relation.IN and (listed := _listed_constants(right)):
            atom.parts = tuple(self._relate(Relation.EQUALS, left, item, time).negated for item in listed)
        return Condition(atom, True)

    def _intern(self, key: Hashable, relation: Relation, operands: tuple[Value, ...]) -> Atom:
        atom = self._interned.get(key)
        if atom is None:
            atom = self._interned[key] = Atom(relation, operands)
        return atom

    def _operand(self, value: Value, time: int | None, depth: int) -> Hashable:
        if value.op is Op.LITERAL and value.is_constant:
            return (Op.LITERAL, value.constant)
        if listed := _listed_constants(value):
            return (Op.CONTAINER, *(item.constant for item in listed))
        return self._term(value, time, depth)

    def _term(self, value: Value, time: int | None = None, depth: int = 0) -> Hashable:
        """Equal for two values that are surely equal. `time` is when `value` was looked at, if not now."""
        value = value.unwrapped
        changed = self._changed.get(value)
        if changed is not None:
            return (value, changed) if time is None or changed <= time else object()
        is_computed = value.is_repeatable or (value.op in _REPEATABLE and value.key is None)
        if not is_computed or depth >= _DEEPEST_TERM or type(value) is not Value or type(value.node) is cst.Comparison:
            return value
        call = value.call
        spelling: object = (
            (call.name, call.method, *call.kwargs) if call else type(getattr(value.node, "operator", None))
        )
        return (value.op, spelling, *(self._operand(part, value.time, depth + 1) for part in value.inputs))


def _listed_constants(value: Value) -> list[Value] | None:
    items = value.items if type(value) is Container and value.kind == "tuple" else None
    if type(value) is Container and type(value.node) in (cst.List, cst.Set):
        items = value.items
    return items if items and len(items) <= _MOST_PARTS and all(item.is_constant for item in items) else None
