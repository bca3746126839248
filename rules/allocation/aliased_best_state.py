from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import libcst as cst

from mllint.api import (
    Call,
    Container,
    Finding,
    Loop,
    Module,
    Op,
    Patch,
    Premise,
    Role,
    Severity,
    Site,
    Value,
    Write,
    codemods,
    flow,
    rule,
)
from mllint.queries import excuses, optimizers, purpose, repetition, steps
from mllint.queries.module import remembered

_MOST_IN_ONE_PLACE = 10
_NEAREST = 16
"""A read that follows a later step follows one of the first ones too."""
_VIEWS = (Op.DETACH, Op.DATA, Op.ELEMENT, Op.VIEW, Op.JOIN, Op.MANY, Op.ITEM)


class Snapshot(NamedTuple):
    state: Value
    stores: list[Write]
    reads: list[Site]
    """The calls that take it or its tensors, the sums that use them, and the returns that hand it to unseen callers."""

    @property
    def model(self) -> Value:
        return self.state.inputs[0]


@rule("MLL307", "aliased-best-state", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """An uncopied `state_dict()` is kept while training goes on.

    Its tensors share memory with the model's, so the "best" state follows every later step and ends as the last one.
    `dict.copy()` does not help.

    Bad:
    ```python
    import torch

    def train(net, optimizer, batches, score):
        best = float("inf")
        for batch in batches:
            optimizer.zero_grad()
            net(batch).mean().backward()
            optimizer.step()
            if score(net) < best:
                best, best_state = score(net), net.state_dict()
        net.load_state_dict(best_state)
    ```

    Good:
    ```python
    import copy

    import torch

    def train(net, optimizer, batches, score):
        best = float("inf")
        for batch in batches:
            optimizer.zero_grad()
            net(batch).mean().backward()
            optimizer.step()
            if score(net) < best:
                best, best_state = score(net), copy.deepcopy(net.state_dict())
        net.load_state_dict(best_state)
    ```

    Not reported: a state that is saved or loaded at once, that is taken after training, or that nothing reads again; a
    model of which only copies are trained; an optimizer's `param_groups`.

    Fix: unsafe; wraps it in `copy.deepcopy`.
    """
    # The state is often taken once before the loop too. That is the same mistake, and the loop shows it better.
    for snapshot in sorted(snapshots(module), key=lambda snapshot: -len(snapshot.state.loops)):
        state, store = snapshot.state, snapshot.stores[-1]
        step, read = _step_and_read(module, snapshot)
        keeper = _keeper_of_best(snapshot)
        is_left_to_user = keeper is not None and (step is not None or not any(_training(module, snapshot)))
        yield Finding(
            state,
            f"`{state.label}` shares its tensors with the model, so the kept state changes as training goes on",
            f"keep `copy.deepcopy({state.label})`",
            because=[
                Premise(
                    "this changes the model's weights, and the kept ones with them", bool(step or keeper) or None, step
                ),
                Premise("the kept state is read after that", bool(read or is_left_to_user) or None),
            ],
            harm=(read, "this gets the latest weights, not the kept ones") if read else None,
            fix=partial(_copy, state),
            cause=step or keeper,
            subject=(snapshot.model.identity, store.owner, store.key),
        )


def snapshots(module: Module) -> Iterator[Snapshot]:
    """The states of models that the code keeps as they are."""
    kept_in: Counter[object] = Counter()
    for state in module.operations(Op.STATE_DICT):
        if _is_other_state(module, state.inputs[0]) or flow.writes_to(module, state):
            continue
        if _is_read_as_optimizers(state):
            continue
        first = next(iter(flow.stores(module, state)), None)
        place = (state.inputs[0].identity, first.owner, first.key, bool(state.loops)) if first else state
        kept_in[place] += 1
        if kept_in[place] > _MOST_IN_ONE_PLACE:  # they would make one finding
            continue
        aliases = list(flow.derived(module, state, through=_shares_memory))
        stores = {write for alias in aliases if type(alias) is Container for write in flow.stores(module, alias)}
        # An object or dict of unknown make that the state is put in stands for it from then on.
        aliases += [
            w.owner for w in stores if w.kind == "item" and isinstance(w.owner, Value) and w.owner not in aliases
        ]
        if stores:
            yield Snapshot(state, sorted(stores, key=lambda write: write.time), _reads(module, state, aliases, stores))


def _shares_memory(value: Value) -> bool:
    """`dict(state)` and `{name: tensor.detach() for ...}` make new dicts of the same tensors."""
    return type(value) is Container or value.op in _VIEWS


def _reads(module: Module, state: Value, aliases: list[Value], stores: set[Write]) -> list[Site]:
    known, keeping = set(aliases), {write.call for write in stores}
    calls = {call for alias in aliases for call in flow.passed_to(module, alias) if call not in keeping}
    found: set[Site] = {call for call in calls if _reads_the_numbers(call) and call.result not in known}
    users = flow.derived(
        module, state, through=lambda value: value in known or value.op in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY)
    )
    found.update(value for value in users if value not in known)
    for function in (activation for activation in state.stack() if activation.is_entry):
        found.update(site for value, site in function.returned if not known.isdisjoint(flow.held(value)))
    return sorted(
        (site for site in found if site.time > state.time or site.context.entry != state.context.entry),
        key=lambda site: site.time,
    )


def _reads_the_numbers(call: Call) -> bool:
    return not (call.followed or flow.is_metadata(call.result) or excuses.displays(call))


def _is_other_state(module: Module, owner: Value) -> bool:
    """Optimizers, schedulers, scalers and loaders have a `state_dict` too."""
    if any(option.role is Role.LOADER for option in owner.options):
        return True
    return any(flow.calls_on(module, owner, method) for method in ("step", "update", "get_last_lr"))


def _is_read_as_optimizers(state: Value) -> bool:
    """Only an optimizer's state has `param_groups`, and those hold plain numbers."""
    lookup = state.tree.parent(state.node)
    index = lookup.slice[0].slice if type(lookup) is cst.Subscript else None
    return (
        type(index) is cst.Index and type(index.value) is cst.SimpleString and index.value.raw_value == "param_groups"
    )


def _training(module: Module, snapshot: Snapshot) -> list[list[Call]]:
    """The steps of this very model, and the unseen code that is handed its optimizer: each kind in order."""
    model = snapshot.model
    found = [steps.of_model(module, model), _unseen_training(module).get(model.holder.identity, [])]
    reads = [read for read in snapshot.reads if isinstance(read, Call)]
    is_restored = any(read.method == "load_state_dict" and model.may_be(read.receiver) for read in reads)
    is_template = any(read.name.startswith("torch.distributed.checkpoint.") for read in reads)  # it is filled in place
    if is_restored and not is_template:
        # There would be nothing to restore, had the unseen code that got the model not trained it.
        found.append([call for call in flow.passed_to(module, model) if call.opaque])
    return found


@remembered
def _unseen_training(module: Module) -> dict[object, list[Call]]:
    index: dict[object, list[Call]] = {}
    for call in flow.opaque_calls(module):
        for optimizer in (value for value in call.values if value.role is Role.OPTIMIZER):
            for model in optimizers.trained_by(optimizer) or call.values:
                index.setdefault(model.holder.identity, []).append(call)
    return index


def _step_and_read(module: Module, snapshot: Snapshot) -> tuple[Call | None, Site | None]:
    """A step that comes after the state is taken, and a read that comes after that."""
    state, first = snapshot.state, None
    start = state.loops[0].time if state.loops else 0 if purpose.in_constructor(state) else state.time
    for step in (step for kind in _training(module, snapshot) for step in islice(flow.on_from(kind, start), _NEAREST)):
        is_remembered = purpose.in_constructor(state) and state.context.entry != step.context.entry
        rounds = [loop for loop in state.shared_loops(step) if not snapshot.model.made_in(loop)]
        if not (is_remembered or rounds or state.precedes(step)):
            continue
        first = first or step
        rounds = [loop for loop in rounds if state.precedes(step) or _outlasts_a_round(snapshot, loop)]
        for read in snapshot.reads:
            is_elsewhere = read.context.entry != state.context.entry and not purpose.in_constructor(read)
            is_after_loop = any(not read.is_within(loop) and state.precedes(read) for loop in rounds)
            is_read_again = any(not state.is_within(loop) for loop in read.shared_loops(step))
            # A state that is taken once and only saved later may be meant to follow the model.
            goes_back = isinstance(read, Value) or (isinstance(read, Call) and read.method == "load_state_dict")
            is_after_step = goes_back and state.precedes(step) and (step.precedes(read) or is_read_again)
            if is_elsewhere or is_after_loop or is_after_step:
                return step, read
    return first, None


def _outlasts_a_round(snapshot: Snapshot, loop: Loop) -> bool:
    """Unless it is collected or kept only sometimes, each round replaces the state, and the last one is right."""
    stores = [store for store in snapshot.stores if store.is_within(loop)]
    is_collected = any(store.kind == "mutation" or (store.kind == "item" and store.key is None) for store in stores)
    return is_collected or any(any(repetition.guards_within(store, loop)) for store in stores)


def _keeper_of_best(snapshot: Snapshot) -> Write | None:
    """The attribute in which an object keeps the state for its user, when a score improves."""
    state = snapshot.state
    improves = any(test.op in (Op.COMPARE, Op.LOGICAL, Op.CALL, Op.JOIN) for test in flow.conditions(state))
    helper = state.activation
    if helper is None or not improves or any(state.accompanies(read) for read in snapshot.reads):
        return None
    return next((w for w in snapshot.stores if w.kind == "attribute" and w.owner is helper.receiver), None)


def _copy(state: Value) -> Patch | None:
    return codemods.rewrite(state.tree, state.node, "<copy.deepcopy>({0})", title="Copy the state")
