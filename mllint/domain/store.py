"""The changing state of a run. Every write goes on a trail, so that a branch can take it back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from mllint.domain.facts import Fact, FactKind, Facts

if TYPE_CHECKING:
    from mllint.domain.context import Context, Site
    from mllint.domain.events import Record
    from mllint.domain.values import Value

T = TypeVar("T")


class Contents(NamedTuple):
    """What a container or a sequential model holds. The lists are replaced, never changed."""

    items: list[Value] | None
    element: Value | None
    keys: Value | None
    layers: list[Value] | None

    @staticmethod
    def of(value: Value) -> Contents:
        return Contents(*(getattr(value, field, None) for field in Contents._fields))

    def restore(self, value: Value) -> None:
        vars(value).update(zip(self._fields, self, strict=True))


class Change(NamedTuple):
    """A slot and its content: a `Value` in a dict, a `Fact` in `Facts`, or with no key the `Contents` of a value."""

    table: Any
    key: Any
    content: Any
    owner_time: int


Changes = dict[tuple[int, Any], Change]


class Store:
    context: Context
    record: Record

    def __init__(self) -> None:
        self.time = 0
        self._trail: list[tuple[Any, Any, Any, int]] = []
        self._branch_times: list[int] = [-1]

    def store(self, table: dict[Any, Value], key: Any, value: Value, owner_time: int) -> None:
        """Set a variable, an attribute or an item. What was made inside the open branch needs no undoing."""
        value.is_literal = False
        if owner_time < self._branch_times[-1]:
            self._trail.append((table, key, table.get(key), owner_time))
        table[key] = value

    def set_fact(self, value: Value, kind: FactKind[T], content: T | None, origin: Site) -> None:
        """Change a fact of a value that already exists. None forgets it. Any option of a join may be the one meant."""
        fact: Fact[T] = Fact.of(content, origin)
        self._put_fact(value, kind, fact)
        if value.unwrapped is not value and not kind.attribute:
            self._put_fact(value.unwrapped, kind, fact)
        for option in value.options:
            if option is not value:
                self._put_fact(option, kind, Fact.either([(option.fact(kind), ()), (fact, ())]))

    def _put_fact(self, value: Value, kind: FactKind[T], fact: Fact[T]) -> None:
        if value.facts is None:
            value.facts = Facts(value, self.record.escapes)
        if kind not in value.facts:
            value.facts.start(kind)
        self.apply(Change(value.facts, kind, fact, value.holder.time))

    def will_change(self, holder: Value) -> None:
        """Call before replacing the `items`, `element`, `keys` or `layers` of a value that already exists."""
        if holder.time < self._branch_times[-1]:
            self._trail.append((holder, None, Contents.of(holder), holder.time))

    def apply(self, change: Change) -> None:
        table, key, content, owner_time = change
        if type(table) is dict:
            self.store(table, key, content, owner_time)
        elif type(table) is Facts:
            if owner_time < self._branch_times[-1]:
                self._trail.append((table, key, table[key], owner_time))
            self.time += 1
            table.put(key, content, self.time)
        else:
            self.will_change(table)
            content.restore(table)

    def begin_arm(self) -> int:
        self.time += 1
        self._branch_times.append(self.time)
        return len(self._trail)

    def end_arm(self, mark: int) -> Changes:
        """Undo the arm's writes, and return them."""
        self._branch_times.pop()
        changes: Changes = {}
        trail = self._trail
        while len(trail) > mark:
            table, key, previous, owner_time = trail.pop()
            slot = (id(table), key)
            if slot not in changes and (content := current(table, key)) is not None:
                changes[slot] = Change(table, key, content, owner_time)
            if type(table) is Facts:
                self.time += 1
                table.put(key, previous, self.time)
            elif type(table) is not dict:
                previous.restore(table)
            elif previous is None:
                table.pop(key, None)
            else:
                table[key] = previous
        return changes


def current(table: Any, key: Any) -> Any:
    return table.get(key) if isinstance(table, dict) else Contents.of(table)
