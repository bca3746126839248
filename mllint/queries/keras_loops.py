"""Hand-written loops around Keras models."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from mllint.domain.context import Loop
from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Container, Value
from mllint.frameworks import operations
from mllint.queries import flow, gradients, ownership, repetition
from mllint.queries.module import Module

_ELEMENTWISE = frozenset(
    {Op.DIVIDE, Op.SUBTRACT, Op.MULTIPLY, Op.ASTYPE, Op.ARRAY, Op.ASARRAY, Op.CONVERT_TO_TENSOR, Op.FLOAT32, Op.CAST}
)


def _is_one_sample(value: Value) -> bool:
    if value.op is Op.JOIN:
        return all(map(_is_one_sample, value.inputs))
    if value.shape and value.shape[0] == 1:
        return True
    if value.op is Op.UNSQUEEZE:
        return any(part.constant == 0 for part in value.inputs[1:])
    if value.op is Op.ITEM:
        return _picks_one_row(value.inputs[1])
    source = value.inputs[0] if value.inputs else value
    if operations.EFFECTS.get(value.op) is operations.Effect.CONVERT and type(source) is Container:
        return len(source.items or ()) == 1
    return value.op in _ELEMENTWISE and source is not value and _is_one_sample(source)


def _picks_one_row(index: Value) -> bool:
    """`[None]` or `[i : i + 1]`."""
    first = index.items[0] if type(index) is Container and index.items else index
    if first.op is Op.SLICE:
        lower, upper = first.inputs[:2]
        return upper.op is Op.ADD and upper.inputs[0] is lower and upper.inputs[-1].constant == 1
    return first.constant is None or first.name == "numpy.newaxis"


def single_predictions(module: Module) -> Iterator[tuple[Call, Loop]]:
    """`predict` calls that a loop makes on one sample at a time."""
    for call in module.method_calls("predict"):
        model, loops = call.receiver, [loop for loop in call.loops if loop.is_python]
        if model is None or not loops or call.followed or not call.args or not _is_one_sample(call.args[0]):
            continue
        takes_keras_options = "verbose" in call.kwargs and not module.libraries.isdisjoint(("keras", "tensorflow"))
        is_keras = model.library == "keras" or (model.role is None and takes_keras_options)
        loop = loops[-1]
        if is_keras and not (repetition.is_short(loop) or model.made_in(loop) or _is_per_epoch(module, call, loop)):
            yield call, loop


def _is_per_epoch(module: Module, prediction: Call, loop: Loop) -> bool:
    """A fixed sample, looked at after each `fit` on a whole data set."""
    sample = prediction.args[0]
    if sample.made_in(loop) or any(write.previous is sample for write in flow.during(module.record.writes, loop)):
        return False
    return any(
        fit.loops[-1:] == [loop] and not any(map(_is_one_sample, fit.args)) for fit in module.method_calls("fit")
    )


class Unregularised(NamedTuple):
    gradient: Call
    loss: Value
    model_node: cst.CSTNode | None
    layer: Value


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
            if (layer := ownership.regularised_layer(outputs or model)) is not None:
                model_node = (
                    node.value if type(node) is cst.Attribute and variables.activation is call.activation else None
                )
                yield Unregularised(call, loss, model_node, layer)
                break


def _may_include_them(module: Module, gradient: Call, loss: Value) -> bool:
    ingredients = gradients.ingredients(module, loss)
    if any(losses.context.entry == gradient.context.entry for losses in module.operations(Op.LOSSES)):
        return True
    unseen = (call for call in flow.opaque_calls(module) if call.result in ingredients)
    has_own_penalty = any(part.op is Op.PARAMETERS for part in ingredients)
    return has_own_penalty or any(value.role is Role.MODEL for call in unseen for value in call.values)
