from collections.abc import Iterator
from sys import maxsize

import libcst as cst

from mllint.api import (
    Activation,
    Call,
    Finding,
    Loop,
    Module,
    Op,
    Place,
    Premise,
    Role,
    Severity,
    Value,
    Write,
    flow,
    rule,
    syntax,
)
from mllint.domain.rows import Action, Trait
from mllint.queries import gradients, liveness, optimizers, purpose, steps
from mllint.queries.module import remembered

from . import _by_hand, _lightning

_HOOKS = (
    "register_hook",
    "register_backward_hook",
    "register_full_backward_hook",
    "register_post_accumulate_grad_hook",
)


@rule("MLL613", "incomplete-step", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A training loop lacks its `backward()` or its step.

    A step without `backward()` finds no gradients, and `backward()` without a step changes no weight. Neither raises
    or warns. Lightning skips the update when an automatic `training_step` returns nothing, and warns once.

    Bad:
    ```python
    import torch.nn.functional as F

    def train(net, optimizer, batches):
        for x, y in batches:
            optimizer.zero_grad()
            loss = F.mse_loss(net(x), y)
            optimizer.step()
    ```

    Good:
    ```python
    import torch.nn.functional as F

    def train(net, optimizer, batches):
        for x, y in batches:
            optimizer.zero_grad()
            loss = F.mse_loss(net(x), y)
            loss.backward()
            optimizer.step()
    ```

    Not reported: a loss, model or optimizer that is handed to code that mllint cannot see; closures; gradients that are
    read, set or hooked by hand; gradients for inputs; Lightning's manual optimisation; tests.

    Fix: none.
    """
    found = (*_without_backward(module), *_without_step(module), *_without_result(module))
    return (finding for finding in found if not purpose.is_test(finding.at))


def _without_backward(module: Module) -> Iterator[Finding]:
    for step in steps.optimizer_steps(module):
        clears = flow.calls_on(module, step.optimizer, "zero_grad")
        loops = (loop for loop in reversed(step.call.loops) if flow.during(clears, loop))
        is_real = step.optimizer.role is Role.OPTIMIZER and not steps.backward_before(module, step.call)
        loop = next(loops, None) or (step.call.loops[0] if is_real and step.call.loops else None)
        if loop is None or step.has_closure or flow.during(gradients.backward_calls(module), loop):
            continue
        stored = next((write for write in flow.during(_loss_writes(module), loop) if write.precedes(step.call)), None)
        if stored is None or flow.during(module.method_calls("backward"), loop):
            continue
        handled = [step.optimizer, *optimizers.trained_by(step.optimizer), *_carriers(module, stored.value)]
        handled += (call.callee for call in _passes(module, stored.value))
        is_seen = not any(module.escapes.first(value, during=loop) for value in handled)
        yield Finding(
            loop,
            f"this loop calls `{step.call.title}()` but never `backward()`, so nothing is learned",
            f"call `{stored.label}.backward()` before the step",
            because=[
                Premise("the loss is computed here", _is_computed(module, stored.value), at=stored),
                Premise("no unseen code differentiates it", is_seen or None),
                Premise("no gradient is set by hand", not _by_hand.loop_touches_gradients(module, loop)),
            ],
            harm=(step.call, "this step finds no gradients"),
            cause=step.call,
        )


@remembered
def _loss_writes(module: Module) -> list[Write]:
    writes = (write for write in module.record.writes if not write.context.no_grad and not write.augments)
    return [write for write in writes if write.value.inputs and _is_loss(write)]


def _is_loss(write: Write) -> bool:
    """By what made it, by its name, or as an unknown criterion's result that is read as a number."""
    value = write.value
    is_criterion = value.call is not None and value.call.opaque and len(value.call.args) == 2
    is_named = type(write.key) is str and purpose.says_loss(write.key)
    return value.op is Op.LOSS or is_named or (is_criterion and "item" in (value.members or ()))


def _passes(module: Module, loss: Value) -> list[Call]:
    """The calls of models, and of unknown objects, that go into a loss."""
    calls = (part.call for part in gradients.ingredients(module, loss) if part.call is not None)
    return [
        call for call in calls if call.callee.role is Role.MODEL or (call.opaque and not call.method and not call.name)
    ]


def _is_computed(module: Module, loss: Value) -> bool:
    """By the code in sight. What an unknown model returns as its loss, it may have differentiated itself."""
    passes = _passes(module, loss)
    unseen = {call for call in passes if call.opaque}
    is_own = loss.op is Op.LOSS or liveness.is_live(module, loss) or len(unseen) > 1 or bool(passes and not unseen)
    return is_own and not liveness.blocks(loss)


def _carriers(module: Module, loss: Value) -> Iterator[Value]:
    """The values on which `backward()` would reach this loss."""
    return flow.derived(module, loss, through=lambda value: not liveness.blocks(value) and value.op is not Op.FORMAT)


def _without_step(module: Module) -> Iterator[Finding]:
    for backward in gradients.backward_calls(module):
        if not backward.loops or gradients.loss_of(backward) is not backward.receiver:
            continue
        loop, outermost = backward.loops[-1], backward.loops[0]
        if steps.during(module, outermost) or not (optimizer := _idle_optimizer(module, backward, loop)):
            continue
        handled = [optimizer, *optimizers.trained_by(optimizer)]
        is_seen = not module.escapes.first(optimizer) and not any(module.escapes.first(v, during=loop) for v in handled)
        around = loop.activation.function.node if loop.activation else loop.tree.module
        by_hand = _by_hand.loop_touches_gradients(module, outermost) or _by_hand.touches_gradients(module, around)
        yield Finding(
            loop,
            f"this loop calls `{backward.title}()` but never steps the optimizer, so nothing is learned",
            "call the optimizer's `step()` after `backward()`",
            because=[
                Premise("this optimizer is never stepped", is_seen or None, at=optimizer),
                Premise("nothing else uses the gradients", not by_hand and not module.method_calls(*_HOOKS)),
            ],
            harm=(backward, "no weight changes by these gradients"),
            cause=backward,
        )


def _idle_optimizer(module: Module, backward: Call, loop: Loop) -> Value | None:
    """One that the loop clears, or that was built beside it for the loss's model, and that nothing steps."""
    later = steps.between(module, backward.time, maxsize)
    if later and backward.precedes(later[0].call):
        return None
    cleared = [call.receiver for call in flow.during(module.events(Action.ZERO_GRAD), loop) if call.receiver]
    found = [value for value in cleared if value.op is Op.INSTANCE and value.role is Role.OPTIMIZER]
    if _is_in_training_function(loop):
        models = {call.callee for call in _passes(module, gradients.loss_of(backward))}
        found += (value for value in cleared if _is_handed_optimizer(value) and value not in models)
    ingredients = gradients.ingredients(module, gradients.loss_of(backward))
    found += (
        value
        for value in flow.before(_built_optimizers(module).get(loop.activation, []), loop.time)
        if not flow.is_kept(module, value) and not (loop.activation and flow.is_returned(value, loop.activation))
        if optimizers.trained_parts(value) & ingredients
    )
    return next((value for value in found if not optimizers.updates_of(module, value)), None)


def _is_handed_optimizer(value: Value) -> bool:
    is_named = any(word.startswith("opt") for word in purpose.words_of(value.label))
    return value.op is Op.PARAMETER and (value.role is Role.OPTIMIZER or is_named)


def _is_in_training_function(loop: Loop) -> bool:
    return any(not {"train", "fit"}.isdisjoint(purpose.words_of(activation.name)) for activation in loop.stack())


@remembered
def _built_optimizers(module: Module) -> dict[Activation | None, list[Value]]:
    index: dict[Activation | None, list[Value]] = {}
    for value in optimizers.built(module):
        index.setdefault(value.activation, []).append(value)
    return index


def _without_result(module: Module) -> Iterator[Finding]:
    for hook in module.record.activations:
        function, owner = hook.function, hook.function.owner
        if not function.has(Trait.TRAINING_HOOK) or owner is None or type(function.node) is not cst.FunctionDef:
            continue
        losses = (call for call in flow.during(module.record.calls, hook) if call.result.op is Op.LOSS)
        stored = next(iter(flow.during(_loss_writes(module), hook)), None) or next(losses, None)
        if stored is None or _may_give_a_result(function.node) or function.decorators or hook.call.written:
            continue
        by_hand = flow.during(gradients.backward_calls(module), hook) or steps.during(module, hook)
        yield Finding(
            Place(function.node.name, function),
            f"`{function.name}` returns nothing, so the trainer skips every update",
            "return the loss",
            because=[Premise("the trainer runs the optimizer", _lightning.is_automatic(owner) and not by_hand)],
            harm=(stored, "this loss is never differentiated"),
        )


def _may_give_a_result(function: cst.FunctionDef) -> bool:
    results = (node.value for node in syntax.walk(function.body) if isinstance(node, cst.Return | cst.Yield))
    return any(result is not None and syntax.dotted(result) != "None" for result in results)
