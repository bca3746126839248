from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import (
    Activation,
    Call,
    Finding,
    Loop,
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
from mllint.domain.rows import Action
from mllint.domain.values import External
from mllint.queries import gradients, optimizers, purpose, steps
from mllint.queries.module import remembered

from . import _editing


def _only_takes_the_time(module: Module, finding: Finding) -> bool:
    """A benchmark: a function reads the clock around steps on one made-up batch, and throws its model away."""
    backward, function = finding.at, finding.at.activation
    if function is None or not isinstance(backward, Call) or not flow.during(module.events(Action.CLOCK), function):
        return False
    parts = gradients.ingredients(module, gradients.loss_of(backward))
    models = [a.receiver for part in parts for a in part.stack() if a.receiver and a.start > function.start]
    models += [part for part in parts if part.role is Role.MODEL]
    is_dropped = all(model.is_within(function) and not flow.is_returned(model, function) for model in models)
    data = [part for part in parts if part.op in (Op.ELEMENT, Op.NEXT) and part.activation is function]
    is_made_up = any(part.op in (Op.ONES, Op.ZEROS, Op.RAND, Op.RANDN) for part in parts if part.activation is function)
    return bool(models) and is_dropped and is_made_up and not data


@rule("MLL601", "missing-zero-grad", Severity.ERROR, unless=(_only_takes_the_time,))
def check(module: Module) -> Iterator[Finding]:
    """A training loop never clears its gradients.

    `backward()` adds to the gradients that are there. Without `zero_grad()`, each step applies the sum of all earlier
    ones.

    Bad:
    ```python
    import torch

    def train(net, optimizer, batches):
        for x in batches:
            net(x).mean().backward()
            optimizer.step()
    ```

    Good:
    ```python
    import torch

    def train(net, optimizer, batches):
        for x in batches:
            optimizer.zero_grad()
            net(x).mean().backward()
            optimizer.step()
    ```

    Not reported: gradient accumulation; clearing in a helper, through the model or by setting `.grad`; loops that hand
    the optimizer to code that mllint cannot see; engines that clear by themselves; a benchmark that throws its model
    away.

    Fix: unsafe; inserts `zero_grad()` after the step, or before `backward()` where `.grad` is read later.
    """
    for backward, step, scope in uncleared_rounds(module):
        call, optimizer = step.call, _optimizer_node(step)
        yield Finding(
            backward,
            f"gradients pile up from step to step: nothing clears them after `{call.title}()`",
            f"call `{syntax.label(optimizer) if optimizer else 'optimizer'}.zero_grad()` once for each step",
            because=[
                Premise(
                    "no unseen code clears them",
                    None if _may_be_cleared_unseen(module, backward, step, scope) else True,
                )
            ],
            harm=(call, "each step applies the sum of all the gradients so far"),
            fix=partial(_clear, module, step, backward),
            cause=backward.loops[-1] if backward.loops else None,
            subject=id(call.node),
        )


def uncleared_rounds(module: Module) -> Iterator[tuple[Call, steps.Step, Loop | Activation]]:
    """Each `backward()` and step that a loop or hook repeats with no visible clearing."""
    for step in steps.optimizer_steps(module):
        for backward in flow.back_from(gradients.backward_calls(module), step.call.time):
            if backward.context.entry == step.call.context.entry and not backward.precedes(step.call):
                continue
            scope = _round_of(backward, step.call)
            if scope is None or (isinstance(scope, Loop) and _is_new_each_time(step.optimizer, scope)):
                break
            if not _is_cleared(module, backward, step, scope) and _is_optimizer_for(module, step, backward):
                yield backward, step, scope
            if backward.accompanies(step.call):
                break


def _is_new_each_time(optimizer: Value, loop: Loop) -> bool:
    trained = optimizers.trained_by(optimizer)
    return bool(trained) and all(part.made_in(loop) for part in trained)


def _round_of(backward: Call, step: Call) -> Loop | Activation | None:
    """What repeats the two together."""
    if loops := backward.shared_loops(step):
        return loops[-1]
    hooks = (a for a in backward.stack() if purpose.is_training_step(a.function) and a in step.stack())
    return next(hooks, None)


def _is_optimizer_for(module: Module, step: steps.Step, backward: Call) -> bool:
    # An engine that does both, as DeepSpeed's does, also clears.
    if step.has_closure or step.optimizer.may_be(backward.receiver):
        return False
    if step.optimizer.role is Role.OPTIMIZER or step.is_scaled or _is_from_lightning(step.optimizer):
        return type(step.optimizer) is not External
    # Schedulers and profilers step too, but after the optimizer, and they are never cleared.
    cleared = _cleared_by_entry(module).get(step.call.context.entry)
    if cleared and not any(option.identity in cleared for option in step.optimizer.options):
        return False
    others = flow.between(steps.step_calls(module), backward.time, step.call.time)
    return not any(backward.precedes(other) and other.precedes(step.call) for other in others)


@remembered
def _cleared_by_entry(module: Module) -> dict[int, set[object]]:
    index: dict[int, set[object]] = {}
    for call in module.method_calls("zero_grad"):
        options = call.receiver.options if call.receiver else ()
        index.setdefault(call.context.entry, set()).update(option.identity for option in options)
    return index


def _is_from_lightning(optimizer: Value) -> bool:
    """One of `self.optimizers()`, by its position."""
    call = optimizer.holder.call
    return type(optimizer.key) is int and call is not None and call.method == "optimizers"


def _is_cleared(module: Module, backward: Call, step: steps.Step, scope: Loop | Activation) -> bool:
    clears = (call for call in flow.during(module.method_calls("zero_grad"), scope) if _may_clear(call, step.optimizer))
    by_hand = flow.during(steps.gradient_writes(module), scope)
    return any(not clear.excludes(backward) for sites in (clears, by_hand) for clear in sites)


def _may_be_cleared_unseen(module: Module, backward: Call, step: steps.Step, scope: Loop | Activation) -> bool:
    """Whether the optimizer or its model gets to unseen code, other than what computes the loss or steps."""
    ingredients = gradients.ingredients(module, gradients.loss_of(backward))
    holders = (step.optimizer, *optimizers.trained_by(step.optimizer))
    events = (escape.event for value in holders for escape in module.escapes.of(value, during=scope))
    return any(type(event) is Call and event.method != "step" and event.result not in ingredients for event in events)


def _may_clear(clear: Call, optimizer: Value) -> bool:
    receiver = clear.receiver
    if receiver is None or receiver.may_be(optimizer):
        return True
    if _is_from_lightning(receiver) and _is_from_lightning(optimizer) and receiver.holder is optimizer.holder:
        return False
    is_other_optimizer = receiver.role is Role.OPTIMIZER and optimizer.role is Role.OPTIMIZER
    return (
        not is_other_optimizer or receiver.op is not Op.INSTANCE or optimizers.may_share_parameters(receiver, optimizer)
    )


def _optimizer_node(step: steps.Step) -> cst.BaseExpression | None:
    return step.call.node_of(step.optimizer) if step.is_scaled else step.call.receiver_node


def _clear(module: Module, step: steps.Step, backward: Call) -> Patch | None:
    call, optimizer, title = step.call, _optimizer_node(step), "Clear the gradients"
    if optimizer is None or call.tree is not backward.tree:
        return None
    if not _editing.reads_gradients_after(module, call):
        return codemods.insert_after(call.tree, call.node, "{it}.zero_grad()", title=title, it=optimizer)
    is_only = len(flow.during(gradients.backward_calls(module), call.loops[-1])) == 1 if call.loops else False
    if not is_only or not _editing.runs_with(backward, call):
        return None
    return codemods.insert_before(call.tree, backward.node, "{it}.zero_grad()", title=title, it=optimizer)
