from collections.abc import Iterator

from mllint.api import Call, Finding, Module, Op, Premise, Severity, Value, rule
from mllint.domain.events import LossCall
from mllint.domain.values import NOT_CONSTANT
from mllint.queries import excuses, outputs, repetition


@rule("MLL701", "double-activation", Severity.ERROR, unless=(excuses.in_test,))
def check(module: Module) -> Iterator[Finding]:
    """A loss or distribution gets probabilities where it wants logits, or the reverse.

    Cross-entropy applies its own softmax, as does `Categorical(logits=...)`. A second one flattens the gradient, and
    the loss cannot fall below a floor (1.46 for ten classes). `nll_loss` on anything but log-probabilities, `kl_div` on
    a target in log space, and a Keras cross-entropy on raw logits without `from_logits=True`, learn the wrong thing.
    Keras on TensorFlow usually undoes a final softmax, with a warning; its other backends do not.

    Bad:
    ```python
    import torch
    from torch import nn

    net = nn.Sequential(nn.Linear(4, 3), nn.Softmax(dim=1))
    print(nn.functional.cross_entropy(net(torch.ones(2, 4)), torch.tensor([0, 1])))
    ```

    Good:
    ```python
    import torch
    from torch import nn

    net = nn.Sequential(nn.Linear(4, 3))
    print(nn.functional.cross_entropy(net(torch.ones(2, 4)), torch.tensor([0, 1])))
    ```

    Not reported: `log_softmax` before cross-entropy, which changes nothing; outputs whose last activation is unknown,
    or depends on a branch inside the model; tests, whose models are not there to learn.

    Fix: none.
    """
    for loss, activation, wanted in mismatched(module):
        is_fused = wanted == "logits" and loss.row.wants == "log-probabilities"
        advice = _ADVICE["keras" if loss.row.from_logits >= 0 else wanted]
        yield _finding(loss.call, "log_softmax" if is_fused else loss.call.title, activation, wanted, advice)
    for loss in module.record.loss_calls:
        if loss.row.log_target >= 0 and loss.options.constant(loss.row.log_target, "log_target", False) is False:
            target = outputs.last_activation(loss.target)
            if target is not None and outputs.MEANINGS[target.op] != "probabilities":
                yield _finding(loss.call, loss.call.title, target, "probabilities as its target", _ADVICE["target"])
    for call, row in ((call, call.row) for call in module.record.calls if call.row is not None):
        for wanted, where in (("logits", row.logits), ("probabilities", row.probabilities)):
            last = outputs.last_activation(argument) if (argument := call.passed(where)) else None
            if last is not None and _disagrees(last, wanted):
                yield _finding(call, call.title, last, wanted, _ADVICE[f"{wanted} to draw from"])


def _finding(call: Call, consumer: str, activation: Value, wanted: str, advice: str) -> Finding:
    given, source = outputs.MEANINGS[activation.op], outputs.layer_of(activation)
    return Finding(
        call,
        f"`{consumer}` wants {wanted}, but gets {given}",
        advice,
        because=[Premise(f"`{source.label}` gives {given}", True, source)],
        cause=source,
    )


def _disagrees(activation: Value, wanted: str) -> bool:
    """A softmax leaves log-probabilities as they are, so they do as logits."""
    given = outputs.MEANINGS[activation.op]
    return given != wanted and (given, wanted) != ("log-probabilities", "logits")


def _wanted_by(loss: LossCall) -> str | None:
    if loss.row.from_logits < 0:
        return loss.row.wants
    from_logits = loss.options.constant(loss.row.from_logits, "from_logits", False)
    return None if from_logits is NOT_CONSTANT else "logits" if from_logits else "probabilities"


def mismatched(module: Module) -> Iterator[tuple[LossCall, Value, str]]:
    """Losses given the wrong kind of prediction, with its last activation and the kind they want."""
    for loss in module.record.loss_calls:
        for activation in _last_activations(loss):
            wanted = _wanted_by(loss)
            if activation is not None and activation.op is Op.LOG_SOFTMAX and wanted == "log-probabilities":
                # The two together are a cross-entropy.
                wanted, activation = "logits", outputs.last_activation(activation.inputs[0])
            if wanted is not None and activation is not None and _disagrees(activation, wanted):
                yield loss, activation, wanted


def _last_activations(loss: LossCall) -> list[Value | None]:
    """That of each model that may have been chosen, when the loss is the same for all of them."""
    prediction = loss.prediction
    choices = [{guard.subject for guard in repetition.alternatives_tried(option)} for option in prediction.options]
    chosen = set.intersection(*choices) if prediction.op is Op.JOIN else set()
    models = [model for choice in chosen if isinstance(choice, Value) for model in choice.options]
    conditions = {*loss.call.context.guards, *loss.options.context.guards}
    is_same_loss = not any(
        guard.condition is not None and guard not in m.context.guards for m in models for guard in conditions
    )
    if not models or not is_same_loss or any(repetition.alternatives_tried(loss.call)):
        return [outputs.last_activation(prediction)]
    # A model that gives several results has a branch of its own.
    arms = [next(repetition.alternatives_tried(option)) for option in prediction.options]
    return [outputs.last_activation(o) for o, arm in zip(prediction.options, arms, strict=True) if arms.count(arm) == 1]


_ADVICE = {
    "logits": "give it the raw output, and apply the activation only for predictions",
    "log-probabilities": "end the model with `log_softmax`, or use cross-entropy on the raw output",
    "probabilities": "use the loss that takes logits",
    "target": "pass `log_target=True` with log-probabilities, or give the target's softmax",
    "logits to draw from": "give it the raw output, or pass these as `probs`",
    "probabilities to draw from": "apply the softmax or sigmoid first, or pass these as `logits`",
    "keras": "end the model without an activation, and pass `from_logits=True`",
}
