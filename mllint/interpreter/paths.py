"""Where paths meet again. One that leaves by `return`, `break` or `continue` is set aside until its scope ends."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from mllint.domain.context import Context, Path
from mllint.domain.facts import Fact, Facts
from mllint.domain.store import Change, Changes, current
from mllint.interpreter.joins import join, join_contents

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_MOST_SET_ASIDE = 12


class Exit(IntEnum):
    """How a block ends. Of several arms' exits, the lowest is the block's."""

    NONE = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3
    RAISE = 4


class Outcome(NamedTuple):
    exit: Exit
    changes: Changes
    context: Context


class Fork(NamedTuple):
    """Paths that were set aside, and the place on the trail where the rest went on."""

    mark: int
    outcomes: list[Outcome]


def collect(run: Run, depth: int, exit_: Exit, mark: int | None = None) -> list[Outcome]:
    """Undo the running path back to `depth` forks, and then to `mark`. Gives it, and those set aside meanwhile."""
    if mark is not None and len(run.forks) == depth:
        return [Outcome(exit_, run.end_arm(mark), run.context)]
    outcomes = [Outcome(exit_, {}, run.context)]
    forks = [Fork(mark, [])] if mark is not None else []
    forks += run.forks[depth:]
    del run.forks[depth:]
    for fork in reversed(forks):
        if earlier := run.end_arm(fork.mark):
            outcomes = [Outcome(exit_, earlier | changes, context) for exit_, changes, context in outcomes]
        outcomes += fork.outcomes
    return outcomes


def settle(run: Run, outcomes: list[Outcome], outer: Context) -> Exit:
    """Go on with the join of the paths that stay longest, and set the others aside."""
    if len(outcomes) == 2 and not (outcomes[0].exit or outcomes[1].exit):  # the commonest case by far
        if outcomes[0].changes or outcomes[1].changes:
            _merge(run, outcomes, [], outer)
        return Exit.NONE
    exit_ = min(outcome.exit for outcome in outcomes)
    if exit_ is Exit.RAISE:
        return exit_
    staying = [outcome for outcome in outcomes if outcome.exit is exit_]
    leaving = [outcome for outcome in outcomes if exit_ < outcome.exit < Exit.RAISE]
    if leaving and len(leaving) + len(run.forks) - run.forks_outside <= _MOST_SET_ASIDE:
        run.forks.append(Fork(run.begin_arm(), leaving))
        leaving = []
    _merge(run, staying, leaving, outer)
    return exit_


def end_scope(run: Run, depth: int, exit_: Exit, last: Exit, outer: Context) -> None:
    """Take back the paths set aside since there were `depth` forks, if they left by `last` or a lesser exit."""
    if len(run.forks) > depth:
        outcomes = collect(run, depth, exit_)
        if last is Exit.RETURN:
            alive = [outcome for outcome in outcomes if outcome.exit is not Exit.RAISE]
            _merge(run, alive[:1], alive[1:], outer)
        else:
            settle(run, [o._replace(exit=Exit.NONE) if o.exit <= last else o for o in outcomes], outer)


def _merge(run: Run, staying: list[Outcome], leaving: list[Outcome], outer: Context) -> None:
    """The paths in `leaving` no longer affect the function's own variables."""
    everyone, shared = [*staying, *leaving], len(outer.guards)
    written = {slot: change for outcome in everyone for slot, change in outcome.changes.items()}
    for slot, (table, key, last, owner_time) in written.items():
        before = current(table, key)
        contents: list[Any] = []
        paths: list[Path] = []
        for _, changes, context in staying if table is outer.frame.variables else everyone:
            if (content := changes[slot].content if slot in changes else before) is not None:
                contents.append(content)
                paths.append(context.guards[shared:])
        if len(contents) < 2:
            merged = contents[0] if contents else last
        elif type(table) is dict:
            merged = join(run, contents, paths=paths)
        elif type(table) is Facts:
            merged = Fact.either(zip(contents, paths, strict=True))
        else:
            merged = join_contents(run, table, contents)
        run.apply(Change(table, key, merged, owner_time))
