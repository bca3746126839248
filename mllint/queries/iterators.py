"""Generators of parameters that are used after they have run dry."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mllint.domain.context import Site
from mllint.domain.events import Use
from mllint.domain.ops import Op
from mllint.domain.values import Container, Value
from mllint.queries import purpose, repetition
from mllint.queries.module import Module


class Exhaustion(NamedTuple):
    use: Use
    generator: Value
    earlier: Site | None
    """The use that emptied it; None when that is this same use, on the step before."""


def _is_generator(value: Value) -> bool:
    return type(value) is Container and value.kind == "generator"


def _drained(generator: Value) -> list[Value]:
    """The generators of parameters that consuming this one empties, outermost first."""
    if generator.op is Op.PARAMETERS:
        return [generator]
    if generator.op is Op.COMPREHENSION:
        inner = generator.loop.iterable if generator.loop else None
        return [generator] if inner is not None and _is_generator(inner) and _drained(inner) else []
    if generator.op in (Op.ISLICE, Op.CYCLE):
        return []
    found = [part for source in generator.inputs if _is_generator(source) for part in _drained(source)]
    return [generator, *found] if found else []


def exhausted(module: Module) -> Iterator[Exhaustion]:
    earlier_uses: dict[Value, list[Use]] = {}
    for use in module.record.consumptions:
        for generator in _drained(use.value):
            previous = earlier_uses.setdefault(generator, [])
            earlier = next((first for first in previous if _comes_first(first, use)), None)
            previous.append(use)
            if earlier is not None or _is_repeated(module, use, generator):
                yield Exhaustion(use, generator, earlier)
                break


def _comes_first(first: Use, second: Use) -> bool:
    if first.node is second.node and first.context is second.context:
        return False
    is_set_up = purpose.in_constructor(first) and first.context.entry != second.context.entry
    return first.precedes(second) or (is_set_up and not purpose.in_constructor(second))


def _is_repeated(module: Module, use: Use, generator: Value) -> bool:
    for loop in use.loops:
        if loop not in generator.context.loops and not repetition.happens_once(use, loop):
            is_renewed = any(w.previous is generator and loop in w.context.loops for w in module.record.writes)
            if not is_renewed:
                return True
    step = purpose.per_batch_caller(use)
    return step is not None and step not in generator.stack() and not repetition.happens_once(use, step)
