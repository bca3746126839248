from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from mllint.api import Call, Finding, Module, Op, Place, Premise, Severity, Site, flow, rule
from mllint.domain import ranks
from mllint.domain.conditions import Relation
from mllint.domain.context import Guard
from mllint.domain.escapes import Reason
from mllint.domain.rows import Action, Trait
from mllint.domain.values import Function
from mllint.libraries.shared.models import submodules
from mllint.queries.module import remembered

from ._wrapping import Route, Use, routes_of, uses


class Lone(NamedTuple):
    """A call that only some ranks make."""

    call: Call
    rank: int
    """Which of the first two makes it."""
    at: Site
    """The call, or the one that leads to it from the function with the test."""
    test: Site
    guard: Guard | None


@rule("MLL802", "lone-collective", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A collective runs on some ranks only.

    `all_reduce`, `barrier`, `accelerator.gather` and their kin wait until every rank makes the same call. Under a test
    of the rank the others never do. The job hangs until its timeout, or the call pairs with another collective and both
    give wrong numbers. A forward pass through a DDP wrapper is a collective too when the model has buffers, as batch
    norm does.

    A test of the rank is one of `get_rank()`, `RANK`, `LOCAL_RANK`, `is_main_process`, `is_global_zero`, the first
    argument of a spawned function, or a value from elsewhere with such a name; also `@rank_zero_only`,
    `@on_main_process`, and the code after `if rank != 0: return`.

    Bad:
    ```python
    import torch.distributed as dist

    def report(loss):
        if dist.get_rank() == 0:
            dist.all_reduce(loss)
            print(loss / dist.get_world_size())
    ```

    Good:
    ```python
    import torch.distributed as dist

    def report(loss):
        dist.all_reduce(loss)
        if dist.get_rank() == 0:
            print(loss / dist.get_world_size())
    ```

    Not reported: the same collective in the other branch, or under the opposite test, as when rank 0 goes first;
    `group=`; `send` and `recv`; a collective that a flag of the callee may switch off; evaluation through `.module`;
    `accelerator.save_state`, which is collective only for sharded models.

    Fix: none.
    """
    for lone in _lone_collectives(module):
        name = f"`{lone.call.title}`"
        yield _finding(
            module,
            lone,
            name if lone.at is lone.call else f"`{_title(lone.at)}` calls {name}, which",
            "make the call on every rank, and keep only the printing or saving under the test",
            Premise("all ranks belong to its group", _is_for_all(lone.call)),
            Premise("the other ranks make no such call", not _is_matched(module, lone)),
        )
    forwards = [(use, _lone(module, use.call)) for use in uses(module) if use.call.method in ("", "forward")]
    for use, alone in forwards:
        if alone is not None and (buffer := _broadcast_buffer(module, use)) is not None:
            is_matched = any(o and other.model is use.model and _are_arms(alone, o) for other, o in forwards)
            found = routes_of(module, use)
            yield _finding(
                module,
                alone,
                f"the DDP wrapper `{use.call.title}` broadcasts its buffers on a forward pass, which",
                "call the wrapper's `module` here, or run the pass on every rank",
                Premise("this gives the model buffers", True, at=buffer),
                Premise("it is wrapped here", Route.WRAPPER in found and found <= _STILL_WRAPPED, at=use.wrap),
                Premise("the other ranks make no such call", not is_matched),
            )


_STILL_WRAPPED = {Route.WRAPPER, Route.ORIGINAL}
"""A model that is wrapped under a condition keeps its name on the path with one process."""


def _finding(module: Module, lone: Lone, subject: str, advice: str, *premises: Premise) -> Finding:
    who = "the main process" if lone.rank == 0 else "the ranks other than the main one"
    return Finding(
        lone.at,
        f"{subject} waits for every rank, but runs only on {who}",
        advice,
        because=[
            *premises,
            Premise(f"this holds only on {who}", True, at=lone.test),
            Premise("no flag switches it off", None if _may_be_switched_off(lone) else True),
            Premise("the other ranks' code is visible", None if _has_unseen_arm(module, lone) else True),
        ],
        harm=(lone.call, "this hangs, or pairs with another collective"),
    )


def _title(site: Site) -> str:
    return site.title if isinstance(site, Call) else site.label


@remembered
def _lone_collectives(module: Module) -> list[Lone]:
    return [lone for call in module.events(Action.COLLECTIVE) if (lone := _lone(module, call))]


def _lone(module: Module, call: Call) -> Lone | None:
    reached = ranks.ranks_at(call)
    chain = [call, *(activation.call for activation in call.stack())]
    if len(reached) == 1:
        (rank,) = reached
        guard = next(g for g in call.context.guards if g.condition and ranks.holds_on(g.condition, 1 - rank) is False)
        at = [site for site in chain if guard in site.context.guards][-1]
        return Lone(call, rank, at, Place(guard.test, at), guard)
    for site in reversed(chain if reached else ()):
        if site.activation is not None and _is_main_only(module, site.activation.function):
            function = site.activation.function
            return Lone(call, 0, site, Place(getattr(function.node, "name", function.node), site), None)
    return None


def _is_main_only(module: Module, function: Function) -> bool:
    names = module.catalogue
    rows = (names.row(name) or names.convention(name.rpartition(".")[2]) for name in function.decorators)
    return any(row is not None and Trait.MAIN_PROCESS_ONLY in row.traits for row in rows)


def _is_for_all(call: Call) -> bool | None:
    group = call.slot("group")
    if group is None:
        return None if call.has_unknown_arguments else True
    return True if group.constant is None or group.name.endswith(".WORLD") else None


def _kind(call: Call) -> str:
    name = call.method or call.name.rpartition(".")[2]
    return "barrier" if name in ("wait_for_everyone", "monitored_barrier") else name.removeprefix("all_")


@remembered
def _by_kind(module: Module) -> dict[tuple[str, int], dict[object, list[Lone]]]:
    """For each kind of collective and each rank that makes it alone: those calls, by the function with the test."""
    index: dict[tuple[str, int], dict[object, list[Lone]]] = defaultdict(lambda: defaultdict(list))
    for lone in _lone_collectives(module):
        index[_kind(lone.call), lone.rank][_home(lone.at)].append(lone)
    return index


def _home(site: Site) -> object:
    return site.context.frame.scope if site.activation is None else site.activation.function.node


def _is_matched(module: Module, lone: Lone) -> bool:
    kind = _kind(lone.call)
    ours, theirs = _by_kind(module)[kind, lone.rank], _by_kind(module)[kind, 1 - lone.rank]
    # Halves in one function belong together. One that is left over may be the other half of this one.
    if _home(lone.at) in theirs or any(home not in ours for home in theirs):
        return True
    return kind == "barrier" and _may_be_half_of_a_pair(module, lone)


def _may_be_half_of_a_pair(module: Module, lone: Lone) -> bool:
    """The other half of "rank 0 goes first" may stand in an unseen caller, or under a test that is not understood."""
    activation = lone.at.activation
    if lone.rank != 0 and activation is not None and activation.is_entry:
        return True
    calls = module.events(Action.COLLECTIVE)
    others = (c for c in (flow.during(calls, activation) if activation else calls) if c.activation is activation)
    return any(
        condition.relation is Relation.TRUTH and lone.call.knows(condition) is None
        for other in others
        if _kind(other) == "barrier" and len(ranks.ranks_at(other)) > 1
        for condition in other.conditions(activation)
        if ranks.holds_on(condition, 0) is None
    )


def _are_arms(first: Lone, second: Lone) -> bool:
    return first.rank != second.rank and _home(first.at) is _home(second.at)


def _may_be_switched_off(lone: Lone) -> bool:
    """A callee that tests a setting before its collective is written to be called either way."""
    conditions = lone.call.conditions()[len(lone.at.conditions()) :]
    return any(
        condition.relation in (Relation.TRUTH, Relation.IS)
        and condition.operands[0].op in (Op.PARAMETER, Op.ATTRIBUTE, Op.ITEM, Op.JOIN)
        and ranks.holds_on(condition, lone.rank) is None
        for condition in conditions
    )


@remembered
def _arms_with_unseen_calls(module: Module) -> set[tuple[cst.CSTNode, object]]:
    """Where a function of the project, or one handed in, was not followed."""
    unseen = (
        escape
        for escape in module.escapes.all
        if escape.reason is Reason.BUDGET or (escape.reason is Reason.UNKNOWN_CALLEE and not escape.name)
    )
    return {(guard.test, guard.arm) for escape in unseen for guard in escape.context.guards}


def _has_unseen_arm(module: Module, lone: Lone) -> bool:
    return lone.guard is not None and (lone.guard.test, not lone.guard.arm) in _arms_with_unseen_calls(module)


def _broadcast_buffer(module: Module, use: Use) -> Site | None:
    setting = use.wrap.slot("buffers")
    if (setting is not None and setting.constant is not True) or use.wrap.slot("group") or use.wrap.spread:
        return None
    for part in submodules(use.model):
        if part.has(Trait.HAS_BUFFERS) and part.call and part.call.constant(None, "track_running_stats", True) is True:
            return part
        for call in flow.calls_on(module, part, "register_buffer"):
            return call
    return None
