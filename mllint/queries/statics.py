"""Python values that a compiled function is specialised on, and that keep changing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mllint.domain.context import Application, Loop
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Container, Function, Instance, Partial, Value
from mllint.interpreter.calls import tracing
from mllint.queries import flow, repetition
from mllint.queries.module import Module

_ARITHMETIC = (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.DIVIDE, Op.POWER, Op.NEGATIVE, Op.SCALAR, Op.FORMAT)


class VaryingArgument(NamedTuple):
    application: Application
    argument: Value
    culprit: Value
    """The argument itself, or the field of it that changes."""
    loop: Loop


def varying_arguments(module: Module) -> Iterator[VaryingArgument]:
    for application in module.record.applications:
        call, built = application.call, application.transformed
        if (
            not application.transform.traces
            or application.transform.control_flow
            or call.context.trace
            or call.synthetic
        ):
            continue
        loops = [loop for loop in call.loops if loop not in built.context.loops and not _is_small_set(loop)]
        if loops and "input_signature" not in built.call.kwargs:
            for argument, culprit in _static_parts(application):
                if (loop := next((loop for loop in loops if changes_in(module, culprit, loop)), None)) is not None:
                    yield VaryingArgument(application, argument, culprit, loop)


def _is_small_set(loop: Loop) -> bool:
    return repetition.is_short(loop) or repetition.lists_options(loop)


def _static_parts(application: Application) -> Iterator[tuple[Value, Value]]:
    call, transform = application.call, application.transform
    static = tracing.static_arguments(application.transformed) or set()
    for slot, argument in (*enumerate(call.args), *call.kwargs.items()):
        is_static = transform.python_is_static or slot in static
        for part in _fields(argument):
            # An optimizer's update rule is a static field of the state that holds it.
            if is_static or (part is not argument and part.role is Role.GRADIENT_TRANSFORMATION):
                yield argument, part


def _fields(value: Value, depth: int = 0) -> Iterator[Value]:
    yield value
    parts: list[Value] = []
    if type(value) is Container:
        parts = value.contents()
    elif type(value) is Instance and value.cls is not None:
        parts = list((value.members or {}).values()) if value.cls.has_fields else []
    elif value.role in (Role.OPTIMIZER, Role.TRAIN_STATE) and value.library != "keras":
        parts = [part for part in value.inputs if part.role is Role.GRADIENT_TRANSFORMATION]
    for part in parts if depth < 2 else ():
        yield from _fields(part, depth + 1)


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
