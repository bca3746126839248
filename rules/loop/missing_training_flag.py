from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import (
    Call,
    Finding,
    Instance,
    Module,
    Op,
    Patch,
    Premise,
    Role,
    Severity,
    Value,
    codemods,
    flow,
    rule,
    syntax,
)
from mllint.domain.rows import Trait
from mllint.libraries.shared.models import submodules
from mllint.queries import gradients, ownership
from mllint.queries.module import remembered


@rule("MLL612", "missing-training-flag", Severity.ERROR, needs={"tensorflow", "keras"})
def check(module: Module) -> Iterator[Finding]:
    """A Keras model is trained under a tape without `training=True`.

    Outside `fit`, a Keras model runs as in inference unless it is told otherwise. Dropout drops nothing, and batch norm
    neither uses the batch's statistics nor updates its own.

    Bad:
    ```python
    import keras
    import tensorflow as tf

    model = keras.Sequential([keras.layers.Dropout(0.5), keras.layers.Dense(1)])

    def train_step(x, optimizer):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(x))
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables))
    ```

    Good:
    ```python
    import keras
    import tensorflow as tf

    model = keras.Sequential([keras.layers.Dropout(0.5), keras.layers.Dense(1)])

    def train_step(x, optimizer):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(x, training=True))
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables))
    ```

    Not reported: any `training=` argument; inner layers, which inherit the flag; a `call` that defaults to
    `training=True` or fixes the flag itself; frozen layers, teachers and target networks; gradients for inputs; a rate
    of 0; `fit`.

    Fix: unsafe; passes `training=True`.
    """
    for call in module.record.model_calls:
        model = call.callee
        if call.context.tape is None or call.written is not call or model.library != "keras" or _passes_flag(call):
            continue
        if _is_inside_a_model(call) or not (layer := _layer_left_in_inference(module, call)):
            continue
        if gradient := _gradient_for(module, call):
            yield Finding(
                call,
                f"`{call.title}` is trained without `training=True`, so `{layer.label}` runs as in inference",
                "pass `training=True`",
                because=[
                    Premise("this layer behaves differently in training", True, at=layer),
                    Premise("nothing else sets the mode", not module.calls_with(Trait.SETS_LEARNING_PHASE)),
                ],
                harm=(gradient, "the model is trained on these gradients"),
                fix=partial(_pass_flag, call),
                cause=gradient,
            )


def _passes_flag(call: Call) -> bool:
    if "training" in call.kwargs or call.has_unknown_arguments:
        return True
    if call.followed is None:
        return len(call.args) > 1
    names = [parameter.name.value for parameter in syntax.parameters(call.followed.function.node)]
    return call.followed.name == "__call__" or "training" in names[: len(call.args) + 1]


def _is_inside_a_model(call: Call) -> bool:
    return any(a.name == "call" and a.receiver is not None and a.receiver.role is Role.MODEL for a in call.stack())


def _layer_left_in_inference(module: Module, call: Call) -> Value | None:
    if call.followed is not None:
        default = call.followed.arguments.get("training")
        if default is not None and default.constant not in (None, False):
            return None
    # A functional model applied its layers when it was built.
    uses = flow.between(module.record.model_calls, call.time, call.end)
    uses = [*uses, *(part.call for part in flow.sources(call.result) if part.call and part.time < call.time)]
    fixed = [use for use in uses if _fixes_flag(use, call)]
    skipped = {part for use in fixed for part in submodules(use.callee)} | _frozen(module)
    layers = (use.callee for use in uses if type(use.callee) is Instance and use.callee not in skipped)
    own = _layers_of(call.callee)
    return next((layer for layer in layers if layer in own and ownership.part_with_mode(layer) is layer), None)


def _fixes_flag(use: Call, outer: Call) -> bool:
    flag = use.argument(1, "training")
    return flag is not None and not (outer.followed and flag is outer.followed.arguments.get("training"))


def _layers_of(model: Value) -> set[Value]:
    found = set(submodules(model))
    for part in list(found):
        outputs = part.call.argument(1, "outputs") if part.call and type(part) is Instance and not part.cls else None
        used = (source for source in flow.sources(outputs) if source.role is Role.MODEL) if outputs else ()
        found.update(layer for source in used for layer in submodules(source))
    return found


@remembered
def _frozen(module: Module) -> set[Value]:
    writes = (w for w in module.record.writes if w.sets("trainable") and w.value.constant is not True)
    models = [write.owner.holder for write in writes if isinstance(write.owner, Value)]
    models += [source for model in list(models) if model.op is Op.ELEMENT for source in flow.sources(model)]
    models += [call.result for call in module.record.calls if call.constant(None, "trainable", True) is False]
    return {layer for model in models for layer in _layers_of(model)}


def _gradient_for(module: Module, call: Call) -> Call | None:
    """The tape's gradient, through this call, for this model's weights, that an optimizer applies."""
    assert call.context.tape is not None
    for gradient in flow.calls_on(module, call.context.tape, "gradient"):
        loss, weights = gradient.argument(0, "target"), gradient.argument(1, "sources")
        if loss is None or weights is None or not gradients.flows_back_to(module, call.result):
            continue
        collected = (
            part for part in flow.sources(weights, lambda p: p.op is Op.PARAMETERS) if part.op is Op.PARAMETERS
        )
        is_trained = any(call.callee in submodules(part.inputs[0]) for part in collected)
        is_applied = any(flow.on_from(module.method_calls("apply_gradients", "apply"), gradient.time))
        if is_trained and is_applied and call.result in gradients.ingredients(module, loss):
            return gradient
    return None


def _pass_flag(call: Call) -> Patch | None:
    return codemods.add_keyword(call.tree, call.node, "training", "True") if type(call.node) is cst.Call else None
