"""What a model's output means, and whether its loss agrees."""

from __future__ import annotations

from mllint.domain import operations
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Container, Value

MEANINGS = {
    Op.SOFTMAX: "probabilities",
    Op.SIGMOID: "probabilities",
    Op.LOG_SOFTMAX: "log-probabilities",
    Op.LOG_SIGMOID: "log-probabilities",
    Op.LINEAR: "logits",
}


def last_activation(value: Value) -> Value | None:
    """The softmax, sigmoid or bare linear layer that `value` comes from, with only changes of layout since."""
    is_averaged = False
    while value.inputs and not value.is_filled:
        source = value.inputs[0]
        if value.op is Op.MEAN and source.op is Op.STACK and source.inputs and type(source.inputs[0]) is Container:
            value, is_averaged = source.inputs[0].element or value.inputs[0], True  # an ensemble's votes
        elif value.op in operations.LAYOUT_ONLY:
            value = source
        else:
            break
    if value.is_filled or (is_averaged and MEANINGS.get(value.op) != "probabilities"):
        return None
    if value.op is Op.JOIN:
        found = [last_activation(option) for option in value.inputs]
        return found[0] if len({activation and activation.op for activation in found}) == 1 else None
    return value if value.op in MEANINGS else None


def layer_of(activation: Value) -> Value:
    """The layer that applied an activation, which is where to change it; or else the activation itself."""
    return next((part for part in activation.inputs if part.role is Role.MODEL), activation)
