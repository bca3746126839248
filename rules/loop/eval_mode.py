from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import libcst as cst

from mllint.api import (
    Call,
    Finding,
    Instance,
    Loop,
    Module,
    Op,
    Patch,
    Premise,
    Severity,
    Site,
    Transformed,
    Value,
    codemods,
    flow,
    rule,
)
from mllint.domain.rows import Action, Trait
from mllint.queries import excuses, gradients, ownership, purpose, steps
from mllint.queries.module import remembered

from . import _editing, _modes

_SCORING = (Op.ARGMAX, Op.MAX, Op.TOPK, Op.EQ)
_SHOWING = ("imshow", "matshow")


class WrongMode(NamedTuple):
    call: Call
    layer: Value
    switch: Call | None
    """The `eval()` that is still in force; None when the model is evaluated in training mode."""


@rule("MLL604", "eval-mode", Severity.ERROR, unless=(excuses.in_test,))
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

    Not reported: models whose layers are unknown, or that unseen code may have switched; Monte Carlo dropout; parts
    that are frozen on purpose; modes chosen by a flag; Lightning, which switches by itself; tests; a run with random
    weights whose output is not scored; a `from_pretrained` part, which starts in evaluation mode; a model whose own
    method calls `eval()` on its parts.

    Only under `--preview`: output that is shown as a picture and not scored.

    Fix: unsafe; inserts `eval()` or `train()` before the call, its loop over batches or its `no_grad` block.
    """
    for wrong in wrong_modes(module):
        call, layer, switch = wrong
        model, history = call.title, _modes.history(module, call.callee)
        because = [Premise("this behaves differently in training and in evaluation", True, layer)]
        since = switch or history.in_training_mode_since(call) or call.callee
        because += [
            Premise("no unseen code sets the mode", None if history.may_be_switched_unseen(since, call) else True)
        ]
        harm: tuple[Site, str] | None
        if switch is None:
            mode, message = "eval", f"`{model}` is evaluated in training mode, with `{layer.label}` active"
            advice = "call `eval()` on the model before evaluating, and `train()` before training goes on"
            score, learned = _scores(module).get(call.result), history.learned_before(call)
            because += [Premise("no `eval()` follows this", True, since if since is not call.callee else None)]
            because += [Premise("the model gets its weights here", bool(learned or score) or None, learned)]
            harm = (score, "this scores a result that training mode has changed") if score else None
        else:
            mode, message = "train", f"`{model}` is trained in evaluation mode, with `{layer.label}` switched off"
            advice = "call `train()` on the model after each evaluation"
            because += [Premise("no `train()` undoes this before training goes on", True, switch)]
            harm = (
                (step, "this step learns from the model in evaluation mode")
                if (step := history.step_after(call))
                else None
            )
        yield Finding(
            call,
            message,
            advice,
            because=because,
            harm=harm,
            fix=partial(_switch_first, module, call, mode),
            cause=switch or call.callee,
            subject=(call.callee, mode, id(call.activation and call.activation.function.node)),
            preview=switch is None and call.result in _pictures(module) and call.result not in _scores(module),
        )


def wrong_modes(module: Module) -> Iterator[WrongMode]:
    """The calls of models that the visible switches leave in the wrong mode."""
    for call in module.record.model_calls:
        if not _is_whole_model_call(call) or (layer := _mode_dependent_part(module, call)) is None:
            continue
        history = _modes.history(module, call.callee)
        if _is_trained(module, call):
            if (switch := history.evaluation_left_on(call)) is not None:
                yield WrongMode(call, layer, switch)
        elif _is_evaluation(module, call) and history.in_training_mode_since(call):
            if layer in history.parts_left_in_evaluation:
                layer = ownership.part_with_mode(call.callee, besides=history.parts_left_in_evaluation)
            if layer is not None:
                yield WrongMode(call, layer, None)


def _is_whole_model_call(call: Call) -> bool:
    """A call that the code writes, outside any other model and outside Lightning, which switches by itself."""
    model, written = call.callee, call.written
    if type(model) is not Instance or model.library not in ("torch", "nnx"):
        return False
    if model.has(Trait.SWITCHES_OWN_MODE) and model.op is not Op.LOADED:
        return False
    if written is None or call.context.in_unknown_manager:
        return False
    if any(purpose.is_per_batch(a.function) and a.receiver and a.receiver.role for a in call.stack()):
        return False
    return written.callee is model or type(written.callee) is Transformed or written.receiver is model


def _mode_dependent_part(module: Module, call: Call) -> Value | None:
    for dropout in flow.between(module.events(Action.DROPOUT), call.time, call.end):
        mode, rate = dropout.slot("training"), dropout.slot("rate")
        if mode is not None and mode.key == "training" and (rate is None or rate.constant != 0):
            return dropout.result
    inner = flow.between(module.record.model_calls, call.time - 1, call.end)
    is_told = any(not other.kwargs.keys().isdisjoint(("deterministic", "use_running_average")) for other in inner)
    return None if is_told else _modes.history(module, call.callee).part_with_mode


def _is_trained(module: Module, call: Call) -> bool:
    is_differentiated = not call.context.no_grad and gradients.reaches_loss(module, call.result)
    return is_differentiated and _modes.history(module, call.callee).step_after(call) is not None


def _is_evaluation(module: Module, call: Call) -> bool:
    functions = [activation.function for activation in call.stack()]
    if gradients.reaches_loss(module, call.result) or _samples_on_purpose(module, call):
        return False
    if any(map(purpose.is_evaluation, functions)) or _is_exported_after_training(module, call):
        return True
    is_only_served = _modes.history(module, call.callee).loading is not None and not steps.optimizer_steps(module)
    return call.context.no_grad and (call.result in _scores(module) or is_only_served)


@remembered
def _scores(module: Module) -> dict[Value, Value]:
    """For each value, a prediction, comparison or loss that it goes into."""
    scores = [*module.operations(*_SCORING), *(loss.call.result for loss in module.record.loss_calls)]
    # A model's own layers take maxima too.
    outside = (s for s in scores if s.op is Op.LOSS or not any(purpose.is_forward(a.function) for a in s.stack()))
    return flow.reaching((score, score) for score in sorted(outside, key=lambda score: score.time))


@remembered
def _pictures(module: Module) -> dict[Value, Value]:
    shows = (call for call in module.record.calls if (call.method or call.name.rpartition(".")[2]) in _SHOWING)
    return flow.reaching((picture, picture) for call in shows for picture in call.args[:1])


@remembered
def _exports(module: Module) -> dict[Value, Value]:
    return flow.reaching((array, array) for array in module.operations(Op.NUMPY))


def _is_exported_after_training(module: Module, call: Call) -> bool:
    """`model(x_test).detach().numpy()`, once the loop is over."""
    own_steps = steps.of_model(module, call.callee)
    is_after = bool(own_steps) and own_steps[-1].precedes(call) and not own_steps[-1].shared_loops(call)
    return is_after and call.result in _exports(module)


def _samples_on_purpose(module: Module, call: Call) -> bool:
    """Monte Carlo dropout: by its name, or because the same input runs many times over."""
    if any(purpose.is_monte_carlo(activation.function) for activation in call.stack()):
        return True
    if not call.local_loops:
        return False
    loop = call.local_loops[-1]
    is_training = flow.during(steps.step_calls(module), loop)
    return not is_training and not any(value.made_in(loop) for value in (*call.values, *call.spread))


def is_mixed(module: Module, loop: Loop) -> bool:
    """Whether the loop both trains and evaluates."""
    calls = [call for call in flow.during(module.record.model_calls, loop) if _is_whole_model_call(call)]
    return len({gradients.reaches_loss(module, call.result) for call in calls}) > 1


def _switch_first(module: Module, call: Call, mode: str) -> Patch | None:
    if call.written is None or call.written.method or type(call.node) is not cst.Call:
        return None
    # Before the loop over batches, if there is one that does not itself switch the mode.
    loops = [loop for loop in call.local_loops[-1:] if not is_mixed(module, loop)]
    start = loops[0].node if loops and isinstance(loops[0].node, cst.BaseCompoundStatement) else call.node
    anchor = _editing.outside_no_grad(call, start)
    template = f"{{model}}.{mode}()"
    return codemods.insert_before(call.tree, anchor, template, title=f"Call {mode}()", model=call.node.func)
