from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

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
from mllint.libraries.shared.models import submodules
from mllint.queries import gradients
from mllint.queries.module import remembered


class Unregularised(NamedTuple):
    gradient: Call
    loss: Value
    model_node: cst.CSTNode | None
    layer: Value


@rule("MLL608", "ignored-regularizer", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A custom Keras loop leaves the model's regularizers out of the loss.

    A regularizer only adds an entry to `model.losses`. `fit` adds those to the loss; a loop with a `GradientTape` must
    do so itself, or the regularizer has no effect.

    Bad:
    ```python
    import keras
    import tensorflow as tf

    NET = keras.Sequential([keras.layers.Dense(1, kernel_regularizer="l2")])

    def gradients(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((NET(x) - y) ** 2)
        return tape.gradient(loss, NET.trainable_variables)
    ```

    Good:
    ```python
    import keras
    import tensorflow as tf

    NET = keras.Sequential([keras.layers.Dense(1, kernel_regularizer="l2")])

    def gradients(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((NET(x) - y) ** 2) + sum(NET.losses)
        return tape.gradient(loss, NET.trainable_variables)
    ```

    Not reported: `fit` and `compute_loss`; loops that read `losses` or add their own penalty.

    Fix: unsafe; adds `sum(model.losses)` to the loss.
    """
    for call, loss, model, layer in unregularised(module):
        name = syntax.label(model) if model else "model"
        yield Finding(
            call,
            f"the loss leaves out `{name}.losses`, so the model's regularizers have no effect",
            f"add `sum({name}.losses)` to the loss, inside the tape",
            because=[Premise("this layer's regularizer only adds an entry to `losses`", True, layer)],
            fix=partial(_add_them, module, call, loss, model),
            cause=layer,
        )


def regularised_layer(output: Value) -> Value | None:
    """A Keras layer or weight with a regularizer, in a model or among what computed its output."""
    for part in flow.sources(output):
        for layer in submodules(part) if type(part) is Instance else [part] if part.op is Op.PARAMETER_OF else []:
            options = layer.call.kwargs if layer.call is not None and layer.library in ("keras", "tf") else {}
            if any(name.endswith("regularizer") and _is_set(value) for name, value in options.items()):
                return layer
    return None


def _is_set(regularizer: Value) -> bool:
    name = regularizer.call.name if regularizer.call else ""
    return type(regularizer.constant) is str or (".regularizers." in name and not name.endswith(".get"))


def unregularised(module: Module) -> Iterator[Unregularised]:
    """`tape.gradient` calls whose loss leaves out the regularizers of the model that they train."""
    if module.method_calls("compute_loss", "compiled_loss", "get_regularization_loss"):
        return
    for loss, call, _ in gradients.objectives(module):
        is_on_tape = isinstance(call, Call) and call.method == "gradient" and len(call.args) > 1
        if not isinstance(call, Call) or not is_on_tape or _may_include_them(module, call, loss):
            continue
        for variables in (part for part in flow.sources(call.args[1]) if part.op is Op.PARAMETERS):
            model, node = variables.inputs[0], variables.node
            outputs = model.call.argument(1, "outputs") if model.name == "keras.Model" and model.call else None
            if (layer := regularised_layer(outputs or model)) is not None:
                model_node = (
                    node.value if type(node) is cst.Attribute and variables.activation is call.activation else None
                )
                yield Unregularised(call, loss, model_node, layer)
                break


@remembered
def _entries_that_read_them(module: Module) -> set[int]:
    return {losses.context.entry for losses in module.operations(Op.LOSSES)}


def _may_include_them(module: Module, gradient: Call, loss: Value) -> bool:
    ingredients = gradients.ingredients(module, loss)
    if gradient.context.entry in _entries_that_read_them(module):
        return True
    unseen = (part.call for part in ingredients if part.call is not None and part.call.opaque and part.call.written)
    has_own_penalty = any(part.op is Op.PARAMETERS for part in ingredients)
    return has_own_penalty or any(value.role is Role.MODEL for call in unseen for value in call.values)


def _add_them(module: Module, call: Call, loss: Value, model: cst.CSTNode | None) -> Patch | None:
    stores = [write for write in flow.stores(module, loss) if write.activation is call.activation]
    assigned = getattr(call.tree.statement(stores[-1].node), "value", None) if stores else None
    if assigned is None or model is None or stores[-1].context.tape is None:
        return None
    template = "{0} + sum({model}.losses)"
    return codemods.rewrite(call.tree, assigned, template, title="Add the regularizers", model=model)
