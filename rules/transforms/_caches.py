"""Whether a rebuilt transform finds its earlier compilation, and whether one build could serve every call."""

from __future__ import annotations

import libcst as cst

from mllint.domain.context import Activation, Application, Loop, Site
from mllint.domain.kinds import Rebuild, Role
from mllint.domain.ops import Op
from mllint.domain.values import CALLABLES, Bound, Function, Partial, Transformed, Value


def uses(built: Transformed) -> list[Application]:
    """The calls of it that the code makes."""
    found = [application for application in built.applications if not application.call.synthetic]
    return found[1:] if built.name == "torch.jit.trace" else found  # tracing makes the first itself


def first_use(built: Transformed, text: str) -> tuple[Site, str] | None:
    return next(((use.call, text) for use in uses(built)), None)


def misses(built: Transformed, scope: Loop | Activation) -> bool:
    """Whether building it again in each round of `scope` compiles again."""
    rebuild = built.transform.rebuild
    if built.name == "torch.jit.script" and built.function.role is Role.MODEL:
        return True
    if rebuild is Rebuild.CACHED:
        backend = built.call.kwargs.get("backend")
        return type(backend) is Function and backend.is_within(scope)
    return rebuild is Rebuild.RECOMPILES or _is_fresh(built, built.function, scope)


def _is_fresh(built: Transformed, function: Value, scope: Loop | Activation) -> bool:
    """Whether the transform is given another function object each time."""
    if function.op is Op.JOIN:
        return all(_is_fresh(built, option, scope) for option in function.inputs)
    sees_through = built.transform.rebuild is Rebuild.RECOMPILES_FRESH_CLOSURE
    if function.op is Op.ATTRIBUTE:
        return _is_method(function) and not sees_through and type(built.call.node_of(function)) is cst.Attribute
    if not function.is_within(scope):
        return False
    if sees_through and isinstance(function, Bound | Partial | Transformed):
        is_own = function.call is None or function.call.name.startswith("equinox.")
        return not is_own or _is_fresh(built, function.function, scope)
    return isinstance(function, CALLABLES) or function.op is Op.PULLBACK


def _is_method(attribute: Value) -> bool:
    """`apply` is a bound method in linen, but a stored function in Haiku."""
    if attribute.inputs[0].role is Role.MODEL:
        return attribute.key in ("apply", "init", "__call__")
    imports_haiku = "haiku" in attribute.tree.text
    return attribute.key == "apply" and attribute.inputs[0].role is None and not imports_haiku


def is_unclear(built: Transformed) -> bool:
    """Whether a compiler is given an unknown object's attribute, which may or may not be a new bound method."""
    return built.transform.traces and built.function.op is Op.ATTRIBUTE and not _is_method(built.function)


def reason(built: Transformed) -> str:
    """In words, why the cache misses."""
    function = built.function
    if built.transform.rebuild is Rebuild.RECOMPILES or function.role is Role.MODEL:
        return "it keeps no cache between builds"
    kinds = {Bound: "bound method", Partial: "partial", Transformed: "transformed function"}
    kind = "lambda" if function.name == "<lambda>" else kinds.get(type(function), "function object")
    return f"it is given a new {kind} each time"
