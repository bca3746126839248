"""What a model's output means, and whether its loss agrees."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from mllint.domain.events import LossCall
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import NOT_CONSTANT, Container, Value
from mllint.frameworks import operations
from mllint.queries.module import Module
from mllint.source import syntax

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


def can_recompute(value: Value, later: Value) -> bool:
    """Whether `value`'s expression would give the same at `later`: it is nested there, or its names are bound once."""
    if value.tree.contains(later.node, value.node):
        return True
    scope, nodes = value.context.frame.scope, list(syntax.walk(value.node))
    owners = [(scope.owner(node.value), node.value) for node in nodes if type(node) is cst.Name]
    is_stable = all(owner is None or len(owner.bindings[name]) == 1 for owner, name in owners)
    has_inner_calls = sum(type(node) is cst.Call for node in nodes) > 1
    return value.context.frame is later.context.frame and is_stable and not has_inner_calls


def _wanted_by(loss: LossCall) -> str | None:
    if not loss.name.startswith("keras.") or loss.row.wants is None:
        return loss.row.wants
    from_logits = loss.options.constant(2 if loss.options is loss.call else 0, "from_logits", False)
    return None if from_logits is NOT_CONSTANT else "logits" if from_logits else "probabilities"


def mismatched(module: Module) -> Iterator[tuple[LossCall, Value, str]]:
    """Losses given the wrong kind of prediction, with its last activation and the kind they want."""
    for loss in module.record.loss_calls:
        wanted, activation = _wanted_by(loss), last_activation(loss.prediction)
        if activation is not None and activation.op is Op.LOG_SOFTMAX and wanted == "log-probabilities":
            # The two together are a cross-entropy.
            wanted, activation = "logits", last_activation(activation.inputs[0])
        if wanted is not None and activation is not None:
            given = MEANINGS[activation.op]
            # A softmax leaves log-probabilities as they are.
            if given != wanted and (given, wanted) != ("log-probabilities", "logits"):
                yield loss, activation, wanted


def logs_of_probabilities(module: Module) -> Iterator[tuple[Value, Value]]:
    for log in module.operations(Op.LOG):
        if log.inputs and log.library != "numpy":
            source = log.inputs[0]
            is_complement = source.op is Op.SUBTRACT and len(source.inputs) == 2 and source.inputs[0].constant == 1
            activation = last_activation(source.inputs[1] if is_complement else source)
            if activation is not None and activation.op in (Op.SOFTMAX, Op.SIGMOID) and activation.library != "numpy":
                yield log, activation
