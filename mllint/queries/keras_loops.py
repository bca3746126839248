"""Hand-written loops around Keras models."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Value
from mllint.queries import flow, gradients, ownership
from mllint.queries.module import Module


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
