"""Whether something really happens again and again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum

import libcst as cst

from mllint.domain.context import Activation, Guard, Loop, Site
from mllint.domain.events import Call, Write
from mllint.domain.kinds import Role, words
from mllint.domain.ops import Op
from mllint.domain.rows import Action, Trait
from mllint.domain.values import Container, Function, Instance, Transformed, Value
from mllint.interpreter import containers
from mllint.libraries.shared.models import submodules
from mllint.queries import flow, purpose
from mllint.queries.module import Module, remembered
from mllint.source import syntax

_ONCE_OPERATORS = (cst.Is, cst.IsNot, cst.In, cst.NotIn, cst.NotEqual)
_NEW_EXPERIMENT = (Role.MODEL, Role.TRAIN_STATE)
_PARTS = words("layer layers member members models ensemble ensembles seed seeds fold folds")
_SHORTEST_PERIOD = 10
_LONG = 50


class Pace(IntEnum):
    """On how many iterations of a loop something runs."""

    ONCE = 0
    PERIODIC = 1
    EVERY_STEP = 2


def hot_loop(
    module: Module, site: Site, among: Iterable[Loop] | None = None, least: Pace = Pace.EVERY_STEP
) -> Loop | None:
    """The innermost Python loop, here or in a caller, that runs `site` at the pace of the program's steps.

    A cost matters only on such a path. `among` narrows the loops, and `least` lets periodic work count.
    """
    for loop in reversed(list(site.loops if among is None else among)):
        if goes_over_steps(module, loop) and pace(site, loop) >= least and not _is_beside_long_loop(module, site, loop):
            return loop
    return None


def goes_over_steps(module: Module, loop: Loop) -> bool:
    """As opposed to settings, layers, ensemble members, seeds or whole runs."""
    return loop.is_python and not has_few_turns(loop) and not builds_model(module, loop)


def has_few_turns(loop: Loop) -> bool:
    return is_short(loop) or lists_options(loop) or _goes_over_parts(loop)


def _goes_over_parts(loop: Loop) -> bool:
    items = loop.iterable.contents() if type(loop.iterable) is Container else []
    if items and all(item.role is Role.MODEL or type(item) is Function for item in items):
        return True
    clause = getattr(loop.node, "for_in", loop.node)
    if not isinstance(clause, cst.For | cst.CompFor):
        return False
    names = [
        node.value for part in (clause.target, clause.iter) for node in syntax.walk(part) if type(node) is cst.Name
    ]
    if type(clause.iter) is cst.Attribute:
        names.append(clause.iter.attr.value)
    return any(not _PARTS.isdisjoint(purpose.words_of(name)[-1:]) for name in names)


def pace(site: Site, loop: Loop) -> Pace:
    """What the branches between the loop and `site` leave of its iterations."""
    slowest = Pace.EVERY_STEP
    for guard in guards_within(site, loop):
        if isinstance(guard.subject, Value) and type(guard.arm) is bool:
            slowest = min(slowest, _pace_of(guard.subject, guard.arm, loop))
        elif type(guard.subject) is Call and guard.subject.args and guard.arm == 0:  # the first arm of `lax.cond`
            slowest = min(slowest, _pace_of(guard.subject.args[0], True, loop))
    return slowest


def _pace_of(test: Value, outcome: bool, loop: Loop, depth: int = 0) -> Pace:
    node = test.node
    if test.op is Op.NOT:
        return _pace_of(test.inputs[0], not outcome, loop, depth)
    if test.op is Op.LOGICAL and type(node) is cst.BooleanOperation and depth < 8:
        needs_both = (type(node.operator) is cst.And) is outcome
        return (min if needs_both else max)(_pace_of(part, outcome, loop, depth + 1) for part in test.inputs)
    if test.op is Op.COMPARE and type(node) is cst.Comparison:
        if type(node.comparisons[0].operator) is not (cst.Equal if outcome else cst.NotEqual):
            return Pace.EVERY_STEP
        if any(_is_turn_of(operand.unwrapped, loop) for operand in test.inputs):
            return Pace.ONCE
        return Pace.PERIODIC if any(map(_is_long_period, test.inputs)) else Pace.EVERY_STEP
    return Pace.PERIODIC if not outcome and _is_long_period(test) else Pace.EVERY_STEP


def _is_turn_of(value: Value, loop: Loop) -> bool:
    """The loop's own counter or element."""
    if value.op in (Op.ADD, Op.SUBTRACT) and value.inputs[-1].is_constant:
        value = value.inputs[0]
    is_element = value.op in (Op.ELEMENT, Op.KEY, Op.COUNTER) and value.context.loops[-1:] == (loop,)
    return is_element or (value.loop is loop and value.is_python_number)


def _is_long_period(value: Value) -> bool:
    if value.op is not Op.MODULO or type(getattr(value.node, "operator", None)) is not cst.Modulo:
        return False
    period = value.inputs[-1].constant
    return type(period) is not int or period >= _SHORTEST_PERIOD


def is_long(loop: Loop) -> bool:
    """Whether the loop may well run so often that one compile is small beside it."""
    length = None if loop.iterable is None else containers.length(loop.iterable)
    return loop.repeats and (length is None or length >= _LONG) and not _goes_over_parts(loop)


def is_amortised(module: Module, call: Site, loop: Loop) -> bool:
    """Whether one compile in each iteration of `loop` serves a solver, a whole run, or very many calls."""
    for inner in call.loops:
        if inner.time > loop.time and inner.is_python and is_long(inner):
            is_counted = inner.iterable is not None and containers.length(inner.iterable) is not None
            if is_counted or not inner.is_written or builds_model(module, loop) or starts_training(module, inner, loop):
                return True
    return False


def starts_training(module: Module, inner: Loop, outer: Loop) -> bool:
    """Whether `inner` passes round state that each iteration of `outer` has just made."""
    for write in flow.during(module.record.writes, inner):
        state = write.previous
        if state is None or state.op is Op.CARRIED or not state.made_in(outer) or state.made_in(inner):
            continue
        if not state.is_python_number and any(call.is_within(inner) for call in flow.passed_to(module, state)):
            return True
    return False


@remembered
def _long_inner_loops(module: Module) -> dict[Loop, set[Loop]]:
    """For each loop, the long loops in each of its iterations that train or run compiled steps."""
    steps = [a.call for a in module.record.applications if a.transform.traces and not a.transform.control_flow]
    steps += module.events(Action.UPDATE, Action.BACKWARD) + module.method_calls("apply_gradients")
    inner = defaultdict(set)
    for loop in {loop for step in steps for loop in step.context.loops}:
        for outer in loop.context.loops if loop.is_python and is_long(loop) else ():
            if pace(loop, outer) is Pace.EVERY_STEP:
                inner[outer].add(loop)
    return inner


def _is_beside_long_loop(module: Module, site: Site, loop: Loop) -> bool:
    """Once for each epoch, say. A loop that calls what `site` builds is that site's own work."""
    uses = site.applications if type(site) is Transformed else []
    own = {inner for use in uses for inner in use.call.context.loops}
    return any(
        inner not in own and not site.excludes(inner) and not (site.is_within(inner) and pace(site, inner) > Pace.ONCE)
        for inner in _long_inner_loops(module).get(loop, ())
    )


def _asks_if_done(guard: Guard) -> bool:
    """`if self.x is None`, `if key not in cache`, `if not hasattr(...)`, `if step == 0`, `except KeyError`."""
    test = guard.test
    if isinstance(test, cst.ExceptHandler):
        return True
    if not isinstance(test, cst.BaseExpression) or not isinstance(guard.subject, Value):
        return False
    if guard.subject.op not in (Op.COMPARE, Op.LOGICAL, Op.CALL, Op.JOIN, Op.MEMBERSHIP):
        return True  # a flag
    for node in syntax.walk(test):
        if type(node) is cst.Comparison:
            if type(node.left) is cst.BinaryOperation or syntax.dotted(node.left) == "__name__":
                continue
            target = node.comparisons[0]
            if isinstance(target.operator, _ONCE_OPERATORS) or type(target.operator) is cst.Equal:
                return True
        elif type(node) is cst.UnaryOperation and type(node.operator) is cst.Not:
            return True
    return guard.subject.op in (Op.MEMBERSHIP, Op.CALL, Op.JOIN)


def guards_within(site: Site, scope: Loop | Activation) -> Iterator[Guard]:
    """The branches taken between the start of a loop or function and `site`."""
    outer = scope.context if isinstance(scope, Loop) else scope.call.context
    return iter(site.context.guards[len(outer.guards) :])


def is_guarded(module: Module, value: Value, scope: Loop | Activation) -> bool:
    """Whether `value` is made only when it is missing, and kept for next time."""
    guards = list(guards_within(value, scope))
    if not guards:
        return False
    if flow.is_kept(module, value):
        return True
    outlives = any(write.previous is not None for write in flow.stores(module, value))
    return isinstance(scope, Loop) and (outlives or any(_is_first_time(guard) for guard in guards))


def _is_first_time(guard: Guard) -> bool:
    subject = guard.subject
    is_comparison = isinstance(subject, Value) and subject.op is Op.COMPARE
    return is_comparison and _asks_if_done(guard) and any(part.loop for part in subject.inputs)  # type: ignore[attr-defined]


def is_switched_off(site: Site) -> bool:
    """Whether `site` is behind a flag that holds the opposite constant."""
    return any(isinstance(g.subject, Value) and g.subject.constant is (not g.arm) for g in site.context.guards)


def alternatives_tried(site: Site) -> Iterator[Guard]:
    """The calls on the way to `site` whose callee was one of several, each of which the analysis tries."""
    return (guard for guard in site.context.guards if isinstance(guard.subject, Value) and type(guard.arm) is int)


def is_conditional_on_count(site: Site, loop: Loop) -> bool:
    """Whether a comparison such as `if epoch > 0` decides if `site` runs."""
    return any(isinstance(g.subject, Value) and g.subject.op is Op.COMPARE for g in guards_within(site, loop))


def happens_once(site: Site, scope: Loop | Activation | None) -> bool:
    """Whether a branch between `scope` and `site` looks like a check for "not done yet"."""
    guards = site.context.guards if scope is None else guards_within(site, scope)
    return any(_asks_if_done(guard) for guard in guards)


def is_lazy_initialisation(write: Write) -> bool:
    """Whether the write fills something that was unset, behind a check for that."""
    first = write.previous
    while first is not None and first.op is Op.CARRIED:
        first = first.inputs[0]
    scope = write.activation or (write.loops[-1] if write.loops else None)
    if scope is None or write.kind == "mutation" or not happens_once(write, scope):
        return False
    is_built_flag = first is not None and first.constant is False and write.kind == "attribute" and not write.loops
    return first is None or first.constant is None or first.op in (Op.ATTRIBUTE, Op.UNKNOWN) or is_built_flag


@remembered
def _loops_with_new_models(module: Module) -> set[Loop]:
    made = (call.result for call in module.record.calls if call.result.call is call)
    new = [
        value for value in made if value.op is Op.INIT or (type(value) is Instance and value.role in _NEW_EXPERIMENT)
    ]
    new += [call.result for call in module.calls_to("copy.deepcopy") if call.result.role is Role.MODEL]
    return {
        loop
        for value in new
        if value.op in (Op.INSTANCE, Op.INIT, Op.DEEPCOPY) and not _is_part_of_a_step(value)
        for loop in value.context.loops
        if pace(value, loop) is Pace.EVERY_STEP
    }


def _is_part_of_a_step(model: Value) -> bool:
    """linen builds its weightless definitions wherever they are used; a `Sequential` may only hold existing layers."""
    is_definition = model.has(Trait.DEFINITION_ONLY) and bool(model.context.transforms)
    parts = (part for part in submodules(model) if part is not model)
    only_regroups = (
        bool(model.name)
        and model.has(Trait.SEQUENTIAL)
        and not any(part.context.loops == model.context.loops for part in parts)
    )
    return is_definition or only_regroups or purpose.per_batch_caller(model) is not None


def builds_model(module: Module, loop: Loop) -> bool:
    """Whether each iteration has a model of its own, as in a sweep or a k-fold loop."""
    return loop in _loops_with_new_models(module)


def is_training(module: Module, loop: Loop) -> bool:
    """Whether the loop applies an optimizer."""
    return bool(
        flow.during(module.events(Action.UPDATE), loop) or flow.during(module.method_calls("apply_gradients"), loop)
    )


def lists_options(loop: Loop) -> bool:
    """Whether the loop goes over settings that the code spells out, rather than over steps or data."""
    if loop.iterable is None:
        return False
    wrappers = (Op.ENUMERATE, Op.ZIP, Op.PRODUCT, Op.VIEW)
    for source in flow.sources(loop.iterable, stop=lambda value: value.op not in wrappers):
        if type(source) is Container and source.op is Op.CONTAINER and (source.items or source.entries):
            leaves = [leaf for leaf in flow.held(source) if type(leaf) is not Container]
            is_data = any(leaf.is_array for leaf in leaves) or any(
                type(item.node) is cst.List for item in source.contents()
            )
            if type(source.node) in (cst.List, cst.Tuple, cst.Dict, cst.Set) and not is_data:
                return source is loop.iterable or loop.iterable.op in wrappers
    return False


def is_short(loop: Loop) -> bool:
    return loop.iterable is not None and (containers.length(loop.iterable) or 3) < 3


@remembered
def _traced_functions(module: Module) -> set[int]:
    return {id(a.function.node) for a in module.record.activations if a.call.context.trace is not None}


def may_be_traced(module: Module, site: Site) -> bool:
    """Whether `site` is traced here, or its function is anywhere in the file."""
    traced = _traced_functions(module)
    return site.context.trace is not None or any(id(a.function.node) in traced for a in site.stack())


def _takes_transform_result(call: Call) -> bool:
    return any(part.tracer is not None for argument in call.args[:1] for part in flow.sources(argument))


def runs_eagerly(module: Module, loop: Loop) -> bool:
    """Whether a JAX loop is known to run in Python. A library's loop is often unrolled under its user's `jit`."""
    if loop.context.trace is not None or not loop.is_python:
        return False
    stack = list(loop.stack())
    if not stack or not stack[-1].is_entry or purpose.is_driver(stack[-1].function):
        return True
    if may_be_traced(module, loop) or purpose.is_jax_module_method(stack[-1].function):
        return False
    on_host = module.calls_to("builtins.print", "builtins.float") + module.method_calls("item", "block_until_ready")
    on_host += filter(_takes_transform_result, module.calls_to("numpy.asarray", "numpy.array"))
    compiled = [a.call for a in module.record.applications if a.transform.traces and not a.transform.control_flow]
    if _is_hook_of_base(stack[-1].function):
        compiled = []  # the base class may call it under `jit`, where compiled calls nest freely
    return any(loop in call.context.loops for call in (*on_host, *compiled))


def _is_hook_of_base(method: Function) -> bool:
    """Whether a base class in another file calls a method of this name."""
    bases = method.owner.lineage[1:] if method.owner else ()
    return any(base.tree is not method.tree and method.name in base.tree.attribute_reads for base in bases)
