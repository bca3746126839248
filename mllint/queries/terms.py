"""The terms that a loss adds up, and those among them that the gradient does not reach."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mllint.domain.ops import Op
from mllint.domain.values import Container, Value
from mllint.queries.liveness import Flow, status
from mllint.queries.module import Module

_TRANSPARENT = frozenset({Op.NEGATIVE, Op.SCALE_LOSS, Op.CARRIED, Op.ELEMENT, Op.TO, Op.CUDA, Op.FLOAT})


_GIVEN = frozenset({Op.PARAMETER, Op.ATTRIBUTE, Op.ITEM})


class Term(NamedTuple):
    value: Value
    has_unknown_weight: bool = False
    is_subtracted: bool = False
    is_alternative: bool = False
    """One of the things that a branch may give, rather than something that is added."""


def of(module: Module, loss: Value) -> Iterator[Term]:
    """The parts that are added up to `loss`, without their coefficients."""
    pending, seen = [Term(loss)], set()
    while pending:
        term = pending.pop()
        if term.value not in seen:
            seen.add(term.value)
            parts = _summands(module, term)
            pending += parts
            if not parts:
                yield term


def _summands(module: Module, term: Term) -> list[Term]:
    value, unsure = term.value, term.has_unknown_weight
    if value.op in (Op.ADD, Op.SUBTRACT) and len(value.inputs) == 2:
        return [Term(value.inputs[0], unsure), Term(value.inputs[1], unsure, value.op is Op.SUBTRACT)]
    if value.op is Op.JOIN:
        # A term that starts as 0 and is set under an `if` is optional: nothing else stands in for it.
        has_rival = term.is_alternative or sum(not option.is_constant for option in value.inputs) > 1
        return [Term(option, unsure, is_alternative=has_rival) for option in value.inputs]
    if value.op in _TRANSPARENT:
        return [Term(part, unsure, is_alternative=term.is_alternative) for part in value.inputs[:1]]
    if value.op in (Op.MULTIPLY, Op.DIVIDE) and len(value.inputs) == 2:
        left, right = value.inputs
        weighted = _weighted(module, left, right, unsure)
        return weighted or (_weighted(module, right, left, unsure) if value.op is Op.MULTIPLY else [])
    if value.op in (Op.SUM, Op.MEAN, Op.ADD_N) and value.inputs:
        inner = value.inputs[0]
        if value.call is not None and value.call.name == "builtins.sum":
            while inner.op is Op.ELEMENT and inner.inputs and type(inner.inputs[0]) is Value:
                inner = inner.inputs[0]
            return [Term(option, unsure) for option in inner.options]
        listed = inner.inputs[0] if inner.op is Op.STACK and inner.inputs else inner
        if type(listed) is Container:
            return [Term(item, unsure) for item in listed.contents()]
    return []


def _weighted(module: Module, factor: Value, weight: Value, unsure: bool) -> list[Term]:
    weight_flow = status(module, weight).flow
    is_setting = weight.op in _GIVEN and weight_flow is Flow.UNKNOWN
    is_computed = factor.inputs and factor.op is not Op.ATTRIBUTE and status(module, factor).flow is not Flow.CONSTANT
    return [Term(factor, unsure or is_setting)] if is_computed and (is_setting or weight_flow is Flow.CONSTANT) else []
