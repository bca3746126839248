"""Evaluates a call: first-party code is followed, and library code is modelled from the tables."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.escapes import Reason
from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.rows import Row
from mllint.domain.values import Bound, Class, Container, External, Function, Instance, Partial, Value
from mllint.interpreter import (
    attributes,
    choices,
    classes,
    container_methods,
    containers,
    escaping,
    expressions,
    functions,
    standard_library,
)

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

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


def opaque(run: Run, call: Call, reason: Reason = Reason.UNKNOWN_CALLEE) -> Value:
    call.opaque = True
    escaping.note_call(run, call, reason)
    return result_of(run, call, Op.CALL, call.callee)


def _perform(run: Run, call: Call) -> Value:
    run.record.calls.append(call)
    run.nesting += 1  # wrappers can refer to each other in a circle
    call.result = (
        _dispatch(run, call, call.callee)
        if run.nesting < _DEEPEST_NESTING and not run.is_exhausted
        else opaque(run, call, Reason.BUDGET)
    )
    run.nesting -= 1
    call.end = run.time
    return call.result


def _dispatch(run: Run, call: Call, callee: Value) -> Value:
    if type(callee) is External:
        return _library_call(run, call, callee)
    if type(callee) is Function:
        return functions.follow(run, call, callee)
    if type(callee) is Bound:
        function = callee.function
        note_method(run, call, callee.receiver, function.name if type(function) is Function else "")
        return relay(run, call, function, [callee.receiver, *call.args])
    if type(callee) is Partial:
        call.has_unknown_arguments |= bool(callee.call and callee.call.has_unknown_arguments)
        return relay(run, call, callee.function, [*callee.args, *call.args], {**callee.kwargs, **call.kwargs})
    if type(callee) is Class:
        return classes.instantiate(run, call, callee)
    if callee.op is Op.JOIN:
        return choices.call_each(run, call, callee)
    is_plain_object = type(callee) is Instance and callee.role is not Role.MODEL
    if is_plain_object and (method := attributes.method(run, callee, "__call__", call.node)) is not None:
        return relay(run, call, method, call.args)
    if (result := run.libraries.call_object(run, call, callee)) is not None:
        return result
    if callee.op is Op.ATTRIBUTE:
        return _method_call(run, call, callee.inputs[0], callee.key)
    if callee.op is Op.CHECKPOINT_LOADER:
        return classes.load(run, call, callee.inputs[0])
    if callee.op is Op.NAMEDTUPLE:
        return standard_library.make_named_tuple(run, call, callee)
    if callee.op is Op.ARGUMENT and callee.unwrapped is not callee:
        return relay(run, call, callee.unwrapped, call.args)
    return opaque(run, call)


def note_method(run: Run, call: Call, receiver: Value, method: str) -> None:
    call.receiver, call.method = receiver, method
    run.record.calls_by_method[method].append(call)


def note_row(run: Run, call: Call, row: Row | None) -> None:
    if row is not None:
        call.row = row
        if row.action is not None:
            run.record.calls_by_action[row.action].append(call)
        for trait in row.traits:
            run.record.calls_by_trait[trait].append(call)


def _library_call(run: Run, call: Call, callee: External) -> Value:
    name = call.name = callee.name
    run.record.calls_by_name[name].append(call)
    note_row(run, call, callee.row)
    model = standard_library.MODELS.get(name)
    if (result := (model or run.libraries.call_function)(run, call)) is not None:
        return result
    if model is None and call.row is None and name.partition(".")[0] not in sys.stdlib_module_names:
        if not run.libraries.names.is_pure(name):
            return opaque(run, call, Reason.UNKNOWN_LIBRARY)
        escaping.note_call(run, call, Reason.NO_ROW)
    return result_of(run, call)


def _method_call(run: Run, call: Call, receiver: Value, method: str) -> Value:
    note_method(run, call, receiver, method)
    if type(receiver) is Container:
        return container_methods.call_method(run, call, receiver) or result_of(run, call)
    if (result := run.libraries.call_method(run, call, receiver)) is not None:
        return result
    if method in ("replace", "_replace") and type(receiver) is Instance and receiver.cls and receiver.cls.has_fields:
        return classes.replace(run, call, receiver, receiver.cls)
    if type(receiver) is not Instance and (result := container_methods.call_unknown_method(run, call, receiver)):
        return result
    if call.row is None:
        if receiver.library is None or (type(receiver) is Instance and receiver.cls is not None):
            return opaque(run, call)
        escaping.note_call(run, call, Reason.NO_ROW)
    return result_of(run, call)
