"""The calls that training is made of, and the frameworks that run a training loop for the code."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import CALLABLES, Container, Instance, Value
from mllint.frameworks import jax, tensorflow, torch
from mllint.interpreter import attributes, containers, dispatch, loops, modules
from mllint.interpreter.calls import models, tracing
from mllint.interpreter.calls.registry import handles, handles_methods_of

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


def _parameters(run: Run, call: Call, model: Value, kind: str, op: Op = Op.PARAMETERS) -> Container:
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


def call_by_convention(run: Run, call: Call, receiver: Value) -> Value | None:
    """Methods whose names say what they are, whatever is known of the receiver."""
    method = call.method
    if method in torch.COLLECTORS:
        return _parameters(run, call, receiver, "generator")
    if method in torch.SUBMODULE_WALKS and not call.args:
        return _submodules(run, call, receiver)
    if method == "vars" and not call.args:
        return _parameters(run, call, receiver, "dict")
    if method == "state_dict" and receiver.role in (Role.MODEL, None):
        is_live = call.constant(None, "keep_vars", False) is not False
        return _parameters(run, call, receiver, "dict", Op.PARAMETERS if is_live else Op.STATE_DICT)
    if method == "get_weights" and not call.args:
        return _parameters(run, call, receiver, "list", Op.GET_WEIGHTS)
    if method in ("train", "eval") and len(call.values) <= 1 and all(v.dtype == "bool" for v in call.values):
        return receiver
    if method == "step" and call.values and isinstance(call.values[0], CALLABLES):
        return dispatch.invoke(run, call.node, call.values[0], [])  # an optimizer's closure
    if method == "scale" and len(call.args) == 1 and receiver.role in (Role.SCALER, None):
        return dispatch.result_of(run, call, Op.SCALE_LOSS, call.args[0]).like(call.args[0])
    if method == "prepare" and len(call.args) > 1 and not call.has_unknown_arguments:
        return containers.make(run, call.node, "tuple", call.args)  # Accelerate hands its arguments back
    if method in ("backward", "zero_grad", "unscale_") or (method == "step" and not call.values):
        return dispatch.result_of(run, call)
    return None


@handles(*jax.STATE_COLLECTORS)
def _state(run: Run, call: Call) -> Value | None:
    return _parameters(run, call, call.args[0], "dict") if call.args else None


@handles(*torch.CLIPS)
def _clip(run: Run, call: Call) -> None:
    if (parameters := call.argument(0, "parameters")) is not None:
        containers.consume(run, parameters, call.node_of(parameters) or call.node)


@handles("torch.autograd.grad")
def _autograd(run: Run, call: Call) -> Value:
    return dispatch.result_of(run, call, Op.GRADIENT)


@handles_methods_of(Role.TAPE)
def _tape(run: Run, call: Call, tape: Value) -> Value | None:
    return dispatch.result_of(run, call, Op.GRADIENT) if call.method in ("gradient", "jacobian") else None


@handles_methods_of(Role.VARIABLE)
def _variable(run: Run, call: Call, variable: Value) -> Value | None:
    if call.method.startswith("assign"):
        containers.note_mutation(run, call.node, variable, call.args[0] if call.args else variable).call = call
        return variable
    return dispatch.result_of(run, call, Op.NUMPY).typed("numpy", variable.dtype) if call.method == "numpy" else None


@handles(f"{jax.TRAIN_STATE}.create")
def _train_state(run: Run, call: Call) -> Value:
    state = Instance(run, call.node, Op.INSTANCE, call.values)
    state.role, state.library, state.name, state.call = Role.TRAIN_STATE, "flax", jax.TRAIN_STATE, call
    state.members = dict(call.kwargs)
    return state


@handles_methods_of(Role.TRAIN_STATE)
def _update_train_state(run: Run, call: Call, state: Value) -> Value | None:
    if call.method not in ("apply_gradients", "replace"):
        return None
    updated = Instance(run, call.node, Op(call.method), (state, *call.values))
    updated.role, updated.library, updated.name, updated.call = state.role, state.library, state.name, call
    updated.members = {**state.copied_members(), **call.kwargs}
    for name in ("params", "opt_state", "step", "grads") if call.method == "apply_gradients" else ():
        updated.members.pop(name, None)
    return updated


@handles_methods_of(Role.TRAINER)
def _lightning_fit(run: Run, call: Call, trainer: Value) -> Value | None:
    model = call.argument(0, "model")
    if call.method != "fit" or model is None:
        return None
    if trainer.call is not None and "precision" in trainer.call.kwargs:
        for part in models.submodules(model):
            part.dtype = None
    source = call.argument(1, "train_dataloaders", "datamodule") or model
    if any(attributes.method(run, o, hook, call.node) for o in (source, model) for hook in torch.BATCH_TRANSFER_HOOKS):
        return None
    for hook in ("setup", "train_dataloader"):
        if (method := attributes.method(run, source, hook, call.node)) is not None:
            made = dispatch.invoke(run, call.node, method, [], synthetic=True)
            source = made if hook == "train_dataloader" else source
    step = attributes.method(run, model, "training_step", call.node)
    if step is not None and source.element is not None:
        batch = containers.next_of(run, source, call.node, None)
        loops.repeat(run, call.node, source, lambda: dispatch.invoke(run, call.node, step, [batch], synthetic=True))
    return dispatch.result_of(run, call)


def keras_method(run: Run, call: Call, model: Value) -> Value | None:
    if call.method == "compile":
        if call.constant(None, "run_eagerly", False) is not False:
            run.eager_models.add(model)
        if (loss := call.argument(1, "loss")) is not None:
            _compile(run, call, model, loss)
    elif call.method == "fit":
        loops.repeat(run, call.node, None, lambda: _fit_epoch(run, call, model))
    else:
        return None
    return dispatch.result_of(run, call)


def _compile(run: Run, call: Call, model: Value, given: Value) -> None:
    loss = modules.external(run, f"keras.losses.{given.constant}") if type(given.constant) is str else given
    loss = attributes.method(run, loss, "call", call.node) or loss
    if isinstance(loss, CALLABLES):
        if model not in run.eager_models:
            run.compiled_losses[model] = tracing.transformed(run, call, tensorflow.COMPILED_LOSS, loss)
    elif type(loss) is not Container:
        prediction = dispatch.invoke(run, call.node, model, [Value(run, call.node, Op.INPUT)])
        dispatch.invoke(run, call.node_of(given) or call.node, loss, [Value(run, call.node, Op.INPUT), prediction])


def _fit_epoch(run: Run, call: Call, model: Value) -> Value:
    if type(model) is Instance and model not in run.eager_models:
        step = attributes.method(run, model, "train_step", call.node) or model
        traced = tracing.transformed(run, call, tensorflow.FIT, step)
        dispatch.invoke(run, call.node, traced, [Value(run, call.node, Op.INPUT)])
    if model in run.compiled_losses:
        dispatch.invoke(run, call.node, run.compiled_losses[model], [], synthetic=True)
    callbacks = call.kwargs.get("callbacks")
    for callback in callbacks.contents() if type(callbacks) is Container else ():
        if type(callback) is Instance and callback.members is not None:
            callback.members["model"] = model
        given = callback.call.kwargs if callback.call and callback.call.name == tensorflow.LAMBDA_CALLBACK else {}
        for hook in tensorflow.CALLBACK_HOOKS:
            if (method := given.get(hook) or attributes.method(run, callback, hook, call.node)) is not None:
                dispatch.invoke(run, call.node, method, [], synthetic=True)
    return model
