"""Conditions: deciding the ones that a caller fixed, and running and merging the arms of the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.context import Context, Guard
from mllint.domain.events import Use
from mllint.domain.ops import Op
from mllint.interpreter import constants, paths
from mllint.interpreter.joins import join
from mllint.interpreter.paths import Exit as Exit

if TYPE_CHECKING:
    from mllint.domain.values import Value
    from mllint.interpreter.run import Run


Arm = tuple[Guard, Callable[[], Exit]]


def test(run: Run, node: cst.CSTNode, value: Value) -> bool | None:
    """Note that `value` is used as a condition, and decide it if it is surely constant."""
    if run.context.transforms:
        run.record.tests.append(Use(run, node, value))
    return bool(value.constant) if constants.is_known(run, node, value) else None


def guards_for(run: Run, node: cst.CSTNode, value: Value) -> tuple[Guard, Guard]:
    """The guards of the true and the false arm. `if x` and a later `if not x` get the same subject."""
    arm, condition = True, run.atoms.condition(value)
    while value.op is Op.NOT:
        value, arm = value.inputs[0], not arm
    return Guard(value, arm, node, condition), Guard(value, not arm, node, condition.negated)


def opposite(guard: Guard, node: cst.CSTNode) -> Guard:
    return Guard(guard.subject, not guard.arm, node, guard.condition.negated if guard.condition else None)


def guarded(context: Context, guard: Guard) -> Context:
    inner = context.copy()
    inner.guards = (*context.guards, guard)
    return inner


def alternatives(run: Run, arms: Sequence[Arm]) -> Exit:
    """Run each arm from the same state, and go on with the join of the states that they leave."""
    outer = run.context
    outcomes: list[paths.Outcome] = []
    ends: list[tuple[Exit, Context]] = []
    for guard, body in arms:
        run.context = guarded(outer, guard)
        depth, mark = len(run.forks), run.begin_arm()
        exit_ = body()
        if exit_ is Exit.RETURN:
            guard.leaves = outer.activation
        elif exit_ is Exit.BREAK and outer.loops:
            guard.leaves = outer.loops[-1]
            outer.loops[-1].breaks.append(guard)
        outcomes += paths.collect(run, depth, exit_, mark)
        ends.append((exit_, run.context))
    run.context = outer
    exit_ = paths.settle(run, outcomes, outer)

    continuing = [context for end, context in ends if end is Exit.NONE]
    if len(continuing) == 1 and any(Exit.NONE < end < Exit.RAISE for end, _ in ends):
        run.context = continuing[0]  # what follows an early exit runs only on the other arm
    return exit_


def choice(run: Run, options: Sequence[tuple[Guard, Callable[[], Value]]]) -> Value:
    """The same for the arms of an expression."""
    results: list[Value] = []

    def arm(evaluate: Callable[[], Value]) -> Callable[[], Exit]:
        def body() -> Exit:
            results.append(evaluate())
            return Exit.NONE

        return body

    alternatives(run, [(guard, arm(evaluate)) for guard, evaluate in options])
    return join(run, results, paths=[(guard,) for guard, _ in options])


def only_if(run: Run, guard: Guard, otherwise: Guard, evaluate: Callable[[], Value]) -> Value:
    """Evaluate an operand that a short circuit may skip."""
    results: list[Value] = []

    def body() -> Exit:
        results.append(evaluate())
        return Exit.NONE

    alternatives(run, [(guard, body), (otherwise, lambda: Exit.NONE)])
    return results[0]
