from collections.abc import Iterator
from functools import partial

from mllint.api import (
    Activation,
    Finding,
    Module,
    Op,
    Premise,
    Role,
    Severity,
    Value,
    flow,
    rule,
)
from mllint.domain import operations
from mllint.domain.events import LossCall
from mllint.queries import gradients, liveness, purpose, terms
from mllint.queries.gradients import Objective
from mllint.queries.liveness import Flow, status
from mllint.queries.module import remembered
from mllint.queries.terms import Term

from . import _gathering, _reconnecting

_TRAINERS = ("transformers.Trainer", "transformers.Seq2SeqTrainer")


@rule("MLL102", "detached-loss", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A term of the loss is cut off from the gradient.

    `state_dict()`, `.data`, `.detach()`, `.item()`, `.numpy()`, `get_weights()` and `torch.tensor([...])` give plain
    numbers with no link to the weights. The term still shows in the printed loss, but its gradient is zero, so it
    trains nothing and raises no error. A prediction that was made under `no_grad` has no such link either.

    Under `--preview`, also a loss that reaches the model only through `dist.all_gather` or `accelerator.gather`, unless
    the local tensor is put back among the gathered ones.

    Bad:
    ```python
    import torch
    from torch import nn

    def l2_penalty(net):
        return sum(p.data.square().sum() for p in net.parameters())
    ```

    Good:
    ```python
    import torch
    from torch import nn

    def l2_penalty(weights):
        return sum(p.square().sum() for p in weights)
    ```

    Not reported: a cut on one side of a term that still has a live side (targets, teachers, baselines, weights,
    straight-through estimators); a cut input to a model, as in a GAN; constants; and values that are only reported; a
    cut value that is concatenated with the items of a list from elsewhere.

    Fix: unsafe; drops the cut, or uses `parameters()`, `weights` or `torch.stack`. Training changes, because the term
    starts to count. There is none where the value goes on into NumPy, is written in place, or may be a buffer.
    """
    yield from _gathering.findings(module)
    for objective in (*gradients.objectives(module), *gradients.named_objectives(module)):
        harm = None if objective.function else (objective.site, "the loss is differentiated here")
        for cut, is_whole in cut_off(module, objective):
            part = "the loss" if is_whole else "this term of the loss"
            yield Finding(
                cut,
                f"`{cut.label}` cuts {part} off from the gradient, so it trains nothing",
                _ADVICE.get(cut.op, "keep the term a tensor with its graph; detach only a copy that you log"),
                harm=harm,
                fix=partial(_reconnecting.reconnect, module, cut),
                cause=None if purpose.is_in_plain_loss(cut) else objective.site,
            )
        if (forward := _forward_without_gradient(module, objective)) is not None:
            is_trained = True if objective.function is None or _is_trainers_loss(objective.function) else None
            yield Finding(
                objective.value,
                f"`{objective.value.label}` has no gradient, since `{forward.label}` ran under `no_grad`",
                "run the model that is trained outside `no_grad`; keep only the teacher or the target inside",
                because=[
                    Premise("gradients are off for this prediction", forward.context.no_grad, forward),
                    Premise("the loss is trained on", is_trained),
                ],
                harm=harm,
                cause=forward,
            )


def cut_off(module: Module, objective: Objective) -> Iterator[tuple[Value, bool]]:
    """The cuts that leave a term of the loss without a gradient, and whether that is the whole loss."""
    if objective.function is None and (rewrapped := _rewrapping(objective.value)) is not None:
        yield rewrapped, True
        return
    found = [(term, status(module, term.value)) for term in terms.of(module, objective.value)]
    live = [term.value for term, state in found if state.flow >= Flow.UNKNOWN]
    for term, (state, cut) in found:
        if cut is None or cut.context.no_grad or _is_outside(cut, objective) or _is_spent(module, cut):
            continue
        if _is_joined_to_unseen_items(module, cut, term.value):
            continue
        if _cuts_weights(cut):
            if state is Flow.CUT or _is_norm_of_cut(module, term.value):
                yield cut, live in ([], [term.value])
        elif state is Flow.CUT and not live:
            # A function that is a loss only by its name may be there to report the number.
            if objective.function is None and not term.has_unknown_weight:
                yield cut, True
        elif state is Flow.CUT and _is_summary(term.value) and not _is_deliberate(term, cut, live):
            yield cut, False


def _forward_without_gradient(module: Module, objective: Objective) -> Value | None:
    """The call under `no_grad` that made the prediction of a loss which has nothing else to train."""
    loss = _library_losses(module).get(objective.value)
    if loss is None or objective.value.context.no_grad or objective.value.context.transforms:
        return None
    is_label = loss.row.wants == "logits" and loss.target.holder.op in (Op.PARAMETER, Op.ELEMENT)
    if not is_label and _output_under_no_grad(loss.target) is None and status(module, loss.target).flow > Flow.CUT:
        return None
    return _output_under_no_grad(loss.prediction)


@remembered
def _library_losses(module: Module) -> dict[Value, LossCall]:
    return {loss.call.result: loss for loss in module.record.loss_calls}


def _output_under_no_grad(value: Value) -> Value | None:
    while value.role is None and value.inputs and (value.key is not None or value.op in operations.LAYOUT_ONLY):
        value = value.inputs[0]
    return value if value.context.no_grad and value.role is None and value.call is not None else None


def _is_trainers_loss(function: Activation) -> bool:
    owner = function.function.owner
    return function.name == "compute_loss" and owner is not None and owner.derives_from(*_TRAINERS)


def _rewrapping(loss: Value) -> Value | None:
    """`Variable(loss.data, requires_grad=True)`: the loss is a new leaf, whatever it was made from."""
    is_leaf = loss.role is Role.PARAMETER and loss.op in (Op.LEAF, Op.TENSOR, Op.DETACH)
    source = loss.inputs[0] if is_leaf and loss.inputs else None
    while source is not None and source.op in (Op.DATA, Op.DETACH, Op.SCALAR) and source.inputs:
        source = source.inputs[0]
    return loss if source is not None and source.op is Op.CALL else None


def _is_spent(module: Module, cut: Value) -> bool:
    """A loss that has had its own `backward()` is detached in order to be reported. So is what a step returns."""
    given = (item for value in cut.inputs for item in flow.held(value))
    if any(item.call is not None and item.call.method == "step" for item in given):
        return True
    return any(_first_backwards(module).get(value, cut.time + 1) <= cut.time for value in cut.inputs)


@remembered
def _first_backwards(module: Module) -> dict[Value, int]:
    return {gradients.loss_of(call): call.time for call in reversed(gradients.backward_calls(module))}


def _is_joined_to_unseen_items(module: Module, cut: Value, term: Value) -> bool:
    """A bootstrap value is appended to a list that came from elsewhere, whose other items may well be live."""
    lists = (write.owner for write in flow.stores(module, cut) if write.kind == "mutation")
    unseen = [owner for owner in lists if type(owner) is Value]
    if not unseen:
        return False
    joins = (part.call for part in flow.sources(term) if part.op in (Op.CAT, Op.STACK))
    return any(call is not None and owner in call.values for call in joins for owner in unseen)


def _is_outside(cut: Value, objective: Objective) -> bool:
    """A transform differentiates with respect to its argument, whatever happened to that before."""
    application = getattr(objective.site, "applied", None)
    return application is not None and application not in cut.context.transforms


def _is_summary(term: Value) -> bool:
    """A total, or a score worked out in NumPy; not a target or mask that is combined element by element."""
    is_host_score = term.library == "numpy" and any(part.op is Op.NUMPY for part in flow.sources(term))
    return is_host_score or liveness.is_total(term, by_name=True)


def _is_deliberate(term: Term, cut: Value, live: list[Value]) -> bool:
    is_baseline = term.is_subtracted and term.value.op is Op.DETACH
    is_straight_through = any(flow.depends_on(cut, value) for value in live if value.inputs)
    return is_baseline or is_straight_through or term.is_alternative


def _is_weights(value: Value) -> bool:
    return value.op is Op.PARAMETERS or value.op in liveness.WEIGHT_COPIES or value.role is Role.PARAMETER


def _cuts_weights(cut: Value) -> bool:
    """Whether what was cut off is computed from a model's weights alone, as a penalty is."""
    found = list(flow.sources(cut, stop=lambda value: value is not cut and _is_weights(value)))
    if cut.op in liveness.WEIGHT_COPIES:
        return True
    is_output = any(value.op in (Op.FORWARD, Op.LOSS, Op.CALL) or value.role is Role.MODEL for value in found)
    return not is_output and any(_is_weights(value) for value in found[1:])


def _is_norm_of_cut(module: Module, term: Value) -> bool:
    """`torch.norm(p.data, order)`: what is unknown is only an option."""
    return term.op in (Op.NORM, Op.SUM) and bool(term.inputs) and status(module, term.inputs[0]).flow is Flow.CUT


_ADVICE = {
    "state_dict": "use `named_parameters()`: `state_dict()` holds detached tensors",
    "get_weights": "use `trainable_weights`: `get_weights()` returns NumPy copies",
    "tensor": "combine the terms with `torch.stack` or `sum`: `torch.tensor` copies their values only",
}
