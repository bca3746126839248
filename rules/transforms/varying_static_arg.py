from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from mllint.api import Finding, Module, Premise, Severity, rule, syntax
from mllint.domain.context import Application, Loop
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Container, Instance, Value
from mllint.libraries.shared import transforms
from mllint.queries import repetition, statics

from . import _calling


class VaryingArgument(NamedTuple):
    application: Application
    argument: Value
    culprit: Value
    """The argument itself, or the field of it that changes."""
    loop: Loop


@rule("MLL204", "varying-static-arg", Severity.WARNING)
def check(module: Module) -> Iterator[Finding]:
    """A compiled function gets a Python value that changes on every step.

    A static argument of `jax.jit`, and any Python value given to `tf.function` or `eqx.filter_jit`, is part of the
    cache key. A loop counter, a decaying rate, a fresh lambda or a fresh Optax transformation therefore compiles the
    function again each time.

    Bad:
    ```python
    import tensorflow as tf

    @tf.function
    def scaled(x, step):
        return x * 0.99**step

    for step in range(100):
        scaled(tf.ones(3), float(step))
    ```

    Good:
    ```python
    import tensorflow as tf

    @tf.function
    def scaled(x, step):
        return x * 0.99**step

    for step in range(100):
        scaled(tf.ones(3), tf.constant(float(step)))
    ```

    Only `--preview` reports an argument that is marked static and may take few values: an index into a collection, or a
    size that `.item()` reads.

    Not reported: values that change only between seeds, settings or whole runs; functions with an `input_signature`.

    Fix: unsafe; passes a number as a tensor or array, for `tf.function` and `filter_jit`, when the function only
    computes with it. A static argument must be hashable, so it gets no fix: stop marking it static.
    """
    for application, argument, culprit, loop in varying_arguments(module):
        call = application.call
        node, takes_arrays = call.node_of(argument), application.transform.library in _calling.TAKE_ARRAYS
        name = syntax.label(node) if node else "an argument"
        advice = "make it once, outside the loop"
        if culprit.is_python_number:
            advice = (
                "pass it as a tensor or array" if takes_arrays else "pass it as an ordinary argument, not a static one"
            )
        what = f"`{name}`" if culprit is argument else f"`{culprit.label}` in `{name}`"
        is_hot = not repetition.has_few_turns(loop) and repetition.pace(call, loop) is repetition.Pace.EVERY_STEP
        yield Finding(
            call,
            f"{what} is a new static value each time, so `{call.title}` compiles again",
            advice,
            because=[
                Premise("it is compiled here, for each static value", True, at=application.transformed),
                Premise("the value changes in this loop", is_hot, at=loop),
                Premise("one compile serves few calls", not repetition.is_amortised(module, call, loop)),
            ],
            fix=partial(_calling.pass_as_array, module, application, argument),
            cause=loop,
            preview=not application.transform.python_is_static and _may_take_few_values(culprit, loop),
        )


def _may_take_few_values(number: Value, loop: Loop) -> bool:
    """Indices and sizes are made static on purpose, and each is compiled once however often it comes back."""
    if not number.is_python_number:
        return False
    if number.call is not None and number.call.method == "item":
        return True
    if number.dtype == "float" or loop.iterable is None:
        return False
    bounds = (*loop.iterable.inputs, *(loop.iterable.call.values if loop.iterable.call else ()))
    return any(bound.op is Op.SIZE for bound in bounds)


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
        loops = [loop for loop in call.loops if loop not in built.context.loops]
        if loops and "input_signature" not in built.call.kwargs:
            for argument, culprit in _static_parts(application):
                if (
                    loop := next((loop for loop in reversed(loops) if statics.changes_in(module, culprit, loop)), None)
                ) is not None:
                    yield VaryingArgument(application, argument, culprit, loop)


def _static_parts(application: Application) -> Iterator[tuple[Value, Value]]:
    call, transform = application.call, application.transform
    static = transforms.static_arguments(application.transformed) or set()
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
