from collections.abc import Iterator

from mllint.api import Activation, Call, Finding, Loop, Module, Op, Role, Severity, Value, codemods, flow, rule
from mllint.domain.values import External
from mllint.frameworks import torch
from mllint.queries import gradients, optimizers, steps


@rule("MLL601", "missing-zero-grad", Severity.ERROR)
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
    the optimizer to code that mllint cannot see; engines that clear by themselves.

    Fix: unsafe; inserts `zero_grad()` after the step.
    """
    for backward, step in never_cleared(module):
        call, fix = step.call, None
        optimizer = call.node_of(step.optimizer) if step.is_scaled else call.receiver_node
        if optimizer is not None and call.tree is backward.tree:
            fix = codemods.insert_after(
                call.tree, call.node, "{it}.zero_grad()", title="Clear the gradients", it=optimizer
            )
        yield Finding(
            backward,
            f"gradients pile up from step to step: nothing clears them after `{call.title}()`",
            "call `optimizer.zero_grad()` once for each step",
            related=[(call, "the step")],
            fix=fix,
            cause=backward.loops[-1] if backward.loops else None,
            subject=id(call.node),
        )


def never_cleared(module: Module) -> Iterator[tuple[Call, steps.Step]]:
    backwards = gradients.backward_calls(module)
    for step in steps.optimizer_steps(module):
        for backward in reversed(flow.before(backwards, step.call.time)):
            if not backward.precedes(step.call):
                continue
            scope = _round_of(backward, step.call)
            if isinstance(scope, Loop) and _is_new_each_time(step.optimizer, scope):
                break
            if scope and _is_optimizer_for(module, step, backward) and not _is_cleared(module, backward, step, scope):
                yield backward, step
            if scope is None or backward.accompanies(step.call):
                break


def _is_new_each_time(optimizer: Value, loop: Loop) -> bool:
    trained = optimizers.trained_by(optimizer)
    return bool(trained) and all(part.made_in(loop) for part in trained)


def _round_of(backward: Call, step: Call) -> Loop | Activation | None:
    """What repeats the two together."""
    if loops := backward.shared_loops(step):
        return loops[-1]
    hooks = (a for a in backward.stack() if a.name in torch.LIGHTNING_TRAINING_HOOKS and a in step.stack())
    return next(hooks, None)


def _is_optimizer_for(module: Module, step: steps.Step, backward: Call) -> bool:
    # An engine that does both, as DeepSpeed's does, also clears.
    if step.has_closure or step.optimizer.may_be(backward.receiver):
        return False
    if step.optimizer.role is Role.OPTIMIZER or step.is_scaled or _is_from_lightning(step.optimizer):
        return type(step.optimizer) is not External
    # Schedulers and profilers step too, but after the optimizer, and they are never cleared.
    clears = [call for call in module.method_calls("zero_grad") if call.context.entry == step.call.context.entry]
    if clears and not any(step.optimizer.may_be(clear.receiver) for clear in clears):
        return False
    return not any(backward.precedes(s.call) and s.call.precedes(step.call) for s in steps.optimizer_steps(module))


def _is_from_lightning(optimizer: Value) -> bool:
    """One of `self.optimizers()`, by its position."""
    call = optimizer.holder.call
    return type(optimizer.key) is int and call is not None and call.method == "optimizers"


def _is_cleared(module: Module, backward: Call, step: steps.Step, scope: Loop | Activation) -> bool:
    clears = [call for call in flow.during(module.method_calls("zero_grad"), scope) if _may_clear(call, step.optimizer)]
    if any(not clear.excludes(backward) for clear in (*clears, *flow.during(steps.gradient_writes(module), scope))):
        return True
    ingredients = gradients.ingredients(module, gradients.loss_of(backward))
    unseen = (call for call in flow.during(flow.opaque_calls(module), scope) if call.result not in ingredients)
    return any(call.method != "step" and flow.may_touch(call, step.optimizer) for call in unseen)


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
