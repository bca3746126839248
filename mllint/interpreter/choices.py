"""A value that is one of several: what is done to it is done to each choice that can be made."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.conditions import Atom, Condition, Relation
from mllint.domain.context import Guard, Path, is_open
from mllint.domain.escapes import Reason
from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Container, Value
from mllint.interpreter import branches, dispatch, names
from mllint.interpreter.joins import join

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_MOST_CALLED = 6


def open_here(run: Run, value: Value) -> list[tuple[Value, Path]]:
    """The options that the branches taken so far leave."""
    alternatives = value.alternatives()
    return [(option, path) for option, path in alternatives if is_open(path, run.context)] or alternatives


def apply(run: Run, alternatives: list[tuple[Value, Path]], function: Callable[[Value], Value]) -> Value:
    return join(run, [function(option) for option, _ in alternatives], paths=[path for _, path in alternatives])


def call_each(run: Run, call: Call, callee: Value) -> Value:
    if callee.role is Role.MODEL:
        run.record.model_calls.append(call)
    alternatives = open_here(run, callee)
    if len(alternatives) > _MOST_CALLED:
        return dispatch.opaque(run, call, Reason.BUDGET)
    arms = [
        (
            Guard(callee, callee.inputs.index(option), call.node, _condition_of(path)),
            partial(dispatch.relay, run, call, option, call.args),
        )
        for option, path in alternatives
    ]
    return branches.choice(run, arms)


def _condition_of(path: Path) -> Condition | None:
    parts = tuple(guard.condition for guard in path if guard.condition)
    if len(parts) < 2:
        return parts[0] if parts else None
    atom = Atom(Relation.ALL, ())
    atom.parts = tuple(part for part in parts if len(part.atom.parts) < 4)[-8:]
    return Condition(atom, True) if atom.parts else None


def by_key(run: Run, table: Container, key: Value, node: cst.CSTNode) -> Value:
    """An entry of a dict, chosen by a key that is not constant."""
    entries = table.entries or {}
    tests = (run.atoms.equality(key, names.literal(run, node, name)) for name in entries)
    paths = [(Guard(key, number, node, test),) for number, test in enumerate(tests)]
    return join(run, list(entries.values()), paths=paths)


def with_length(run: Run, value: Value, fits: Callable[[int], bool]) -> list[tuple[Value, Path]]:
    """Where a function returns a tuple on some paths only, the options that can be unpacked. Else nothing."""
    alternatives = [(part, ()) for part in value.inputs] if value.op is Op.MERGE else open_here(run, value)
    lengths = [len(o.items) if type(o) is Container and o.items is not None else None for o, _ in alternatives]
    if not any(length is not None and fits(length) for length in lengths):
        return []
    return [
        (option, path)
        for (option, path), length in zip(alternatives, lengths, strict=True)
        if (fits(length) if length is not None else not option.is_array and not option.is_constant)
    ]
