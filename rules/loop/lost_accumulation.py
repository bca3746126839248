from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import Call, Finding, Loop, Module, Op, Patch, Premise, Severity, Value, codemods, flow, rule
from mllint.domain.conditions import Condition, Relation
from mllint.domain.context import Block
from mllint.domain.rows import Action, Trait
from mllint.queries import excuses, gradients, steps

from . import _by_hand


@rule("MLL609", "lost-accumulation", Severity.ERROR, preview=True, unless=(excuses.in_test,))
def check(module: Module) -> Iterator[Finding]:
    """Gradients are cleared while they should accumulate.

    `backward()` runs on every pass and the step on every nth, but the gradients are cleared on the passes between. The
    update is then exactly that of the last micro-batch alone. Under `accelerator.accumulate` the same happens when
    `optimizer.zero_grad()` comes before `backward`, or when `model.zero_grad()` runs on every pass.

    Bad:
    ```python
    def train(net, optimizer, batches, every):
        for i, x in enumerate(batches):
            optimizer.zero_grad()
            (net(x).mean() / every).backward()
            if (i + 1) % every == 0:
                optimizer.step()
    ```

    Good:
    ```python
    def train(net, optimizer, batches, every):
        for i, x in enumerate(batches):
            (net(x).mean() / every).backward()
            if (i + 1) % every == 0:
                optimizer.step()
                optimizer.zero_grad()
    ```

    Not reported: clearing under the step's own test, or at the start of a window; a step that is skipped for another
    reason than a count; `backward()` under the same test as the step; another optimizer's gradients; loops that read
    `.grad`; a period of 1; a loss that is not divided by the period, where nothing shows that accumulation is meant;
    an `Accelerator` that is made without a period; clearing after an earlier step in the same block; tests.

    Fix: unsafe; moves the clearing after the step, when both are in one function.
    """
    for step in steps.optimizer_steps(module):
        backward = steps.backward_before(module, step.call)
        if backward is not None and not step.has_closure:
            yield from _by_count(module, step, backward)
            yield from _under_accumulate(module, step, backward)


def _finding(clear: Call, step: steps.Step, because: list[Premise], *, can_move: bool = True) -> Finding:
    return Finding(
        clear,
        f"`{clear.title}()` clears the gradients while they accumulate, so only the last micro-batch counts",
        f"clear through the optimizer, right after `{step.call.title}()`",
        because=because,
        harm=(step.call, "this step applies the gradients of one micro-batch"),
        fix=partial(_move, clear, step) if can_move else None,
        cause=step.call,
    )


def _by_count(module: Module, step: steps.Step, backward: Call) -> Iterator[Finding]:
    if not (loops := backward.shared_loops(step.call)):
        return
    loop = loops[-1]
    tests = (test for test in step.call.conditions(within=loop) if backward.knows(test) is None)
    periods = [period for test in tests for period in _periods(test, loop) if period.constant != 1]
    if (inner := backward.loops[-1]) is not loop and inner.iterable is not None:  # micro-batches in a loop of their own
        loop, periods = inner, [part for part in flow.sources(inner.iterable) if part.constant != 1]
    for clear in flow.during(module.events(Action.ZERO_GRAD), loop) if periods else ():
        if clear.loops[-1:] == [loop] and clear.accompanies(backward) and _clears(module, clear, step):
            is_meant = _is_divided(module, gradients.loss_of(backward), periods)
            because = [
                Premise("`backward()` runs on every pass, on a loss divided by the period", is_meant, at=backward),
                Premise("the gradients are not saved first", not _by_hand.loop_touches_gradients(module, loop)),
            ]
            yield _finding(clear, step, because)


def _periods(test: Condition, loop: Loop) -> Iterator[Value]:
    """`n` in `i % n == 0`, in `i % n == n - 1` and in `count >= n`, alone or as one side of an `or`."""
    for option in test.options:
        for part in option.consequences():
            yield from _periods(part, loop)
    is_equal = test.relation is Relation.EQUALS and test.holds
    for operand in test.operands if is_equal or test.equal_to(0) else ():
        if operand.op is Op.MODULO and type(getattr(operand.node, "operator", None)) is cst.Modulo:
            yield operand.inputs[-1]
    if is_equal or (test.relation is Relation.LESS and not test.holds):
        count, limit = test.operands[0], test.operands[-1]
        if count.op is Op.ADD and count.is_within(loop) and not limit.made_in(loop):
            yield limit


def _is_divided(module: Module, loss: Value, periods: list[Value]) -> bool:
    divisions = (part for part in gradients.ingredients(module, loss) if part.op is Op.DIVIDE and part.inputs)
    divisors = [source for division in divisions for source in flow.sources(division.inputs[-1], flow.is_metadata)]
    return any(
        divisor.may_be(period) or (period.is_constant and divisor.constant == period.constant)
        for divisor in divisors
        for period in periods
    )


def _is_own(clear: Call, step: steps.Step) -> bool:
    return clear.receiver is not None and clear.receiver.identity == step.optimizer.identity


def _clears(module: Module, clear: Call, step: steps.Step) -> bool:
    """Through the optimizer, or through a model that the step trains."""
    return _is_own(clear, step) or (clear.receiver is not None and step.call in steps.of_model(module, clear.receiver))


def _under_accumulate(module: Module, step: steps.Step, backward: Call) -> Iterator[Finding]:
    block = next((block for block in backward.context.blocks if _accumulates(block)), None)
    if block is None or block.manager.call is None or block not in step.call.context.blocks:
        return
    because = [Premise("this block adds up several micro-batches", _has_period(module, block.manager.call), at=block)]
    models = block.manager.call.args
    scope = block.loops[-1] if block.loops else block
    for clear in flow.between(module.events(Action.ZERO_GRAD), scope.time, scope.end):
        if not clear.accompanies(backward):
            continue
        if _is_own(clear, step):
            # A prepared optimizer clears only on a window's last pass; outside the block, that is the pass before.
            earlier = steps.between(module, block.time, clear.time)
            is_applied = any(_is_own(clear, other) and other.call.precedes(clear) for other in earlier)
            if block in clear.context.blocks and clear.precedes(backward) and not is_applied:
                yield _finding(clear, step, because)
        elif any(model.may_be(clear.receiver) for model in models):
            yield _finding(clear, step, because, can_move=False)


def _accumulates(block: Block) -> bool:
    return block.manager.call is not None and block.manager.call.has(Trait.ACCUMULATES)


def _has_period(module: Module, accumulate: Call) -> bool:
    """Code that only ever is handed its accelerator enters the block in order to accumulate."""
    same = [call for call in module.calls_with(Trait.ACCUMULATES) if call.node is accumulate.node]
    makers = [call.receiver.call for call in same if call.receiver and call.receiver.call and call.receiver.call.name]
    return not makers or any(map(_sets_period, makers))


def _sets_period(maker: Call) -> bool:
    period = maker.argument(None, "gradient_accumulation_steps", "gradient_accumulation_plugin")
    return period is not None and period.constant != 1


def _move(clear: Call, step: steps.Step) -> Patch | None:
    if clear.activation is not step.call.activation:
        return None
    return codemods.move_after(clear.tree, clear.node, step.call.node)
