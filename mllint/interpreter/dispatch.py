"""Evaluates a call: first-party code is followed, and library code is modelled from the tables."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.context import Guard
from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Bound, Class, Container, External, Function, Instance, Partial, Transformed, Value
from mllint.frameworks import catalogue
from mllint.interpreter import (
    attributes,
    branches,
    classes,
    container_methods,
    containers,
    expressions,
    functions,
    standard_library,
)
from mllint.interpreter.calls import arrays, control_flow, data, frames, losses, models, objects, tracing, training  # noqa: F401
from mllint.interpreter.calls.registry import FUNCTIONS, METHODS

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_MOST_ALTERNATIVES = 4
_DEEPEST_NESTING = 100


def evaluate_call(run: Run, node: cst.Call) -> Value:
    callee = expressions.evaluate(run, node.func)
    args: list[Value] = []
    kwargs: dict[str, Value] = {}
    spread: list[Value] = []
    for argument in node.args:
        value = expressions.evaluate(run, argument.value)
        if argument.keyword is not None:
            kwargs[argument.keyword.value] = value
        elif not argument.star:
            (spread if spread else args).append(value)
        elif argument.star == "*" and type(value) is Container and value.items is not None and not spread:
            args += value.items
        elif argument.star == "**" and type(value) is Container and value.kind == "dict":
            kwargs.update((key, entry) for key, entry in (value.entries or {}).items() if type(key) is str)
            if value.element is not None:
                spread.append(value)
        else:
            containers.consume(run, value, argument.value)
            spread.append(value)
    call = Call(run, node, callee, args, kwargs)
    call.written = call
    if spread:
        call.has_unknown_arguments, call.spread = True, tuple(spread)
    return _perform(run, call)


def invoke(run: Run, node: cst.CSTNode, callee: Value, args: list[Value], *, synthetic: bool = False) -> Value:
    """A call that the code does not spell: a property's, a callback's, or one made up to reach a function."""
    call = Call(run, node, callee, args, {})
    call.synthetic = call.has_unknown_arguments = synthetic
    return _perform(run, call)


def relay(run: Run, call: Call, callee: Value, args: list[Value], kwargs: dict[str, Value] | None = None) -> Value:
    """Pass a call on, as a bound method, a partial or a model does."""
    inner = Call(run, call.node, callee, args, call.kwargs if kwargs is None else kwargs)
    inner.written, inner.synthetic, inner.traced_by = call.written, call.synthetic, call.traced_by
    inner.has_unknown_arguments, inner.spread = call.has_unknown_arguments, call.spread
    result = _perform(run, inner)
    call.followed, call.opaque = inner.followed, inner.opaque
    return result


def result_of(run: Run, call: Call, op: Op = Op.CALL, *extra: Value) -> Value:
    """A new value that depends on everything the call was given."""
    receiver = () if call.receiver is None else (call.receiver,)
    value = Value(run, call.node, op, (*receiver, *extra, *call.args, *call.kwargs.values(), *call.spread))
    value.call = call
    return value


def opaque(run: Run, call: Call) -> Value:
    call.opaque = True
    return result_of(run, call, Op.CALL, call.callee)


def _perform(run: Run, call: Call) -> Value:
    run.record.calls.append(call)
    run.nesting += 1  # wrappers can refer to each other in a circle
    call.result = (
        _dispatch(run, call, call.callee)
        if run.nesting < _DEEPEST_NESTING and not run.is_exhausted
        else opaque(run, call)
    )
    run.nesting -= 1
    call.end = run.time
    return call.result


def _dispatch(run: Run, call: Call, callee: Value) -> Value:
    if type(callee) is External:
        return _library_call(run, call, callee.name)
    if type(callee) is Function:
        return functions.follow(run, call, callee)
    if type(callee) is Bound:
        function = callee.function
        _note_method(run, call, callee.receiver, function.name if type(function) is Function else "")
        return relay(run, call, function, [callee.receiver, *call.args])
    if type(callee) is Partial:
        call.has_unknown_arguments |= bool(callee.call and callee.call.has_unknown_arguments)
        return relay(run, call, callee.function, [*callee.args, *call.args], {**callee.kwargs, **call.kwargs})
    if type(callee) is Transformed:
        return tracing.apply(run, call, callee)
    if type(callee) is Class:
        return classes.instantiate(run, call, callee)
    if callee.op is Op.JOIN:
        return _call_each(run, call, callee)
    if callee.role is Role.MODEL:
        return models.call_model(run, call, callee)
    if type(callee) is Instance and (method := attributes.method(run, callee, "__call__", call.node)) is not None:
        return relay(run, call, method, call.args)
    if callee.role is Role.LOSS:
        return losses.call_loss_object(run, call, callee)
    if callee.role is Role.OPTIMIZER:
        _note_method(run, call, callee, "__call__")
        return result_of(run, call)
    if callee.op is Op.ATTRIBUTE:
        return _method_call(run, call, callee.inputs[0], callee.key)
    if callee.op is Op.IMAGE_TRANSFORM and call.args:
        return data.apply_image_transform(run, call, callee)
    if callee.op is Op.CHECKPOINT_LOADER:
        return classes.load(run, call, callee.inputs[0])
    if callee.op is Op.NAMEDTUPLE:
        return standard_library.make_named_tuple(run, call, callee)
    if callee.op is Op.ARGUMENT and callee.unwrapped is not callee:
        return relay(run, call, callee.unwrapped, call.args)
    return opaque(run, call)


def _call_each(run: Run, call: Call, callee: Value) -> Value:
    if callee.role is Role.MODEL:
        run.record.model_calls.append(call)
    if len(callee.inputs) > _MOST_ALTERNATIVES:
        return opaque(run, call)
    guards = (Guard(callee, number, call.node) for number in range(len(callee.inputs)))
    options = (partial(relay, run, call, option, call.args) for option in callee.inputs)
    return branches.choice(run, list(zip(guards, options, strict=True)))


def _note_method(run: Run, call: Call, receiver: Value, method: str) -> None:
    call.receiver, call.method = receiver, method
    run.record.calls_by_method[method].append(call)


def _library_call(run: Run, call: Call, name: str) -> Value:
    call.name = name
    run.record.calls_by_name[name].append(call)
    result = None
    if name in FUNCTIONS:
        result = FUNCTIONS[name](run, call)
    elif name in catalogue.TRANSFORMS:
        result = tracing.build(run, call)
    elif (kind := catalogue.kind_of(name)) is not None:
        result = objects.construct(run, call, kind)
    elif name in catalogue.LOSSES or losses.is_loss_function(name):
        result = losses.call_loss(run, call, name, call)
    else:
        namespace, _, last = name.rpartition(".")
        if namespace in catalogue.NAMESPACES:
            result = arrays.call_function(run, call, catalogue.NAMESPACES[namespace], last)
        else:
            result = data.call_source(run, call)
    return result or result_of(run, call)


def _method_call(run: Run, call: Call, receiver: Value, method: str) -> Value:
    _note_method(run, call, receiver, method)
    if type(receiver) is Container:
        return container_methods.call_method(run, call, receiver) or result_of(run, call)
    if receiver.role in METHODS and (result := METHODS[receiver.role](run, call, receiver)) is not None:
        return result
    if method in ("replace", "_replace") and type(receiver) is Instance and receiver.cls and receiver.cls.has_fields:
        return classes.replace(run, call, receiver, receiver.cls)
    if receiver.library == "pandas":
        return frames.call_method(run, call, receiver) or result_of(run, call)
    result = training.call_by_convention(run, call, receiver)
    if result is None and type(receiver) is not Instance:
        result = arrays.call_method(run, call, receiver) or container_methods.call_unknown_method(run, call, receiver)
        result = result or data.call_unknown_pipeline(run, call, receiver)
    if result is None:
        is_library_object = receiver.library is not None and (type(receiver) is not Instance or receiver.cls is None)
        return result_of(run, call) if is_library_object else opaque(run, call)
    return result
