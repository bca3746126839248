"""Python values that a compiled function is specialised on, and that keep changing."""

from __future__ import annotations

from mllint.domain.context import Loop
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Function, Partial, Value
from mllint.queries import flow
from mllint.queries.module import Module

_ARITHMETIC = (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.DIVIDE, Op.POWER, Op.NEGATIVE, Op.SCALAR, Op.FORMAT)


def changes_in(module: Module, value: Value, loop: Loop) -> bool:
    """Whether `value` is a Python object that is another one on each iteration, without bound."""
    if type(value) is Function or type(value) is Partial or value.role is Role.GRADIENT_TRANSFORMATION:
        return loop in value.context.loops
    if not value.is_python_number and value.op is not Op.FORMAT:
        return False
    updated = {
        number
        for write in flow.between(module.record.writes, loop.time, loop.end)
        if write.previous is not None and write.value.is_python_number and _is_unbounded_arithmetic(write.value)
        and flow.depends_on(write.value, write.previous)
        for number in (write.previous, write.value)
    }  # fmt: skip
    for part in flow.sources(value, stop=lambda part: not _is_unbounded_arithmetic(part)):
        is_counter = part.loop is loop and _is_count(part)
        is_measured = part.op is Op.SCALAR and part.dtype == "float" and loop in part.context.loops and not all(
            source.is_python_number for source in part.inputs
        )  # fmt: skip
        is_drawn = part.call is not None and part.call.name.startswith("random.") and loop in part.context.loops
        if is_counter or is_drawn or part in updated or (is_measured and part.inputs[0].made_in(loop)):
            return True
    return False


def _is_count(value: Value) -> bool:
    """An element of a range, also through `reversed`, `zip` and their kin."""
    while value.op is Op.ELEMENT and value.inputs:
        value = value.inputs[0]
    return value.op is Op.COUNTER


def _is_unbounded_arithmetic(value: Value) -> bool:
    """A clamped float, as in a warm-up, still takes many values; a clamped int does not."""
    is_clamped_float = value.op in (Op.MIN, Op.MAX) and value.dtype == "float"
    return value.library == "python" and (value.op in _ARITHMETIC or is_clamped_float)
