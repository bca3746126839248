"""What properties make each time they are read."""

from __future__ import annotations

from mllint.domain import operations
from mllint.domain.context import Activation
from mllint.domain.operations import Effect
from mllint.domain.ops import Op
from mllint.domain.values import Container, Value
from mllint.queries import flow, purpose
from mllint.queries.module import Module, remembered

_SHARING = (
    Op.ASARRAY,
    Op.ASANYARRAY,
    Op.AS_TENSOR,
    Op.FROM_NUMPY,
    Op.NUMPY,
    Op.CONVERT_TO_TENSOR,
    Op.ASCONTIGUOUSARRAY,
    Op.TENSOR_CLASS,
)


@remembered
def reads(module: Module) -> list[Activation]:
    return [a for a in module.record.activations if a.function.binding == "property" and a.result is not None]


def made_by(getter: Activation) -> list[Value]:
    """What the property computes for its result, earliest first."""
    assert getter.result is not None
    found = flow.sources(getter.result, stop=lambda value: getter not in value.stack())
    return sorted((value for value in found if getter in value.stack()), key=lambda value: value.time)


def is_cached(module: Module, getter: Activation, made: list[Value]) -> bool:
    return getter.function.cached or getter.function.wrapped or any(flow.is_kept(module, value) for value in made)


def _allocates(value: Value) -> bool:
    if value.op in (Op.CLONE, Op.ASTYPE):
        return value.shape != ()
    if not value.is_array:
        return False
    source = value.inputs[0] if value.inputs else value
    if value.op is Op.ITEM:
        index = value.inputs[1]
        return (type(index) is Container and index.kind == "list") or (index.is_array and bool(index.shape))
    if value.op in _SHARING:
        return type(source) is Container
    is_tiny = value.library == "numpy" and type(source) is Container and value.shape in ((1,), (2,))
    return operations.EFFECTS.get(value.op) in operations.ALLOCATING and value.shape != () and not is_tiny


def _is_each_time(value: Value, getter: Activation) -> bool:
    """Made by the property or by a plain helper of it, rather than by another property, a cache or a constructor."""
    helpers = [activation.function for activation in value.stack() if activation.start > getter.start]
    return len(helpers) < 2 and not any(
        f.cached or f.binding == "property" or purpose.is_constructor(f) for f in helpers
    )


def main_allocation(getter: Activation, made: list[Value]) -> Value | None:
    """The outermost allocation of the first statement that has one."""
    found = [value for value in made if _allocates(value) and _is_each_time(value, getter)]
    is_computed = any(
        value.op in (Op.CALL, Op.ITEM) or operations.EFFECTS.get(value.op) is Effect.REDUCE for value in made
    )
    found = [value for value in found if value.activation is getter] or ([] if is_computed else found)
    if not found:
        return None
    statement = found[0].tree.statement(found[0].node)
    return [value for value in found if value.tree.statement(value.node) is statement][-1]
