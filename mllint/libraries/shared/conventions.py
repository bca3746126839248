"""Methods whose names say what they do, whatever is known of the receiver."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import CALLABLES, Container, Value
from mllint.interpreter import containers, dispatch

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


def parameters(run: Run, call: Call, model: Value, kind: str, op: Op = Op.PARAMETERS) -> Container:
    result = containers.of(run, call.node, kind, None, model)
    parameter = Value(run, call.node, Op.ELEMENT, (result,))
    parameter.role = Role.PARAMETER if op is Op.PARAMETERS else None
    parameter.library = {"vars": "jax", "get_weights": "numpy", "": "jax"}.get(call.method, "torch")
    result.op, result.call, result.element, result.name = op, call, parameter, call.method or call.name
    if call.method.startswith("named_"):
        name = Value(run, call.node, Op.KEY).typed("python", "str")
        result.element = containers.make(run, call.node, "tuple", [name, parameter])
    run.record.operations[op].append(result)
    return result


def _submodules(run: Run, call: Call, model: Value) -> Container:
    layer = Value(run, call.node, Op.ELEMENT, (model,))
    layer.role, layer.library = Role.MODEL, "torch"
    pair = containers.make(run, call.node, "tuple", [Value(run, call.node, Op.KEY).typed("python", "str"), layer])
    return containers.of(run, call.node, "iterable", pair if call.method.startswith("named_") else layer, model)


def call_method(run: Run, call: Call, receiver: Value) -> Value | None:
    method = call.method
    if receiver.role is Role.VARIABLE and method.startswith("assign"):
        containers.note_mutation(run, call.node, receiver, call.args[0] if call.args else receiver).call = call
        return receiver
    if receiver.role is Role.VARIABLE and method == "numpy":
        return dispatch.result_of(run, call, Op.NUMPY).typed("numpy", receiver.dtype)
    if method in ("parameters", "named_parameters"):
        return parameters(run, call, receiver, "generator")
    if method in ("modules", "named_modules", "children", "named_children") and not call.args:
        return _submodules(run, call, receiver)
    if method == "vars" and not call.args:
        return parameters(run, call, receiver, "dict")
    if method == "state_dict" and receiver.role in (Role.MODEL, None):
        is_live = call.constant(None, "keep_vars", False) is not False
        return parameters(run, call, receiver, "dict", Op.PARAMETERS if is_live else Op.STATE_DICT)
    if method == "get_weights" and not call.args:
        return parameters(run, call, receiver, "list", Op.GET_WEIGHTS)
    if method in ("train", "eval") and len(call.values) <= 1 and all(v.dtype == "bool" for v in call.values):
        return receiver
    if method == "step" and call.values and isinstance(call.values[0], CALLABLES):
        return dispatch.invoke(run, call.node, call.values[0], [])  # an optimizer's closure
    if method == "scale" and len(call.args) == 1 and receiver.role in (Role.SCALER, None):
        return dispatch.result_of(run, call, Op.SCALE_LOSS, call.args[0]).like(call.args[0])
    if call.action is not None or (method == "step" and not call.values):
        return dispatch.result_of(run, call)
    return None


def is_pipeline_map(call: Call, receiver: Value) -> bool:
    """`map` on an unknown object is `tf.data`'s when its options, or the call before it, say so."""
    earlier = receiver.call.method if receiver.call else ""
    is_pipeline = "num_parallel_calls" in call.kwargs or earlier in ("batch", "prefetch", "cache", "padded_batch")
    return call.method == "map" and is_pipeline
