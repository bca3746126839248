"""What properties make each time they are read."""

from __future__ import annotations

from collections.abc import Iterator

from mllint.domain.context import Activation
from mllint.domain.events import Write
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Container, Value
from mllint.frameworks import operations
from mllint.frameworks.operations import Effect
from mllint.queries import flow, ownership, purpose, repetition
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
def _reads(module: Module) -> list[Activation]:
    return [a for a in module.record.activations if a.function.binding == "property" and a.result is not None]


def _made_by(getter: Activation) -> list[Value]:
    """What the property computes for its result, earliest first."""
    assert getter.result is not None
    found = flow.sources(getter.result, stop=lambda value: getter not in value.stack())
    return sorted((value for value in found if getter in value.stack()), key=lambda value: value.time)


def _is_cached(module: Module, getter: Activation, made: list[Value]) -> bool:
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


def _allocation(getter: Activation, made: list[Value]) -> Value | None:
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


def allocations(module: Module) -> Iterator[tuple[Value, Activation]]:
    for getter in _reads(module):
        made = _made_by(getter)
        allocation = _allocation(getter, made)
        if allocation is None or _is_cached(module, getter, made) or purpose.returns_fresh_by_design(getter.function):
            continue
        assert getter.result is not None
        is_trained = any(
            part.role in (Role.PARAMETER, Role.VARIABLE) or part.op is Op.PARAMETERS
            for part in flow.sources(getter.result)
        )
        is_statistic = _is_summary(getter.result) or _only_feeds_a_computation(module, allocation, getter)
        has_choice = len(getter.returned) > 1 or getter.result.op is Op.JOIN
        is_fallback = has_choice and repetition.happens_once(allocation, getter)
        if not (is_trained or is_statistic or is_fallback) and not repetition.may_be_traced(module, allocation):
            yield allocation, getter


def _is_summary(result: Value) -> bool:
    while result.op in (Op.ITEM, Op.ATTRIBUTE, Op.SQUEEZE) and result.inputs:
        result = result.inputs[0]
    return result.is_python_number or operations.EFFECTS.get(result.op) is Effect.REDUCE


def _only_feeds_a_computation(module: Module, allocation: Value, getter: Activation) -> bool:
    """A solver, a sum or the project's own code takes the array, and costs more than making it."""
    for call in flow.passed_to(module, allocation):
        is_heavy = call.followed is not None or call.opaque or ".linalg." in call.name or call.result.shape == ()
        if call.is_within(getter) and is_heavy:
            return True
    return False


def lost_writes(module: Module) -> Iterator[tuple[Value, Activation, Write]]:
    """Writes straight into what a property returns, when that is a new array."""
    for getter in _reads(module):
        assert getter.result is not None
        writes = [w for w in flow.writes_to(module, getter.result) if getter not in w.stack() and w.kind != "attribute"]
        if writes:
            made = _made_by(getter)
            allocation = _allocation(getter, made)
            if allocation is not None and not _is_cached(module, getter, made):
                yield from ((allocation, getter, w) for w in writes if w.tree.contains(w.node, getter.call.node))


def trainable_state(module: Module) -> Iterator[tuple[Value, Activation]]:
    """Parameters, variables and layers that a property builds for its result."""
    for getter in _reads(module):
        owner = getter.function.owner
        if getter.function.cached and (owner is None or owner.instance_role is not Role.MODEL):
            continue  # it is one object, and nothing else would have registered it
        made = _made_by(getter)
        if not any(flow.is_kept(module, value) for value in made):
            for value in sorted(made, key=lambda value: value.op is not Op.PARAMETER_OF):
                is_direct = not any(purpose.is_constructor(a.function) for a in value.stack() if a.start > getter.start)
                if is_direct and ownership.is_new_state(value) and ownership.has_weights(value, getter):
                    yield value, getter
                    break
