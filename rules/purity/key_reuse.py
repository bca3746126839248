from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from mllint.api import Finding, Module, Severity, rule
from mllint.domain.context import Loop, Site
from mllint.domain.events import Call
from mllint.domain.ops import Op
from mllint.domain.values import Container, Partial, Value
from mllint.frameworks import jax
from mllint.queries import flow, purpose, repetition
from mllint.queries.module import remembered

from ._draws import Draw, draws_in


class Reuse(NamedTuple):
    site: Site
    key: Value
    first: Site
    how: str
    """One of "twice", "loop" and "returned"."""


@rule("MLL507", "key-reuse", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A JAX random key is used twice.

    A key always gives the same bits. Two draws from it are equal, or strongly correlated (0.98 between a normal and a
    uniform), and a loop that does not renew it draws the same noise on every step.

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

    Not reported: exclusive branches; `fold_in` with different data; repeated `init` of one model, and its dummy input;
    a fixed key for evaluation or for each run of a sweep; draws whose result is dropped, as in a warm-up; keys passed
    to unknown functions; tests.

    Fix: none.
    """
    for site, key, first, how in reuses(module):
        message, related = _WORDING[how]
        yield Finding(
            site,
            message.format(site.label),
            "split the key, and use each part once: `key, subkey = jax.random.split(key)`",
            related=[(first, related)],
            cause=first,
            subject=key.identity,
        )


def reuses(module: Module) -> Iterator[Reuse]:
    earlier: dict[object, list[Draw]] = {}
    for draw in draws_in(module):
        previous = earlier.setdefault(_identity(draw.key), [])
        first = next((other for other in previous if _collide(module, other, draw)), None)
        previous.append(draw)
        if first is not None:
            shared = flow.common_activation(first.call, draw.call)
            yield Reuse(flow.caller_in(draw.call, shared), draw.key, flow.caller_in(first.call, shared), "twice")
        elif loop := next((loop for loop in reversed(draw.call.loops) if _repeats(module, draw, loop)), None):
            yield Reuse(_where_passed(draw, loop), draw.key, loop, "loop")
        else:
            yield from _returned(module, draw)


def _identity(key: Value) -> object:
    """`fold_in` with the same constant gives the same key."""
    call = key.unwrapped.call
    if key.unwrapped.op is Op.RANDOM_FOLD_IN and call is not None and len(call.args) == 2 and call.args[1].is_constant:
        return (_identity(call.args[0]), "fold_in", call.args[1].constant)
    return key.identity


def _where_passed(draw: Draw, loop: Loop) -> Site:
    """The loop's own call, if it hands the key down; else the draw, whose function keeps the key itself."""
    site = flow.caller_in(draw.call, loop.activation)
    given = site.values if isinstance(site, Call) and loop.is_written else ()
    return site if any(item.may_be(draw.key) for value in given for item in flow.held(value)) else draw.call


def _may_be_replaced(module: Module, key: Value, start: int, end: int) -> bool:
    """Whether unseen code had the object whose attribute the key is."""
    if key.holder is key.unwrapped or key.holder.op is Op.RANDOM_SPLIT:
        return False
    calls = (
        call for call in flow.between(flow.opaque_calls(module), start, end) if not call.method.startswith("apply")
    )
    return any(call.receiver is not None and call.receiver.holder is key.holder for call in calls)


def _collide(module: Module, first: Draw, second: Draw) -> bool:
    is_one_call = first.call.written is not None and first.call.written is second.call.written
    if not first.call.precedes(second.call) or is_one_call or (first.shuffles and second.shuffles):
        return False
    if (
        _is_on_other_path(first.call, second.call)
        or second.only_advances
        or _are_separate_applies(first.call, second.call)
    ):
        return False
    if (first.call.receiver or second.call.receiver) and "jax.random.split" in (first.call.name, second.call.name):
        return False  # linen folds each layer's path into the key, so splitting that key too repeats nothing
    if first.initialises or second.initialises:
        is_example_input = first.call.result in second.call.args[1:]
        if is_example_input or first.call.receiver is second.call.receiver:
            return False
    if first.call.node is second.call.node and (_is_evaluation(second.call, 0) or _is_bound_in(second)):
        return False
    if first.call.name == "jax.random.split" and not _has_effect(module, first.call):
        return False
    own_loops = (loop for loop in second.call.loops if loop not in first.call.context.loops)
    if first.call.node is second.call.node and any(repetition.is_training(module, loop) for loop in own_loops):
        return False  # two training runs from one seed, to compare them
    return not _may_be_replaced(module, second.key, first.call.time, second.call.time)


@remembered
def _outlets(module: Module) -> list[Value]:
    """What is drawn from, kept, or given to code that is not seen."""
    outlets = [draw.key for draw in draws_in(module)]
    takers = (*flow.opaque_calls(module), *module.calls_under(*jax.KEY_TAKING_LIBRARIES))
    outlets += [value for call in takers for value in (*call.values, *call.spread)]
    outlets += [write.value for write in module.record.writes if write.kind != "variable" or write.is_global]
    return outlets


def _has_effect(module: Module, split: Call) -> bool:
    """Whether any of the new keys reaches an outlet, or a caller in another file."""
    outlets = [*_outlets(module), *(a.result for a in split.stack() if a.is_entry and a.result is not None)]
    parts = (part for outlet in outlets if outlet.time >= split.time for part in flow.members(outlet))
    return any(flow.depends_on(part, split.result) for part in parts)


def _is_on_other_path(first: Call, second: Call) -> bool:
    """After a branch, a method is tried on each object that its receiver may be, the other arm's too."""
    tried = repetition.alternatives_tried(second)
    return not first.accompanies(second) and any(guard not in first.context.guards for guard in tried)


def _are_separate_applies(first: Call, second: Call) -> bool:
    """linen derives each layer's key from its path, and another module or method may draw nothing at all."""
    if first.receiver is None or second.receiver is None or not first.method == second.method == "apply":
        return False
    methods = {method.label if (method := call.kwargs.get("method")) else None for call in (first, second)}
    return len(methods) > 1 or not first.receiver.may_be(second.receiver)


def _is_bound_in(draw: Draw) -> bool:
    """`partial(augment, key=key)` is made in order to treat several arrays alike."""
    callees = (activation.call.written.callee for activation in draw.call.stack() if activation.call.written)
    return any(type(callee) is Partial and any(map(draw.key.may_be, callee.inputs)) for callee in callees)


def _is_evaluation(call: Call, since: int) -> bool:
    """A fixed key makes evaluations comparable."""
    inside = (activation.function for activation in call.stack() if activation.start > since)
    return any(purpose.is_evaluation(function) or purpose.is_display(function) for function in inside)


def _repeats(module: Module, draw: Draw, loop: Loop) -> bool:
    maker = draw.key.unwrapped.call
    if draw.key.unwrapped.op is Op.RANDOM_FOLD_IN and maker is not None and maker.is_within(loop):
        # It is new on each iteration, but equal, unless what is folded in changes.
        is_equal = all(data.op is Op.ELEMENT and not data.made_in(loop) for data in maker.args[1:])
        return len(maker.args) == 2 and is_equal and _repeats(module, Draw(draw.call, maker.args[0]), loop)
    if draw.key.made_in(loop) or draw.initialises or _is_evaluation(draw.call, loop.time):
        return False
    if _seeds_new_run(module, draw.key, loop) or _is_for_one_iteration(draw, loop):
        return False
    if (
        (draw.shuffles and type(loop.node) not in (cst.For, cst.While))
        or repetition.happens_once(draw.call, loop)
        or _is_sweep(module, draw, loop)
    ):
        return False
    return not _is_renewed(module, draw, loop) and not _may_be_replaced(module, draw.key, loop.time, loop.end)


def _seeds_new_run(module: Module, key: Value, loop: Loop) -> bool:
    """The default key of a constructor, or of a function that trains, is its seed."""
    if key.tree.enclosing(key.node, cst.Param) is None:
        return False
    inner_loops = flow.between(module.record.loops, loop.time, loop.end)
    is_stored = any(w.kind == "attribute" and w.owner_is_made_in(loop) for w in flow.stores(module, key))
    return is_stored or any(repetition.is_training(module, inner) for inner in inner_loops)


def _is_for_one_iteration(draw: Draw, loop: Loop) -> bool:
    """`lax.cond(index == 2, ...)` in a Python loop."""
    choices = (guard.subject for guard in repetition.guards_within(draw.call, loop))
    tests = (
        part for choice in choices if type(choice) is Call and choice.args for part in flow.sources(choice.args[0])
    )
    return loop.is_written and any(
        test.op is Op.COMPARE and test.name == "==" and test.is_within(loop) for test in tests
    )


def _is_sweep(module: Module, draw: Draw, loop: Loop) -> bool:
    """Each run of a sweep starts from the same seed on purpose."""
    if purpose.in_constructor(loop) or (
        draw.call.activation is loop.activation and draw.call.name.startswith("equinox.")
    ):
        return False  # these are the layers of one model
    has_own_run = any(inner.time > loop.time for inner in draw.call.loops)
    return repetition.builds_model(module, loop) or (has_own_run and repetition.lists_options(loop))


def _is_renewed(module: Module, draw: Draw, loop: Loop) -> bool:
    """Whether the loop replaces the key, or an object that holds it."""
    chain = draw.key.holders

    def holds(value: Value, parts: list[Value]) -> bool:
        options = [option.unwrapped for part in parts for option in (part, *part.options)]
        return any(part.unwrapped in options for part in (value, *flow.members(value)))

    for write in flow.during(module.record.writes, loop):
        if write.previous is None or write.owner_is_made_in(loop):
            continue
        if holds(write.previous, chain) and not holds(write.value, chain[:1]):
            return True
    bodies = (a for a in draw.call.context.transforms if a.start > loop.time and not loop.is_written)
    return any(holds(carried, chain) for body in bodies for carried in body.tracked)


def _returned(module: Module, draw: Draw) -> Iterator[Reuse]:
    """A function that threads a key through hands back the one that it, or a helper, has just used."""
    for activation in draw.call.stack() if draw.call.name.startswith("jax.random.") else ():
        given = {item.unwrapped for argument in activation.arguments.values() for item in flow.held(argument)}
        parent = (
            draw.key.holder.inputs[0] if draw.key.holder.op is Op.RANDOM_SPLIT and draw.key.holder.inputs else draw.key
        )
        if given.isdisjoint((draw.key.unwrapped, draw.key.holder, parent.unwrapped, parent.holder)):
            continue
        if any(call.method == "defvjp" for call in flow.passed_to(module, activation.function)):
            return  # the backward pass draws the same numbers again, instead of storing them
        for value, site in activation.returned:
            if draw.call.precedes(site) and type(value) is Container and draw.key in flow.spelled_out(value):
                yield Reuse(site, draw.key, draw.call, "returned")


_WORDING = {
    "twice": ("`{}` uses a key that was used before, so the random numbers repeat", "the first use"),
    "loop": ("`{}` uses the same key on every iteration, so the random numbers repeat", "repeated here"),
    "returned": ("`{}` hands back a key that is already used", "it is used here"),
}
