"""One value for what several paths may give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.context import Path
from mllint.domain.ops import Op
from mllint.domain.store import Contents
from mllint.domain.values import Container, External, Instance, Value
from mllint.source import syntax

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_MOST_OPTIONS = 8
_LONGEST_PATH = 8


def join(run: Run, values: Sequence[Value], depth: int = 0, paths: Sequence[Path] = ()) -> Value:
    """None is left out: code that goes on to use the value is on a path where it has one."""
    first = values[0]
    if len(values) == 1:
        return first
    if paths and any(nones := list(map(_is_none_on, values, paths))) and not all(nones):
        kept = [i for i, is_none in enumerate(nones) if not is_none]
        values, paths = [values[i] for i in kept], [paths[i] for i in kept]
    options = list(dict.fromkeys(option for value in values for option in value.options))
    present = [option for option in options if option.constant is not None]
    if any(type(option) is External for option in present):
        present = [option for option in present if type(option) is External or not _stands_in_for_import(option)]
    if len(present) <= 1:
        only = present[0] if present else values[0]
        only.is_literal = False
        only.is_sure &= len(options) == 1
        return only
    first = present[0]
    if depth < 3 and all(type(option) is Container for option in present):
        return _join_containers(run, present, depth, _paths_of(present, values, paths))  # type: ignore[arg-type]
    joined = Value(run, first.node, Op.JOIN if len(present) <= _MOST_OPTIONS else Op.MANY, tuple(present))
    # The join is no newer than its options: a loop's branch does not make a new object.
    joined.context = first.context
    if joined.op is Op.JOIN:
        joined.paths = _paths_of(present, values, paths)
    if any(type(option) is External for option in present):
        return joined
    for fact in ("library", "role", "dtype", "shape", "weak", "constant"):
        shared = getattr(first, fact)
        if shared is not getattr(Value, fact) and all(getattr(option, fact) == shared for option in present):
            setattr(joined, fact, shared)
    if joined.dtype == "float64":
        joined.origin = first.origin
    elif len(present) == 2 and (wide := _widened_option(*present) or _widened_option(*reversed(present))):
        joined.dtype, joined.origin, joined.shape = "float64", wide.origin, joined.shape or wide.shape
    if joined.role is None and any(type(option) is not Value for option in present):
        joined.library = None
    if depth < 3 and type(first) is Instance and first.element is not None:
        joined.element = join(run, [option.element or option for option in present], depth + 1)
    return joined


def _stands_in_for_import(value: Value) -> bool:
    """A stub for a library that is not installed. Code that goes on to use the library has it."""
    handlers = (guard.test for guard in value.context.guards if type(guard.test) is cst.ExceptHandler)
    return any(syntax.dotted(handler.type) in ("ImportError", "ModuleNotFoundError") for handler in handlers)


def _is_none_on(value: Value, path: Path) -> bool:
    for guard in path:
        if (test := guard.condition) is not None and test.holds and test.atom.operands[:1] == (value,):
            return test.atom.case is not None and test.atom.case[1] is None
    return False


def _paths_of(options: list[Value], values: Sequence[Value], paths: Sequence[Path]) -> tuple[Path, ...]:
    """For each option, the branches that all ways to it take."""
    if not paths and not any(value.paths for value in values):
        return ()
    if options == values:
        return tuple([path[-_LONGEST_PATH:] for path in paths])
    found: dict[Value, Path] = {}
    for value, outer in zip(values, paths or [()] * len(values), strict=True):
        for option, inner in value.alternatives():
            path = (*inner, *outer)[-_LONGEST_PATH:]
            found[option] = tuple(guard for guard in found[option] if guard in path) if option in found else path
    return tuple(found[option] for option in options)


def join_contents(run: Run, holder: Value, states: list[Contents]) -> Contents:
    """What a list or a sequential model holds after paths that added different things."""
    keys = next((state.keys for state in states if state.keys is not None), None)
    chains = [state.layers for state in states if state.layers is not None]
    layers = _join_layers(run, holder, chains) if len(chains) == len(states) else None
    rows = [state.items for state in states if state.items is not None]
    if len(rows) == len(states) and len({len(row) for row in rows}) == 1:
        return Contents([join(run, column) for column in zip(*rows, strict=True)], None, keys, layers)
    held = [*(item for row in rows for item in row), *(state.element for state in states if state.element)]
    return Contents(None, join(run, held) if held else None, keys, layers)


def _join_layers(run: Run, model: Value, chains: list[list[Value]]) -> list[Value]:
    if len({len(chain) for chain in chains}) == 1:
        return [join(run, column) for column in zip(*chains, strict=True)]
    shortest = min(chains, key=len)
    shared = next((i for i, layer in enumerate(shortest) if any(c[i] is not layer for c in chains)), len(shortest))
    others = tuple(layer for chain in chains for layer in chain[shared:])
    return [*shortest[:shared], Value(run, model.node, Op.SOME_LAYERS, others)]


def _widened_option(narrow: Value, wide: Value) -> Value | None:
    """An optional step, such as an augmentation, that turns float32 into float64 by accident."""
    is_arithmetic = wide.op in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.DIVIDE, Op.DOT, Op.MATMUL)
    return (
        wide
        if is_arithmetic and (narrow.dtype, wide.dtype) == ("float32", "float64") and narrow in wide.inputs
        else None
    )


def _join_containers(run: Run, containers: list[Container], depth: int, paths: Sequence[Path]) -> Value:
    first = containers[0]
    joined = Container(run, first.node, Op.MERGE, tuple(containers))
    joined.context = first.context
    joined.kind = first.kind if all(container.kind == first.kind for container in containers) else "iterable"
    rows = [container.items for container in containers if container.items is not None]
    if len(rows) == len(containers) and len({len(row) for row in rows}) == 1:
        joined.fields = first.fields
        joined.items = [join(run, column, depth + 1, paths) for column in zip(*rows, strict=True)]
    elif joined.kind == "dict":
        tables = [container.entries or {} for container in containers]
        keys = dict.fromkeys(key for table in tables for key in table)
        joined.entries = {key: join(run, [table[key] for table in tables if key in table], depth + 1) for key in keys}
        others = [container.element for container in containers if container.element is not None]
        joined.element = join(run, others, depth + 1) if others else None
    elif contents := [item for container in containers for item in container.contents()]:
        # Tuples of different lengths have different layouts, so their items say nothing about each other.
        mixed = joined.kind == "tuple"
        joined.element = Value(run, first.node, Op.MANY, tuple(contents)) if mixed else join(run, contents, depth + 1)
    return joined
