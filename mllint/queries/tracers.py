"""JAX tracers, and the uses that need a concrete value."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from mllint.domain.context import Application, Site
from mllint.domain.events import Call, Use
from mllint.domain.ops import Op
from mllint.domain.values import Container, Value
from mllint.frameworks import numpy, operations
from mllint.frameworks.operations import Effect
from mllint.queries import flow, gradients, repetition
from mllint.queries.module import Module
from mllint.source import syntax

_PASSING = frozenset(
    {Op.COMPARE, Op.MODULO, Op.ITEM, Op.ELEMENT, Op.ARGUMENT, Op.LOSS, Op.GRADIENT, Op.MAPPED, Op.AT_UPDATE, Op.LEAF_OF}
) | {*operations.EFFECTS}
_LOOKUPS = frozenset({Op.ARGUMENT, Op.ITEM, Op.ELEMENT})


def _passes(value: Value) -> bool:
    """Whether the operation gives a tracer when one goes in."""
    if value.op is Op.ITEM and value.inputs[0].op in (Op.ATTRIBUTE, Op.SIZE):
        return False
    has_converted = value.library == "numpy" and value.op is not Op.COMPARE and value.op not in numpy.ACCEPT_TRACERS
    return value.op in _PASSING and not has_converted and operations.EFFECTS.get(value.op) is not Effect.LIKE


def tracing(value: Value, site: Site) -> list[Application]:
    """The JAX transforms around `site` whose arguments `value` is computed from."""
    if type(value) is not Value:
        return []
    parts = flow.sources(value, stop=lambda part: not _passes(part) and type(part) is not Container)
    # Whatever is differentiated under a compiler, the gradient is a tracer.
    found = (part.tracer or (part.context.trace if part.op is Op.GRADIENT else None) for part in parts)
    return [a for a in found if a is not None and a in site.context.transforms and a.transform.library != "torch"]


def _is_type_checked(site: Site) -> bool:
    """Code behind `isinstance`, `try` or a debugging flag copes with tracers in its own way."""
    is_checked = bool(flow.isinstance_checks(site))
    is_checked |= any(repetition.alternatives_tried(site))  # an eager and a traced version, chosen by a flag
    return is_checked or repetition.is_switched_off(site) or site.tree.enclosing(site.node, cst.Try) is not None


def _may_be_structure(value: Value) -> bool:
    """`if params:` and `if args == ():` ask about a container, which is known while tracing."""
    if value.op is Op.COMPARE:
        return any(type(operand) is Container or operand.dtype == "str" for operand in value.inputs)
    if value.op not in _LOOKUPS or value.library is not None:
        return False
    source = value.unwrapped
    if value.op is Op.ARGUMENT and source.op is Op.ELEMENT:  # a carry or a slice of what is scanned
        return not any(
            part.is_array or part.is_constant or part.op in (Op.COMPARE, Op.PARAMETER) for part in source.inputs
        )
    is_flag = value.op is Op.ARGUMENT and source.op in (Op.PARAMETER, Op.COMPARE)
    return not is_flag or (value.tracer is not None and value.tracer.transform.control_flow)


def concretised(module: Module) -> Iterator[tuple[Use, Application]]:
    """Truth tests, `float()`, `.item()` and boolean masks. Under `grad` alone, all but `float()` work."""
    for use in module.record.tests:
        value = use.value.inputs[-1] if use.value.op is Op.LOGICAL else use.value
        is_conversion = type(use.node) is cst.Call and value.node is not use.node
        if _is_type_checked(use) or (_may_be_structure(value) and not is_conversion):
            continue
        is_float = is_conversion and syntax.dotted(getattr(use.node, "func", None)) == "float"
        if found := [a for a in tracing(value, use) if is_float or not a.transform.differentiates]:
            yield use, found[0]


def numpy_calls(module: Module) -> Iterator[tuple[Call, Application]]:
    """NumPy and `math` functions that convert a tracer."""
    for call in module.calls_under("numpy.", "math.") if module.record.applications else ():
        if call.context.transforms and _converts(call.name) and not _is_type_checked(call):
            found = [a for argument in call.args for item in flow.held(argument) for a in tracing(item, call)]
            yield from ((call, application) for application in found[:1])


def _converts(name: str) -> bool:
    last = name.rpartition(".")[2]
    is_known = operations.SYNONYMS.get(last, last) in operations.EFFECTS or name.startswith("numpy.linalg.")
    return is_known and last not in numpy.ACCEPT_TRACERS and not last.endswith("_like")


def squared_norms(module: Module) -> Iterator[tuple[Value, Value]]:
    """Squares of a JAX Euclidean norm of something that is differentiated, with the norm."""
    for square in module.operations(Op.POWER, Op.SQUARE, Op.MULTIPLY):
        norm, other = (*square.inputs, square, square)[:2]
        if square.op is norm.op is Op.MULTIPLY and other in norm.inputs:  # `weight * norm * norm`
            norm = other
        if norm.op is not Op.NORM or norm.library != "jax" or norm.call is None:
            continue
        is_squared = {"square": True, "power": other.constant == 2, "multiply": other is norm}[square.op]
        if is_squared and norm.call.constant(1, "ord", None) in (None, 2, "fro") and _is_differentiated(module, square):
            yield square, norm


def _is_differentiated(module: Module, value: Value) -> bool:
    applications = [application for application in value.context.transforms if application.transform.differentiates]
    if not applications:
        return any(value in gradients.ingredients(module, o.value) for o in gradients.named_objectives(module))
    given = {
        part
        for application in applications
        for position in application.differentiated
        for argument in application.call.args[position : position + 1]
        for part in flow.members(argument)
    }
    parts = flow.sources(value, stop=lambda part: part.op is Op.STOP_GRADIENT)
    is_live = any(part.tracer in applications or part in given or part.role is not None for part in parts)
    is_entry = any(application.call.synthetic for application in applications)
    return (is_live or is_entry) and gradients.reaches_loss(module, value)
