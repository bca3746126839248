"""Keras's models, and the training loop that `fit` runs for the code."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.kinds import Role, named
from mllint.domain.ops import Op
from mllint.domain.values import CALLABLES, SOME_AXES, Container, Instance, Value
from mllint.interpreter import attributes, containers, dispatch, loops, modules
from mllint.libraries.hooks import (
    handles,
    handles_calls_of,
    handles_methods_of,
)
from mllint.libraries.shared import (
    data,
    dtypes,
    models,
    transforms,
)

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_CALLBACK_HOOKS = (
    "on_epoch_begin",
    "on_batch_begin",
    "on_train_batch_begin",
    "on_batch_end",
    "on_train_batch_end",
    "on_epoch_end",
)

handles("keras.tree.map_structure")(data.map_tree)
handles("keras.backend.set_floatx", "keras.config.set_floatx")(dtypes.set_default)


@handles(*named("keras.utils", "image_dataset_from_directory text_dataset_from_directory"))
def _from_directory(run: Run, call: Call) -> Value:
    return data.dataset(run, call, "tf.data", None)


@handles_calls_of("keras.Model")
def _call_functional(run: Run, call: Call, model: Value) -> Value | None:
    outputs = model.call.argument(1, "outputs") if model.call else None
    if type(outputs) is not Value:
        return outputs
    return dispatch.result_of(run, call, Op.IDENTITY, outputs, model).like(outputs)


@handles("keras.Input")
def _keras_input(run: Run, call: Call) -> Value:
    return dispatch.result_of(run, call, Op.INPUT).typed("tf", None, SOME_AXES)


@handles(*(f"keras.datasets.{name}.load_data" for name in ("mnist", "fashion_mnist", "cifar10", "cifar100")))
def _images(run: Run, call: Call) -> Value:
    def split() -> Value:
        arrays = [dispatch.result_of(run, call, Op.READ).typed("numpy", "uint8", SOME_AXES) for _ in range(2)]
        return containers.make(run, call.node, "tuple", arrays)

    return containers.make(run, call.node, "tuple", [split(), split()])


@handles_methods_of(("keras", Role.MODEL))
def _method(run: Run, call: Call, model: Value) -> Value | None:
    if call.method == "add" and type(model) is Instance and model.layers is not None and call.args:
        return models.extend(run, call, model, call.args[0])
    if call.method == "add_weight":
        weight = dispatch.result_of(run, call, Op.PARAMETER_OF).typed("tf", None)
        weight.role = Role.PARAMETER
        return weight
    if call.method == "compile":
        if call.constant(None, "run_eagerly", False) is not False:
            run.library_state["runs eagerly", model] = True
        if (loss := call.argument(1, "loss")) is not None:
            _compile(run, call, model, loss)
    elif call.method == "fit":
        loops.repeat(run, call.node, None, lambda: _fit_epoch(run, call, model))
    else:
        return None
    return dispatch.result_of(run, call)


def _compile(run: Run, call: Call, model: Value, given: Value) -> None:
    loss = modules.external(run, f"keras.losses.{given.constant}") if type(given.constant) is str else given
    bodies = (attributes.method(run, o, name, call.node) for o in loss.options for name in ("__call__", "call"))
    loss = next(filter(None, bodies), loss)
    if isinstance(loss, CALLABLES):
        if ("runs eagerly", model) not in run.library_state:
            run.library_state["compiled loss", model] = transforms.transformed(run, call, "keras.Model.compile", loss)
    elif type(loss) is not Container:
        prediction = dispatch.invoke(run, call.node, model, [Value(run, call.node, Op.INPUT)])
        dispatch.invoke(run, call.node_of(given) or call.node, loss, [Value(run, call.node, Op.INPUT), prediction])


def _callbacks(run: Run, given: Value | None) -> list[Value]:
    """Also those that were added to a list which the code was handed."""
    if given is None or type(given) is Container:
        return given.contents() if given else []
    added = (call for method in ("append", "insert") for call in run.record.calls_by_method.get(method, ()))
    return [call.args[-1] for call in added if call.args and given.may_be(call.receiver)]


def _fit_epoch(run: Run, call: Call, model: Value) -> Value:
    if type(model) is Instance and ("runs eagerly", model) not in run.library_state:
        step = attributes.method(run, model, "train_step", call.node) or model
        traced = transforms.transformed(run, call, "keras.Model.fit", step)
        dispatch.invoke(run, call.node, traced, [Value(run, call.node, Op.INPUT)])
    if ("compiled loss", model) in run.library_state:
        dispatch.invoke(run, call.node, run.library_state["compiled loss", model], [], synthetic=True)
    for callback in _callbacks(run, call.kwargs.get("callbacks")):
        if type(callback) is Instance and callback.members is not None:
            callback.members["model"] = model
        given = callback.call.kwargs if callback.call and callback.call.name == "keras.callbacks.LambdaCallback" else {}
        for hook in _CALLBACK_HOOKS:
            if (method := given.get(hook) or attributes.method(run, callback, hook, call.node)) is not None:
                dispatch.invoke(run, call.node, method, [], synthetic=True)
    return model
