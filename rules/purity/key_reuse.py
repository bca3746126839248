import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

import libcst as cst

from mllint.api import (
    Call,
    Container,
    Finding,
    Instance,
    Loop,
    Module,
    Op,
    Premise,
    Severity,
    Site,
    Value,
    Write,
    flow,
    rule,
)
from mllint.domain.conditions import Condition, Relation
from mllint.domain.values import Partial
from mllint.queries import excuses, purpose, repetition

from ._draws import ALL, Draw, Key, Keys, draws_in

_ADVICE = "split the key, and use each part once: `key, subkey = jax.random.split(key)`"
_LOOK_BACK = 6
"""How many earlier uses of one key a draw is compared with."""
_SOON = 20
"""In events."""
_LONGEST_LINEAGE = 32


def _in_test(module: Module, finding: Finding) -> bool:
    return purpose.is_test(finding.at) or purpose.is_in_test_file(finding.at)


@rule("MLL507", "key-reuse", Severity.ERROR, needs={"jax", "equinox", "flax", "distrax", "numpyro"}, unless=(_in_test,))
def check(module: Module) -> Iterator[Finding]:
    """A JAX random key gives the same bits twice, and both reach one result.

    Two draws from one key are equal, or strongly correlated (0.98 between a normal and a uniform). Two splits of one
    key have equal parts, a loop that does not renew its key draws the same noise on every step, and so does a caller
    that is handed back a used key. A distribution's `sample(seed=key)` and an Equinox layer draw too.

    Bad:
    ```python
    import jax

    def init(key):
        return jax.random.normal(key, (3,)), jax.random.uniform(key, (3,))
    ```

    Good:
    ```python
    import jax

    def init(key):
        first, second = jax.random.split(key)
        return jax.random.normal(first, (3,)), jax.random.uniform(second, (3,))
    ```

    A key that is drawn from and also split repeats nothing, nor does one that goes to `normal` and to `randint`, which
    splits it inside (correlation below 0.03). JAX advises against both, and only `--preview` reports them. It is also
    needed for two splits in one function whose equal parts go to unseen code, for a draw that a `lax.cond` may skip,
    and for a newly split key that is drawn from and handed back, unless a loop is seen to go on with it.

    `--preview` is needed too where the repeat is often meant: one function that is given one key with different data,
    a loop that gives the same inputs to several functions or trains anew on each turn, the loop of an evaluation, and a
    used key in a returned dict when no caller is seen.

    Not reported: numbers that never meet; bits that are repeated on purpose, to treat several arrays alike, to compare
    two results, in a custom gradient, or for each evaluation or run of a sweep; a notebook's example data; tests.

    Fix: none.
    """
    return (finding for _, _, finding in reuses(module))


def reuses(module: Module) -> Iterator[tuple[str, Value, Finding]]:
    """Each with its form and its key."""
    keys = Keys()
    draws = draws_in(module, keys)
    shown = set()
    for first, second in _pairs(draws):
        if second.key.bits not in shown:
            finding = _twice(module, first, second)
            if all(premise.holds for premise in finding.because) and not finding.preview:
                shown.add(second.key.bits)
            yield "twice", second.key.value, finding
    fixed_keys = _FixedKeys(module)
    for draw in draws:
        for loop in reversed(draw.call.loops):
            key, split = fixed_keys.behind(draw.key, loop)
            if key is not None and (split or draw.way is not None) and not _is_loop_state(key.value, draw.call, loop):
                yield "loop", key.value, _each_time(module, draw, loop, key, split or draw.call)
    for draw in draws:
        yield from (("returned", draw.key.value, finding) for finding in _handed_back(module, draw))
    yield from (("twice", key, finding) for key, finding in _drawn_and_split(module, keys, draws))


def _pairs(draws: list[Draw]) -> Iterator[tuple[Draw, Draw]]:
    """Uses of equal keys, of which one path makes both."""
    equal: dict[int, list[Draw]] = defaultdict(list)
    siblings: dict[int, list[Draw]] = defaultdict(list)
    for second in draws:
        key = second.key
        earlier = equal[key.bits][-_LOOK_BACK:]
        equal[key.bits].append(second)
        if key.is_split and key.parent is not None:
            family = siblings[key.parent.bits]
            earlier += [draw for draw in family[-_LOOK_BACK:] if _includes(draw.key, key) or _includes(key, draw.key)]
            family.append(second)
        for first in earlier:
            is_seen = first.way is not None and second.way is not None
            if (is_seen or _fork(first.key, key)) and _is_one_path(first.call, second.call):
                yield first, second


def _includes(whole: Key, part: Key) -> bool:
    return whole.index == ALL and part.index != ALL and (type(part.index) is int or whole.maker is not part.maker)


def _fork(first: Key, second: Key) -> tuple[Call, Call] | None:
    """The two splits of one key that two equal keys come from."""
    steps = islice(zip(first.lineage(), second.lineage(), strict=False), _LONGEST_LINEAGE)
    forks = [(a.maker, b.maker) for a, b in steps if a.maker and b.maker and a.maker is not b.maker and a.is_split]
    return forks[-1] if forks else None


def _is_one_path(first: Call, second: Call) -> bool:
    """A call whose callee is one of several is tried with each, also with what only the other arm of a branch makes."""
    tried = (guard for guard in repetition.alternatives_tried(second) if guard not in first.context.guards)
    is_one_call = first.written is not None and first.written is second.written
    return first.precedes(second) and not is_one_call and (first.accompanies(second) or not any(tried))


def _twice(module: Module, first: Draw, second: Draw) -> Finding:
    uses = sorted(_fork(first.key, second.key) or (first.call, second.call), key=lambda call: call.time)
    shared = flow.common_activation(*uses)
    earlier, site = (flow.caller_in(call, shared) for call in uses)
    meeting = _meeting(module, first.call.result, second.call.result)
    repeats = first.way == second.way or None in (first.way, second.way)
    is_meant = meeting is not None and _is_repeated_on_purpose(first, second, (earlier, site), meeting)
    return Finding(
        site,
        f"`{site.label}` uses the same key as `{earlier.label}`, "
        + ("so they get the same random bits" if repeats else "against JAX's advice; these numbers do not repeat"),
        _ADVICE,
        because=[
            Premise("the key is first used here", earlier.node is not site.node, at=earlier),
            Premise("nothing replaces it", _is_kept_as_it_is(module, second.key, *uses)),
            Premise("the numbers of both uses meet", meeting is not None),
            Premise("they are meant to differ", not is_meant),
            Premise("they are more than example data", not _are_example_data(module, first, second, meeting)),
        ],
        harm=(meeting, "the numbers of both uses meet here") if meeting else None,
        cause=earlier,
        subject=_subject(second.key, uses[1]),
        preview=not repeats
        or (first.way is None and second.way is None and [earlier, site] == uses)
        or _may_treat_alike(first, second, earlier, site),
    )


def _may_treat_alike(first: Draw, second: Draw, earlier: Site, later: Site) -> bool:
    """One function gets the key twice with different data, as an image and its mask get the same crop."""
    one, other = (
        next((run for run in draw.call.stack() if run.call is site), None)
        for draw, site in ((first, earlier), (second, later))
    )
    if one is None or other is None or first.call.node is not second.call.node:
        return False
    if one.function.node is not other.function.node or one.receiver is not other.receiver:
        return False
    if purpose.is_set_up(other.function) or purpose.is_initialiser(other.function):
        return False
    keys_and_sizes = {item for value in second.call.values for item in flow.held(value)}
    keys_and_sizes.update(key.value for key in islice(second.key.lineage(), _LONGEST_LINEAGE))
    pairs = zip((one.call.written or one.call).values, (other.call.written or other.call).values, strict=False)
    return any(new is not old and new not in keys_and_sizes and not new.is_python_number for old, new in pairs)


def _subject(key: Key, use: Call) -> object:
    """The key that `use` takes, which is `key` or an ancestor."""
    ancestors = islice(key.lineage(), _LONGEST_LINEAGE)
    return next((part.parent for part in ancestors if part.maker is use and part.parent), key).bits


def _meeting(module: Module, first: Value, second: Value) -> Site | None:
    """The first result that is made from both, or the object that keeps both."""
    # Most meet at once, and all that a long script goes on to make of them need not be walked.
    soon = _meeting_until(module, first, second, second.time + _SOON)
    return soon if soon and soon.time >= second.time else _meeting_until(module, first, second, math.inf)


def _meeting_until(module: Module, first: Value, second: Value, end: float) -> Site | None:
    mine, theirs = _reach(module, first, end), _reach(module, second, end)
    only_mine, only_theirs = mine - theirs, theirs - mine
    found: list[Site] = [second] if second in mine else []
    for value in mine & theirs:
        parts = (*value.parts(), *((value.members or {}).values() if type(value) is Instance else ()))
        if value.op is not Op.JOIN and not only_mine.isdisjoint(parts) and not only_theirs.isdisjoint(parts):
            found.append(value)
    return min(found, key=lambda site: (site.time < second.time, site.time), default=None)


def _reach(module: Module, value: Value, end: float = math.inf) -> set[Value]:
    """What the numbers go into, short of what is only displayed."""

    def goes_on(user: Value) -> bool:
        return user.time <= end and not (user.call and excuses.displays(user.call))

    reached = set(flow.derived(module, value, goes_on))
    keepers = {write.owner for part in reached for write in flow.stores(module, part) if write.kind == "attribute"}
    keepers |= {call.result for part in reached for call in flow.passed_to(module, part)}
    for keeper in keepers:
        if type(keeper) is Instance:  # a library's layer computes with what it was built from
            reached.update(flow.derived(module, keeper) if keeper.cls is None else [keeper])
    return reached


def _is_repeated_on_purpose(first: Draw, second: Draw, sites: tuple[Site, Site], meeting: Site) -> bool:
    if first.shuffles and second.shuffles:
        return True  # several arrays are shuffled in step
    if first.call.node is not second.call.node:
        return False
    compares = isinstance(meeting, Value) and meeting.op in (Op.SUBTRACT, Op.COMPARE)
    picks_parts = any(type(site.tree.parent(site.node)) is cst.Subscript for site in sites)
    return compares or picks_parts or _is_bound_in(second) or _is_evaluation(second.call, 0)


def _are_example_data(module: Module, first: Draw, second: Draw, meeting: Site | None) -> bool:
    """Arrays that a notebook draws at its top level, to try something on them once."""
    is_top_level = all(draw.call.activation is None and not draw.call.loops for draw in (first, second))
    is_trained_on = meeting is not None and any(loop.is_python for loop in meeting.loops)
    return bool(module.cell_ends) and is_top_level and not is_trained_on


def _is_bound_in(draw: Draw) -> bool:
    """`partial(augment, key=key)` is made in order to treat several arrays alike."""
    callees = (activation.call.written.callee for activation in draw.call.stack() if activation.call.written)
    return any(type(callee) is Partial and any(map(draw.key.value.may_be, callee.inputs)) for callee in callees)


def _is_evaluation(call: Call, since: int) -> bool:
    """A fixed key makes evaluations comparable."""
    inside = (activation.function for activation in call.stack() if activation.start > since)
    return any(purpose.is_evaluation(function) or purpose.is_display(function) for function in inside)


def _is_kept_as_it_is(module: Module, key: Key, start: Site, end: Site | None = None) -> bool | None:
    """Unknown once unseen code has had the object whose attribute the key comes from, in a loop or between two uses."""
    *_, root = islice(key.lineage(), _LONGEST_LINEAGE)
    holder = root.value.holder
    if holder is root.value or root.maker is not None:
        return True
    if isinstance(start, Loop):
        escapes = module.escapes.of(holder, during=start)
    else:
        escapes = module.escapes.of(holder, after=start, before=end)
    events = (escape.event for escape in escapes if escape.event is not start and escape.event is not end)
    return None if any(not (isinstance(e, Call) and e.method.startswith("apply")) for e in events) else True


class _FixedKeys:
    """Which keys a loop leaves as they are."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._known: dict[tuple[Key, Loop], tuple[Key | None, Call | None]] = {}

    def behind(self, key: Key, loop: Loop) -> tuple[Key | None, Call | None]:
        """The fixed key from which each iteration derives `key` in the same way, and the first split on that way."""
        derived = []
        while (key, loop) not in self._known and key.parent is not None and _is_same_step(key, loop):
            derived.append(key)
            key = key.parent
        if (key, loop) not in self._known:
            changes = key.value.made_in(loop) or _is_renewed(self._module, key.value, loop)
            self._known[key, loop] = (None if changes else key, None)
        fixed, split = self._known[key, loop]
        for part in reversed(derived):
            split = split or (part.maker if part.is_split else None)
            self._known[part, loop] = (fixed, split)
        return fixed, split


def _each_time(module: Module, draw: Draw, loop: Loop, key: Key, use: Call) -> Finding:
    site, harm = _where_passed(key.value, use, loop), _outlives(module, draw, loop)
    is_every_time = repetition.pace(draw.call, loop) and not any(map(_may_hold_once, draw.call.conditions(within=loop)))
    return Finding(
        site,
        f"`{site.label}` uses the same key on every iteration, so the random numbers repeat",
        _ADVICE,
        because=[
            Premise("this repeats it, and does not renew the key", bool(is_every_time), at=loop),
            Premise("nothing replaces it", _is_kept_as_it_is(module, key, loop)),
            Premise("the numbers of all iterations meet", harm is not None),
            Premise("they are meant to differ", not _is_fixed_on_purpose(module, draw, loop)),
        ],
        harm=(harm, "the numbers of all iterations meet here") if harm else None,
        cause=loop,
        subject=key.bits,
        preview=_is_picked_by_turn(draw, loop)
        or _is_loop_of_evaluation(loop)
        or _tries_functions(draw, loop)
        or _trains_anew(module, loop),
    )


def _is_loop_of_evaluation(loop: Loop) -> bool:
    if loop.activation is None:
        return False
    function = loop.activation.function
    return (
        purpose.is_evaluation(function) and not _says_training(function.name) and not purpose.is_monte_carlo(function)
    )


def _says_training(name: str) -> bool:
    return not {"train", "fit"}.isdisjoint(purpose.words_of(name))


def _tries_functions(draw: Draw, loop: Loop) -> bool:
    """Each turn calls another function, and unlike a stack of layers gives it nothing from the turn before."""
    site = flow.caller_in(draw.call, loop.activation)
    if not (isinstance(site, Call) and isinstance(site.node, cst.Call) and isinstance(loop.node, cst.For)):
        return False
    callee, target = site.node.func, loop.node.target
    if not (isinstance(callee, cst.Name) and isinstance(target, cst.Name) and callee.value == target.value):
        return False
    sources = (source for value in site.values for source in flow.sources(value))
    return not any(source.op is Op.CARRIED and source.made_in(loop) for source in sources)


def _trains_anew(module: Module, loop: Loop) -> bool:
    """Each turn calls a function that runs a whole training from fresh state."""
    for inner in flow.during(module.record.loops, loop):
        run = inner.activation
        if run is None or run is loop.activation or not _says_training(run.name):
            continue
        is_whole = {"step", "batch", "epoch"}.isdisjoint(purpose.words_of(run.name))
        if is_whole and repetition.starts_training(module, inner, loop):
            return True
    return False


def _is_picked_by_turn(draw: Draw, loop: Loop) -> bool:
    """Under a `lax.cond` or `lax.switch` whose choice each iteration makes anew, the draw may count only once."""
    choices = (guard.subject for guard in repetition.guards_within(draw.call, loop))
    return any(type(choice) is Call and choice.args and choice.args[0].made_in(loop) for choice in choices)


def _may_hold_once(condition: Condition) -> bool:
    """`noise is None`, `name not in cache`, `not ready`, or a flag that the loop sets."""
    if condition.relation is Relation.TRUTH:
        return not condition.holds or condition.operands[0].op is Op.CARRIED
    return condition.relation is (Relation.IS if condition.holds else Relation.IN)


def _is_same_step(key: Key, loop: Loop) -> bool:
    """Whether each iteration derives the key from its parent in the same way."""
    if key.maker is None or not key.maker.is_within(loop):
        return False
    if key.is_split:
        return key.value.op is not Op.ITEM or key.value.key is not None
    data = key.maker.argument(1, "data")
    is_outer_turn = data is not None and data.op is Op.ELEMENT and not data.made_in(loop)
    return is_outer_turn or (data is not None and type(key.maker.node_of(data)) is cst.Integer)


def _holds(holder: Value, parts: list[Value]) -> bool:
    options = [option.unwrapped for part in parts for option in (part, *part.options)]
    return any(part.unwrapped in options for part in (holder, *flow.members(holder)))


def _is_renewed(module: Module, key: Value, loop: Loop) -> bool:
    """Whether the loop replaces the key, or an object that holds it."""
    chain = key.holders
    writes = (write for write in flow.during(module.record.writes, loop) if not write.owner_is_made_in(loop))
    return any(w.previous and _holds(w.previous, chain) and not _holds(w.value, chain[:1]) for w in writes)


def _is_loop_state(key: Value, use: Call, loop: Loop) -> bool:
    """Whether a library's loop carries the key round."""
    bodies = (a for a in use.context.transforms if a.start > loop.time and not loop.is_written)
    return any(_holds(carried, key.holders) for body in bodies for carried in body.tracked)


def _where_passed(key: Value, use: Call, loop: Loop) -> Site:
    """The loop's own call, if it hands the key down; else the use, whose function keeps the key itself."""
    site = flow.caller_in(use, loop.activation)
    given = site.values if isinstance(site, Call) and loop.is_written else ()
    return site if any(item.may_be(key) for value in given for item in flow.held(value)) else use


def _outlives(module: Module, draw: Draw, loop: Loop) -> Site | None:
    """Where the numbers of one iteration join those of the others."""
    if not isinstance(loop.node, cst.For | cst.While):
        return None if _is_dropped(loop) else loop
    reached = _reach(module, draw.call.result)
    for write in flow.during(module.record.writes, loop):
        is_outer = write.value in reached and not write.owner_is_made_in(loop)
        if is_outer and (write.kind != "variable" or _is_carried(module, write, loop)):
            return write
    for call in flow.during(flow.opaque_calls(module), loop):
        is_kept = call.receiver is not None and not call.receiver.made_in(loop) and not excuses.displays(call)
        if is_kept and not reached.isdisjoint(call.values):
            return call
    yielded = loop.activation.yielded if loop.activation else ()
    return next((value for value in yielded if value in reached), None)


def _is_carried(module: Module, write: Write, loop: Loop) -> bool:
    if write.previous is None:
        return False
    takers = flow.during(flow.passed_to(module, write.previous), loop)
    return flow.depends_on(write.value, write.previous) or any(not excuses.displays(call) for call in takers)


def _is_dropped(site: Site) -> bool:
    return type(site.tree.parent(site.node)) is cst.Expr


def _is_fixed_on_purpose(module: Module, draw: Draw, loop: Loop) -> bool:
    shuffles_in_step = draw.shuffles and type(loop.node) not in (cst.For, cst.While)
    return shuffles_in_step or _is_evaluation(draw.call, loop.time) or _is_sweep(module, draw, loop)


def _is_sweep(module: Module, draw: Draw, loop: Loop) -> bool:
    """Each run starts from the same seed on purpose."""
    if purpose.in_constructor(loop) or (draw.call.activation is loop.activation and draw.way == "layer"):
        return False  # these are the layers of one model
    own_runs = [inner for inner in draw.call.loops if inner.time > loop.time]
    return repetition.builds_model(module, loop) or any(
        repetition.lists_options(loop) or repetition.starts_training(module, inner, loop) for inner in own_runs
    )


def _handed_back(module: Module, draw: Draw) -> Iterator[Finding]:
    """A function that threads a key through returns the one that it, or a helper, has just used."""
    parent = draw.key.parent if draw.key.is_split else None
    used = [(draw.key, draw.call)] if draw.way is not None else []
    used += [(parent, draw.key.maker)] if parent and draw.key.maker else []
    for key, use in used:
        origins = {key.value, key.value.holder}
        origins |= {key.parent.value, key.parent.value.holder} if key.is_split and key.parent else set()
        for activation in use.stack():
            given = (item.unwrapped for argument in activation.arguments.values() for item in flow.held(argument))
            if origins.isdisjoint(given):
                continue
            is_for_gradient = any(call.method == "defvjp" for call in flow.passed_to(module, activation.function))
            for value, site in activation.returned:
                returned = (part.unwrapped for part in flow.spelled_out(value)) if type(value) is Container else ()
                if use.precedes(site) and key.value in returned:
                    is_direct = use.activation is activation
                    is_split_next = use is draw.call and key.is_split and key.value.is_within(activation)
                    rides_along = activation.is_entry and type(value) is Container and not value.items
                    # Beside `jax.random` the wrong key is returned; before other code a split is missing.
                    yield Finding(
                        site if is_direct and use.name.startswith("jax.random.") else flow.caller_in(use, activation),
                        f"`{activation.name}` hands back the key that `{use.label}` has used, to be used again",
                        _ADVICE,
                        because=[
                            Premise("the key is used here", True, at=use),
                            Premise("a caller goes on with it", activation.is_entry or bool(activation.call.loops)),
                            Premise("it is meant to be new", not is_for_gradient),
                        ],
                        harm=(site, "it is handed back here"),
                        cause=use,
                        subject=key.bits,
                        preview=rides_along or (is_split_next and not activation.call.loops),
                    )


def _drawn_and_split(module: Module, keys: Keys, draws: list[Draw]) -> Iterator[tuple[Value, Finding]]:
    drawn = {draw.key.bits: draw.call for draw in draws if draw.way is not None and not _is_dropped(draw.call)}
    for split in module.calls_to("jax.random.split"):
        given = split.argument(0, "key")
        if given is not None and (draw := drawn.get(keys.of(given).bits)) is not None:
            first, second = sorted((draw, split), key=lambda call: call.time)
            shared = flow.common_activation(first, second)
            site = flow.caller_in(second, shared)
            yield (
                given,
                Finding(
                    site,
                    f"the key of `{site.label}` is both drawn from and split, against JAX's advice; no numbers repeat",
                    _ADVICE,
                    because=[Premise("its first use", _is_one_path(first, second), at=flow.caller_in(first, shared))],
                    cause=first,
                    subject=keys.of(given).bits,
                    preview=True,
                ),
            )
