from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from mllint.api import Call, Finding, Instance, Loop, Module, Op, Severity, Transformed, Value, codemods, flow, rule
from mllint.domain.values import Class
from mllint.frameworks import torch
from mllint.libraries.shared.models import submodules
from mllint.queries import gradients, optimizers, ownership, purpose, steps

_SCORING = (Op.ARGMAX, Op.MAX, Op.TOPK, Op.EQ)


class WrongMode(NamedTuple):
    call: Call
    layer: Value
    switch: Call | None
    """The `eval()` that is still in force; None when the model is evaluated in training mode."""


@rule("MLL604", "eval-mode", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A model with dropout or batch norm runs in the wrong mode.

    `no_grad` does not switch the mode. Evaluated in training mode, the model drops units at random and folds the test
    data into its running statistics. Left in `eval()`, it trains on without dropout and with frozen statistics.

    Bad:
    ```python
    import torch
    from torch import nn

    net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 2))
    with torch.no_grad():
        print(net(torch.ones(5, 4)).argmax(1))
    ```

    Good:
    ```python
    import torch
    from torch import nn

    net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 2))
    net.eval()
    with torch.no_grad():
        print(net(torch.ones(5, 4)).argmax(1))
    ```

    Not reported: models whose layers are unknown; Monte Carlo dropout; parts that are frozen on purpose; modes chosen
    by a flag; Lightning, which switches by itself; tests, and smoke runs of a model with random weights.

    Fix: unsafe; inserts `eval()` or `train()` before the call.
    """
    for call, layer, switch in wrong_modes(module):
        model = call.node.func if call.written and not call.written.method and type(call.node) is cst.Call else None
        if switch is None:
            message, mode = f"`{call.title}` is evaluated in training mode, with `{layer.label}` active", "eval"
        else:
            message, mode = f"`{call.title}` is trained in evaluation mode, with `{layer.label}` switched off", "train"
        # Before the loop over batches, if there is one that does not itself switch the mode.
        loops = [loop for loop in call.local_loops[-1:] if not is_mixed(module, loop)]
        start = loops[0].node if loops and isinstance(loops[0].node, cst.BaseCompoundStatement) else call.node
        template = f"{{model}}.{mode}()"
        yield Finding(
            call,
            message,
            "call `eval()` before evaluating, and `train()` before training goes on",
            related=[(switch, "`eval()` is not undone after this")]
            if switch
            else [(layer, "this layer has two modes")],
            fix=codemods.insert_before(call.tree, start, template, title=f"Call {mode}()", model=model)
            if model
            else None,
            cause=switch or call.callee,
            subject=(call.callee, mode, id(call.activation and call.activation.function.node)),
        )


def wrong_modes(module: Module) -> Iterator[WrongMode]:
    for call in module.record.model_calls:
        model = call.callee
        if not _is_whole_model_call(call) or (layer := _mode_dependent_part(module, call)) is None:
            continue
        if (switches := _switches(module, model)) is None:
            continue
        if _is_trained(module, call):
            if (switch := _evaluation_left_on(module, call, switches)) is not None:
                yield WrongMode(call, layer, switch)
        elif _is_evaluation(module, call) and _is_in_training_mode(module, call, switches):
            yield WrongMode(call, layer, None)


def _is_whole_model_call(call: Call) -> bool:
    """A call that the code writes, outside any other model and outside Lightning, which switches by itself."""
    model, written = call.callee, call.written
    if type(model) is not Instance or model.library != "torch":
        return False
    if model.derives_from(torch.LIGHTNING_MODULE) and model.op is not Op.LOADED:
        return False
    if (
        written is None
        or call.context.in_unknown_manager
        or any(a.name in torch.PER_BATCH_METHODS and a.receiver and a.receiver.role for a in call.stack())
    ):
        return False
    return written.callee is model or type(written.callee) is Transformed or written.receiver is model


def _mode_dependent_part(module: Module, call: Call) -> Value | None:
    for dropout in flow.between(module.calls_to(*torch.FUNCTIONAL_DROPOUTS), call.time, call.end):
        mode = dropout.argument(2, "training")
        if mode is not None and mode.key == "training" and dropout.constant(1, "p", 0.5) != 0:
            return dropout.result
    return ownership.part_with_mode(call.callee)


def _trains(switch: Call) -> bool:
    return switch.method == "train" and switch.constant(0, "mode", True) is True


def _switches(module: Module, model: Value) -> list[Call] | None:
    """The calls that set this model's mode; None when its mode may also be set in ways that are not seen."""
    found, parts = [], set(submodules(model))
    for call in module.method_calls("train", "eval"):
        receiver = call.receiver
        if receiver is None or (call.followed is not None and receiver is not model):
            continue
        if model in submodules(receiver):
            if call.followed is not None or type(call.constant(0, "mode", True)) is not bool:
                return None
            found.append(call)
        elif receiver in parts or (type(receiver) is not Instance and model in flow.sources(receiver)):
            return None
    is_handed_on = any(call.opaque for call in flow.passed_to(module, model))
    return None if is_handed_on or "training" in module.tree.attribute_stores else found


def _steps_of(module: Module, model: Value) -> list[Call]:
    parts = set(submodules(model))
    return [step.call for step in steps.optimizer_steps(module) if parts & optimizers.trained_parts(step.optimizer)]


def _is_trained(module: Module, call: Call) -> bool:
    if call.context.no_grad or not gradients.reaches_loss(module, call.result):
        return False
    return any(call.precedes(s) and call.shared_loops(s) == s.loops for s in _steps_of(module, call.callee))


def _evaluation_left_on(module: Module, call: Call, switches: list[Call]) -> Call | None:
    model, trainings = call.callee, [switch for switch in switches if _trains(switch)]
    calls = [c for c in module.record.model_calls if c.callee is model and not gradients.reaches_loss(module, c.result)]
    for switch in switches:
        # `eval()` with no evaluation after it freezes the layers on purpose; so does a choice by phase.
        evaluations = [other for other in calls if switch.precedes(other)]
        if _trains(switch) or not evaluations or any(switch.excludes(training) for training in trainings):
            continue
        if switch.precedes(call):
            is_left_on = evaluations[0].precedes(call) and not flow.between(trainings, switch.time, call.time)
        else:  # on the way round a loop
            loops = [loop for loop in switch.shared_loops(call) if not model.made_in(loop)]
            is_left_on = bool(loops) and all(
                call.time < t.time < switch.time for t in flow.during(trainings, loops[-1])
            )
        if is_left_on:
            return switch
    return None


def _is_evaluation(module: Module, call: Call) -> bool:
    functions = [activation.function for activation in call.stack()]
    is_named = any(map(purpose.is_evaluation, functions))
    if gradients.reaches_loss(module, call.result) or any(map(purpose.is_monte_carlo, functions)):
        return False
    if purpose.is_test(call) or _is_smoke_test(module, call):
        return False
    is_named |= _is_exported_after_training(module, call)
    if not (call.context.no_grad or is_named) or _samples_repeatedly(module, call):
        return False
    scores = [*module.operations(*_SCORING), *(loss.call.result for loss in module.record.loss_calls)]
    is_scored = any(call.precedes(score) and flow.depends_on(score, call.result) for score in scores)
    return is_named or is_scored or (_is_pretrained(module, call.callee) and not steps.optimizer_steps(module))


def _is_smoke_test(module: Module, call: Call) -> bool:
    """A function without arguments builds a model and runs it, with weights that were neither trained nor loaded."""
    model, function = call.callee, call.activation
    if function is None or function.arguments or model.activation is not function or model.op is Op.LOADED:
        return False
    is_passed_on = any(use.activation is function for use in flow.passed_to(module, model))
    return not (is_passed_on or _is_pretrained(module, model) or _steps_of(module, model))


def _is_exported_after_training(module: Module, call: Call) -> bool:
    """`model(x_test).detach().numpy()`, once the loop is over."""
    own_steps = _steps_of(module, call.callee)
    is_after = bool(own_steps) and all(step.precedes(call) and not step.shared_loops(call) for step in own_steps)
    exports = (array for array in module.operations(Op.NUMPY) if call.precedes(array))
    return is_after and any(flow.depends_on(array, call.result) for array in exports)


def _samples_repeatedly(module: Module, call: Call) -> bool:
    """The same input many times over is Monte Carlo dropout."""
    if not call.local_loops:
        return False
    loop = call.local_loops[-1]
    is_training = any(step.call.is_within(loop) for step in steps.optimizer_steps(module))
    return not is_training and not any(value.made_in(loop) for value in (*call.values, *call.spread))


def _is_pretrained(module: Module, model: Value) -> bool:
    options = model.call.kwargs if model.call else {}
    is_downloaded = any(
        name in options and options[name].constant not in (None, False) for name in ("weights", "pretrained")
    )
    return is_downloaded or any(call.receiver is model for call in module.method_calls("load_state_dict"))


def _is_in_training_mode(module: Module, call: Call, switches: list[Call]) -> bool:
    model, earlier = call.callee, [switch for switch in switches if switch.precedes(call)]
    evaluations = [switch for switch in switches if not _trains(switch)]
    if not earlier:
        if model.name == torch.PRETRAINED_TRANSFORMER:
            return False  # it is loaded in evaluation mode
        if model.context.entry != call.context.entry:
            is_served = model.context.entry == 0 and not switches and _is_pretrained(module, model)
            return is_served or _is_private(module, model)
        is_new = model.op is Op.LOADED or (model.call is not None and not model.call.synthetic)
        return is_new and not any(switch.shared_loops(call) for switch in evaluations)
    last = earlier[-1]
    if not _trains(last) or any(switch.excludes(last) for switch in evaluations):
        return False
    # A `train()` with no training between it and the call asks for dropout on purpose.
    return any(last.precedes(backward) and backward.precedes(call) for backward in gradients.backward_calls(module))


def _is_private(module: Module, model: Value) -> bool:
    """Whether a plain class builds the model and never switches it, so that its users have no `eval()` to call."""
    owners = [write.owner for write in flow.stores(module, model) if write.kind == "attribute"]
    classes = [owner.cls if type(owner) is Instance and owner.role is None else None for owner in owners]
    is_plain = all(cls is not None and len(cls.lineage) == 1 and _has_plain_bases(cls) for cls in classes)
    return bool(owners) and is_plain and not module.method_calls("eval")


def _has_plain_bases(cls: Class) -> bool:
    is_estimator = bool(cls.library_bases) and all(base.name.startswith("sklearn.") for base in cls.library_bases)
    return is_estimator or not cls.has_unknown_base


def is_mixed(module: Module, loop: Loop) -> bool:
    """Whether the loop both trains and evaluates."""
    calls = [call for call in flow.during(module.record.model_calls, loop) if _is_whole_model_call(call)]
    return len({gradients.reaches_loss(module, call.result) for call in calls}) > 1
