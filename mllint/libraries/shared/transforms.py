"""Building and applying transforms: `jit`, `grad`, `vmap` and their kin."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.context import Application
from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Bound, Container, Function, Partial, Transformed, Value
from mllint.interpreter import containers, dispatch
from mllint.libraries.shared import dtypes
from mllint.source import syntax

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_FUNCTION_ARGUMENTS = ("fun", "f", "func", "fn", "model")


def build(run: Run, call: Call) -> Value:
    function = call.argument(0, *_FUNCTION_ARGUMENTS)
    if function is None or function.dtype == "str":  # options now, the function later
        pending = Partial(run, call.node, Op.PARTIAL)
        pending.function, pending.args, pending.kwargs, pending.call = call.callee, [], call.kwargs, call
        return pending
    return transformed(run, call, call.name or (call.row.name if call.row else ""), function)


def transformed(run: Run, call: Call, name: str, function: Value) -> Transformed:
    built = Transformed(run, call.node, Op.TRANSFORMED, (function,))
    built.name, built.call, built.function = name, call, function
    row = built.row = run.libraries.names.row(name)
    assert row is not None and row.transform is not None
    built.transform, built.applications = row.transform, []
    run.record.builds.append(built)
    return built


def _constants(value: Value | None) -> list[object] | None:
    """`1`, `"a"` or `(1, 2)`; None when not known."""
    if value is None or value.constant is None:
        return []
    items = value.items if type(value) is Container else [value]
    return [item.constant for item in items] if items is not None and all(i.is_constant for i in items) else None


def parameter_names(function: Value) -> list[str]:
    if isinstance(function, Bound | Partial | Transformed):
        skipped = 1 if type(function) is Bound else len(function.args) if type(function) is Partial else 0
        return parameter_names(function.function)[skipped:]
    return [p.name.value for p in syntax.parameters(function.node)] if type(function) is Function else []


def static_arguments(built: Transformed) -> set[object] | None:
    """The positions and names of the static arguments; None when the options are not known."""
    options = built.call
    numbers = _constants(options.argument(None, "static_argnums", "static_broadcasted_argnums"))
    names = _constants(options.kwargs.get("static_argnames"))
    if (
        numbers is None
        or names is None
        or options.has_unknown_arguments
        or (len(options.args) > 1 and built.name == "jax.jit")
    ):
        return None
    parameters = parameter_names(built.function)
    from_end = [number for number in numbers if type(number) is int and number < 0]
    if from_end and not parameters:
        return None
    static = {*numbers, *names, *(len(parameters) + number for number in from_end)}
    for position, name in enumerate(parameters):
        if position in static or name in static:
            static |= {position, name}
    return static


def _differentiated_positions(built: Transformed) -> list[int]:
    if built.transform.library == "objax":
        return []
    given = built.call.argument(1, "argnums")
    return [0] if given is None else [n for n in _constants(given) or () if type(n) is int]


def _becomes_tracer(application: Application, position: int | None, name: str | None) -> bool:
    built, transform = application.transformed, application.transform
    if transform.differentiates:
        return position in application.differentiated
    if transform.library not in ("jax", "nnx", "objax") or (transform.library == "nnx" and _is_control_flow(built)):
        return False
    if transform.maps:
        axes = built.call.argument(1, "in_axes") if transform.library != "objax" else built
        if type(axes) is Container and axes.items is not None and position is not None and position < len(axes.items):
            axes = axes.items[position]
        return axes is None or type(axes.constant) is int
    static = static_arguments(built)
    return static is not None and position not in static and name not in static


def _is_control_flow(built: Transformed) -> bool:
    return built.transform.control_flow or built.name == "flax.nnx.scan"


def _pass(run: Run, application: Application, value: Value, position: int | None, name: str | None) -> Value:
    transform = application.transform
    if _becomes_tracer(application, position, name):
        application.tracked.append(value)
        return _wrap(run, application, value, 0)
    if transform.library in ("equinox", "tf") and transform.traces:
        application.tracked.append(value)
        if value.is_array:
            return _wrap(run, application, value, 0)
    elif transform.traces and static_arguments(application.transformed) is None:
        application.tracked.append(value)  # it may or may not be static, so nothing is said about it
    return value


def _wrap(run: Run, application: Application, value: Value, depth: int) -> Value:
    if type(value) is Container and depth < 3:
        if value.items is not None:
            return containers.make(
                run, value.node, value.kind, [_wrap(run, application, i, depth + 1) for i in value.items]
            )
        entries = {key: _wrap(run, application, item, depth + 1) for key, item in (value.entries or {}).items()}
        wrapped = containers.make_dict(run, value.node, entries)
        wrapped.op, wrapped.inputs, wrapped.kind, wrapped.keys = Op.ARGUMENT, (value,), value.kind, value.keys
        if value.element is not None:
            wrapped.element = _wrap(run, application, value.element, depth + 1)
        return wrapped
    if (
        type(value) is not Value
        or value.constant is None
        or value.dtype == "str"
        or value.role not in (None, Role.PARAMETER)
    ):
        return value
    tracer = Value(run, application.call.node, Op.ARGUMENT, (value,)).like(value)
    if application.transform.library == "tf":
        tracer.library = "tf"
        if "input_signature" in application.transformed.call.kwargs:
            tracer.dtype = tracer.origin = None
        return tracer
    tracer.tracer = application
    if value.library is not None and application.transform.library != "torch":
        is_wide = value.dtype == "float64" and not dtypes.has_x64(run)
        dtype = "float32" if is_wide or value.dtype == "float" else value.dtype
        tracer.typed("jax", dtype, None if application.transform.maps else value.shape)
    return tracer


def unseen_argument(run: Run, call: Call, value: Value, position: int | None, name: str) -> Value:
    """An argument of a transformed function that no visible caller passes."""
    application = call.traced_by
    if application is None or not call.synthetic:
        return value
    offset = len(call.args) - len(application.call.args)  # bound and partial arguments come first
    return _pass(run, application, value, None if position is None else position - offset, name)


def apply(run: Run, call: Call, built: Transformed) -> Value:
    application, transform = Application(built, call), built.transform
    call.applied = application
    built.applications.append(application)
    run.record.applications.append(application)
    if transform.differentiates:
        application.differentiated = _differentiated_positions(built)
    outer = run.context
    inner = run.context = outer.copy()
    inner.transforms = (*outer.transforms, application)
    if transform.traces and inner.trace is None:
        inner.trace = application
    args = [_pass(run, application, value, position, None) for position, value in enumerate(call.args)]
    kwargs = {name: _pass(run, application, value, None, name) for name, value in call.kwargs.items()}
    enclosing, call.traced_by = call.traced_by, application
    result = application.result = dispatch.relay(run, call, built.function, args, kwargs)
    call.traced_by, run.context, application.end = enclosing, outer, run.time

    if transform.differentiates:
        gradient = dispatch.result_of(run, call, Op.GRADIENT, result)
        has_aux = built.call.constant(None, "has_aux", False) is True
        if has_aux and not (transform.returns_value or transform.value_last) and (pair := containers.items_of(result)):
            return containers.make(run, call.node, "tuple", [gradient, pair[-1]])
        if transform.value_last:
            return containers.make(run, call.node, "tuple", [gradient, result])
        return containers.make(run, call.node, "tuple", [result, gradient]) if transform.returns_value else gradient
    if transform.maps and type(result) is Value:
        return dispatch.result_of(run, call, Op.MAPPED, result).typed(result.library, result.dtype)
    return result
