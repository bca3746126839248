"""The terms that a loss adds up, and those among them that the gradient does not reach."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Container, Value
from mllint.queries import flow, gradients, liveness
from mllint.queries.gradients import Objective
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
        return [Term(option, unsure, is_alternative=True) for option in value.inputs]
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


def cut_off(module: Module, objective: Objective) -> Iterator[tuple[Value, bool]]:
    """The cuts that leave a term of the loss without a gradient, and whether that is the whole loss."""
    if objective.function is None and (rewrapped := _rewrapping(objective.value)) is not None:
        yield rewrapped, True
        return
    found = [(term, status(module, term.value)) for term in of(module, objective.value)]
    live = [term.value for term, state in found if state.flow >= Flow.UNKNOWN]
    for term, (state, cut) in found:
        if cut is None or cut.context.no_grad or _is_outside(cut, objective) or _is_spent(module, cut):
            continue
        if _cuts_weights(cut):
            if state is Flow.CUT or _is_norm_of_cut(module, term.value):
                yield cut, live in ([], [term.value])
        elif state is Flow.CUT and not live:
            # A function that is a loss only by its name may be there to report the number.
            if objective.function is None and not term.has_unknown_weight:
                yield cut, True
        elif state is Flow.CUT and _is_summary(term.value) and not _is_deliberate(term, cut, live):
            yield cut, False


def _rewrapping(loss: Value) -> Value | None:
    """`Variable(loss.data, requires_grad=True)`: the loss is a new leaf, whatever it was made from."""
    is_leaf = loss.role is Role.PARAMETER and loss.op in (Op.LEAF, Op.TENSOR, Op.DETACH)
    source = loss.inputs[0] if is_leaf and loss.inputs else None
    while source is not None and source.op in (Op.DATA, Op.DETACH, Op.SCALAR) and source.inputs:
        source = source.inputs[0]
    return loss if source is not None and source.op is Op.CALL else None


def _is_spent(module: Module, cut: Value) -> bool:
    """A loss that has had its own `backward()` is detached in order to be reported. So is what a step returns."""
    given = (item for value in cut.inputs for item in flow.held(value))
    if any(item.call is not None and item.call.method == "step" for item in given):
        return True
    return any(
        gradients.loss_of(call) in cut.inputs and call.time <= cut.time for call in gradients.backward_calls(module)
    )


def _is_outside(cut: Value, objective: Objective) -> bool:
    """A transform differentiates with respect to its argument, whatever happened to that before."""
    application = getattr(objective.site, "applied", None)
    return application is not None and application not in cut.context.transforms


def _is_summary(term: Value) -> bool:
    """A total, or a score worked out in NumPy; not a target or mask that is combined element by element."""
    return liveness.is_total(term) or (term.library == "numpy" and any(p.op is Op.NUMPY for p in flow.sources(term)))


def _is_deliberate(term: Term, cut: Value, live: list[Value]) -> bool:
    is_baseline = term.is_subtracted and term.value.op is Op.DETACH
    is_straight_through = any(flow.depends_on(cut, value) for value in live if value.inputs)
    return is_baseline or is_straight_through or term.is_alternative


def _is_weights(value: Value) -> bool:
    return value.op is Op.PARAMETERS or value.op in liveness.WEIGHT_COPIES or value.role is Role.PARAMETER


def _cuts_weights(cut: Value) -> bool:
    """Whether what was cut off is computed from a model's weights alone, as a penalty is."""
    found = list(flow.sources(cut, stop=lambda value: value is not cut and _is_weights(value)))
    if cut.op in liveness.WEIGHT_COPIES:
        return True
    is_output = any(value.op in (Op.FORWARD, Op.LOSS, Op.CALL) or value.role is Role.MODEL for value in found)
    return not is_output and any(_is_weights(value) for value in found[1:])


def _is_norm_of_cut(module: Module, term: Value) -> bool:
    """`torch.norm(p.data, order)`: what is unknown is only an option."""
    return term.op in (Op.NORM, Op.SUM) and bool(term.inputs) and status(module, term.inputs[0]).flow is Flow.CUT
