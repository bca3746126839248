"""The libraries' loss functions and loss objects."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call, LossCall
from mllint.domain.kinds import Loss
from mllint.domain.ops import Op
from mllint.domain.rows import Trait
from mllint.domain.values import Instance, Value
from mllint.interpreter import dispatch
from mllint.libraries.shared import clashes

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_PREDICTIONS = ("input", "logits", "y_pred", "predictions", "log_predictions")
_TARGETS = ("target", "labels", "y_true", "targets")


def call_loss_object(run: Run, call: Call, loss: Value) -> Value:
    is_library_loss = type(loss) is Instance and loss.cls is None and loss.call is not None
    return call_loss(run, call, loss.name if is_library_loss else "", loss.call or call)


def call_loss(run: Run, call: Call, name: str, options: Call) -> Value:
    """`options` is the call that holds `reduction` and the like: a loss object's constructor."""
    row = (name and (known := run.libraries.names.row(name)) and known.loss) or Loss()
    prediction, target = call.argument(row.prediction, *_PREDICTIONS), call.argument(1 - row.prediction, *_TARGETS)
    library = "torch" if name.startswith("torch") else "tf" if name.startswith(("keras", "tensorflow")) else None
    result = dispatch.result_of(run, call, Op.LOSS)
    is_reduced = library == "torch" and options.constant(None, "reduction", "mean") in ("mean", "sum", "batchmean")
    result.typed(library or ("jax" if name else None), None, () if is_reduced else None)
    if prediction is not None and target is not None:
        run.record.loss_calls.append(LossCall(call, name, row, options, prediction, target))
        if library == "torch" and prediction.dtype == "float32":
            _check_dtypes(run, call, name, row, options, prediction, target)
    return result


def _check_dtypes(run: Run, call: Call, name: str, row: Loss, options: Call, prediction: Value, target: Value) -> None:
    rejected = [target] if row.rejects_float64_target else []
    if options.has(Trait.TAKES_CLASS_INDICES):
        weight = options.argument(0 if options is not call else 2, "weight")
        rejected += [weight] if weight else []
    clashes.refuse(run, call, rejected, prediction)
