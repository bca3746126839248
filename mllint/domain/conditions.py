"""What a branch tests: interned atoms with a polarity. There is no solver, only what an atom says by itself."""

from __future__ import annotations

from collections.abc import Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from mllint.domain.values import Value

Known = dict[object, Any]
"""What holds on a path: each atom's truth, the constant that a term equals, and the arm taken of each choice."""


class Relation(StrEnum):
    """`!=`, `is not`, `not in` and `>=` are these with the other polarity, and `a > b` is `b < a`."""

    TRUTH = "truth"
    IS = "is"
    EQUALS = "=="
    LESS = "<"
    IN = "in"
    ALL = "and"
    """`a or b` is `not (not a and not b)`."""


class Atom:
    """One question. Asking it again of unchanged values, however it is spelled, gives the same object."""

    case: tuple[object, Any] | None = None
    """For a comparison with a constant: a key for the other side, and the constant."""
    parts: tuple[Condition, ...] = ()
    """The atom is true just when all of these hold. For `IN`, it is false just then."""
    implies: tuple[Condition, ...] = ()
    """What else holds when the atom is true."""

    def __init__(self, relation: Relation, operands: tuple[Value, ...]) -> None:
        self.relation, self.operands = relation, operands


class Condition(NamedTuple):
    atom: Atom
    holds: bool

    @property
    def relation(self) -> Relation:
        return self.atom.relation

    @property
    def operands(self) -> tuple[Value, ...]:
        """As first evaluated. The constant of `==` and `is` stands last."""
        return self.atom.operands

    @property
    def negated(self) -> Condition:
        return Condition(self.atom, not self.holds)

    @property
    def options(self) -> tuple[Condition, ...]:
        """For `a or b`, `not (a and b)` and `x in (1, 2)`: the conditions of which at least one holds."""
        if self.holds is (self.relation is Relation.ALL):
            return ()
        return tuple(part.negated for part in self.atom.parts)

    def equal_to(self, constant: Any) -> Value | None:
        """The value that this shows to equal `constant`. `not i % n` counts as `i % n == 0`."""
        if self.relation is Relation.TRUTH:
            return self.operands[0] if constant == 0 and not self.holds else None
        return self.operands[0] if self.holds and self.atom.case and self.atom.case[1] == constant else None

    def consequences(self) -> Iterator[Condition]:
        """This and all that it spells out: both sides of an `and` that held, neither side of an `or` that failed."""
        pending = [self]
        while pending:
            yield (condition := pending.pop())
            if condition.holds is (condition.relation is Relation.ALL):
                pending += reversed(condition.atom.parts)

    def add_to(self, known: Known) -> None:
        for atom, holds in self.consequences():
            known[atom] = holds
            if holds:
                known.update(atom.implies)
                if atom.case:
                    known[atom.case[0]] = atom.case[1]

    def given(self, known: Known) -> bool | None:
        """Whether this holds where `known` does. None when that does not settle it."""
        atom = self.atom
        truth = known.get(atom)
        if truth is None:
            if atom.case and atom.case[0] in known:
                truth = bool(known[atom.case[0]] == atom.case[1])
            elif atom.parts:
                answers = [part.given(known) for part in atom.parts]
                if False not in answers and None in answers:
                    return None
                truth = all(answers) is (atom.relation is Relation.ALL)
            elif any(implied.given(known) is False for implied in atom.implies):
                truth = False
            else:
                return None
        return truth is self.holds
