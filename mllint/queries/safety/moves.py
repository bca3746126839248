"""Verdicts on running code once, earlier, instead of each time. Each takes the nodes that a codemod would move."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Sequence

import libcst as cst

from mllint.diagnostics import Safety
from mllint.domain.context import Application, Frame, Loop, Place, Site
from mllint.domain.escapes import Reason
from mllint.domain.events import Call, Write
from mllint.domain.kinds import Role, named, words
from mllint.domain.ops import Op
from mllint.domain.rows import Action, Trait
from mllint.domain.values import CALLABLES, Class, External, Function, Instance, ProjectModule, Transformed, Value
from mllint.queries import flow, purity, purpose
from mllint.queries.module import Module
from mllint.queries.safety import changes, failures, outside
from mllint.queries.safety.changes import Change, Period
from mllint.queries.safety.inputs import Inputs, calls_at, is_immutable, only_wraps, parts_of, values_in
from mllint.source import syntax

_VOLATILE = ("builtins.next", "builtins.input", "builtins.open", "os.", "uuid.", "secrets.", "time.", "random.")
_PURE_PYTHON = named(
    "builtins",
    "abs all any bool dict divmod enumerate float getattr int isinstance len list map max min pow range reversed round "
    "slice sorted str sum super tuple zip",
) | named("functools", "partial reduce")
_DRAWS = words(
    "rand randn randint randperm rand_like randn_like random normal uniform truncated_normal bernoulli multinomial "
    "categorical dropout"
)
_WEIGHTS = (Role.MODEL, Role.PARAMETER, Role.VARIABLE)
_FIXED_WHEN_BUILT = re.compile(r"units|(in|out|num)_\w+|\w+_(dim|size)")


class _Move:
    """The code, on one of the paths that reach it."""

    def __init__(self, module: Module, site: Site, nodes: Sequence[cst.CSTNode]) -> None:
        self.module, self.site, self.nodes = module, site, nodes
        own = (inner for node in nodes for inner in syntax.evaluated(node))
        self.calls = [call for node in own for call in calls_at(module, node) if call.activation is site.activation]
        self.builds = [result for call in self.calls if type(result := call.result) is Transformed]
        self.tracing = list(dict.fromkeys(filter(_traces, self.builds)))
        self.uses = [use for built in self.tracing for use in built.applications]
        self.at_once, self.when_traced = Inputs(module), Inputs(module)
        self.at_once.add_code(site, nodes, looks_inside_wrapped=False)
        for call in self.calls:
            self.at_once.add_runs(call)
        self.is_seen = bool(self.calls) and not any(call.opaque for call in self.calls)
        if not self.is_seen:  # an unknown wrapper may trace as well
            self.when_traced.add_closures(site, nodes)
        if self.tracing or not self.is_seen:
            self.when_traced.add_code(site, nodes, looks_inside_wrapped=True)
        for use in self.uses:
            self.when_traced.add_runs(use.call, use)

    def change(self, period: Period, traced_period: Period | None = None) -> Change:
        def unless_own(within: Period) -> Period:
            return lambda event: Change.NONE if self._is_own(event) else within(event)

        tracks_state = all(built.transform.tracks_state for built in self.tracing)
        at_once = changes.of(self.module, self.at_once, unless_own(period))
        traced = changes.of(
            self.module, self.when_traced, unless_own(traced_period or period), tracks_state=tracks_state
        )
        return max(at_once, traced, *(self._change_in_trace(use) for use in self.uses))

    @property
    def is_repeatable(self) -> bool:
        """Whether one result can stand for all later ones."""
        others = (call for call in self.calls if call.node is not self.site.node)
        inner = (inner for call in self.calls for inner in flow.between(self.module.record.calls, call.time, call.end))
        return not any(call.opaque or _is_volatile(call) for call in others) and not any(map(_is_volatile, inner))

    @property
    def is_understood(self) -> bool:
        """Whether all that runs once instead of each time is known to have no effect."""
        is_pure = all(call.followed is None and _is_pure(self.module, call) for call in self.calls)
        return (
            self.is_seen
            and is_pure
            and all(built.applications and not built.has(Trait.CAPTURES_STATE) for built in self.tracing)
        )

    @property
    def cannot_fail(self) -> bool:
        return failures.cannot_fail(self.module, self.site, self.nodes, self.at_once)

    @property
    def reads_data(self) -> bool:
        return not all(type(value) in (External, ProjectModule, Class, Function) for value in self.at_once.values)

    def _is_own(self, event: Site) -> bool:
        if any(use.start <= event.time <= use.end for use in self.uses):
            return True
        return event.tree is self.site.tree and any(event.tree.contains(node, event.node) for node in self.nodes)

    def _change_in_trace(self, use: Application) -> Change:
        """What a trace would freeze that each new one did afresh."""
        record = self.module.record
        calls = flow.between(record.calls, use.start, use.end)
        writes = [w for w in flow.between(record.writes, use.start, use.end) if w.is_older_than(use)]
        if any(purity.is_draw(call) or call.action is Action.CLOCK for call in calls):
            return Change.KNOWN
        weights = [part for value in self.when_traced.objects for part in parts_of(value) if part.role in _WEIGHTS]
        if weights and not use.transform.tracks_state:
            return Change.KNOWN if _is_anything_trained(self.module) else Change.POSSIBLE
        is_clean = all(_is_tracked(write, use) for write in writes) and all(_is_pure(self.module, c) for c in calls)
        return Change.NONE if is_clean else Change.POSSIBLE


def out_of_loop(
    module: Module, node: cst.CSTNode, loop_node: cst.CSTNode, nodes: Sequence[cst.CSTNode]
) -> Safety | None:
    """Of running the call that `node` spells once, before a loop."""
    verdicts = []
    for site in _sites(module, node):
        loop = next((loop for loop in site.context.loops if loop.node is loop_node), None)
        verdicts.append(_out_of_loop(_Move(module, site, nodes), loop) if loop else None)
    return _worst(verdicts)


def _out_of_loop(move: _Move, loop: Loop) -> Safety | None:
    module, site = move.module, move.site
    change = move.change(lambda event: _in_loop(event, loop))
    if change is Change.KNOWN or not move.is_repeatable:
        return None
    is_skippable = failures.is_skippable(site.tree, site.node, loop.node)
    is_reached = all(map(failures.surely_turns, site.context.loops[site.context.loops.index(loop) :]))
    can_newly_fail = (is_skippable or not is_reached) and not move.cannot_fail
    if can_newly_fail:
        looks_at_items = loop.iterable is not None and any(map(loop.iterable.may_be, move.at_once.values))
        if is_skippable or looks_at_items or failures.may_be_missing(move.at_once):
            return None
    is_safe = change is Change.NONE and move.is_understood and not can_newly_fail
    return Safety.SAFE if is_safe and not _may_change_unseen(module, move, loop) else Safety.UNSAFE


def to_module(module: Module, node: cst.CSTNode, nodes: Sequence[cst.CSTNode]) -> Safety | None:
    """Of running the call that `node` spells once, as the file is loaded."""
    sites = _sites(module, node)
    return _worst([_to_module(_Move(module, site, nodes), sites[0]) for site in sites])


def _to_module(move: _Move, first: Site) -> Safety | None:
    module, site = move.module, move.site
    if site.activation is None:
        return None
    function = site.activation.function
    while function.closure.activation is not None:
        function = function.closure.activation.function
    defined = function.owner or function
    change = move.change(lambda event: _after(event, defined), lambda event: _after(event, first))
    variables = list(_changeable_globals(module, move))
    if change is Change.KNOWN or not move.is_repeatable or any(outside.is_set_outside(module, v) for v in variables):
        return None
    cannot_fail = move.cannot_fail
    if not cannot_fail:
        if failures.is_skippable(site.tree, site.node, function.node) or failures.may_be_missing(move.at_once):
            return None
    elif any(value.constant is None for value in move.at_once.values):
        return None  # as `jax` is, after `except ImportError: jax = None`
    is_shared = any(not name.isupper() and outside.may_use(module, name, site) for name in variables)
    is_safe = change is Change.NONE and move.is_understood and cannot_fail and not is_shared
    return (
        Safety.SAFE
        if is_safe and not _switches_library_state(module, move, module.record.calls, first)
        else Safety.UNSAFE
    )


def to_init(module: Module, method: cst.FunctionDef, nodes: Sequence[cst.CSTNode]) -> Safety | None:
    """Of running once, in `__init__`, code that a method runs on each call."""
    sites = _sites(module, nodes[-1]) or [
        Place(nodes[-1], site)
        for run in module.record.activations
        if run.function.node is method
        for _, site in run.returned[:1]
    ]
    return _worst([_to_init(_Move(module, site, nodes)) for site in sites])


def _to_init(move: _Move) -> Safety | None:
    method = move.site.activation
    owner = method.receiver if method else None
    if method is None or owner is None:
        return None

    def once_built(event: Site) -> Change:
        is_earlier = event.time < owner.time and not event.shared_loops(owner) and not event.context.entry
        return Change.NONE if is_earlier or changes.is_during_init(event) else Change.KNOWN

    if method.function.binding != "property" and not move.builds and _is_building_block(move.module, move.site):
        return None
    if move.change(once_built) is Change.KNOWN or _copies_weights(move) or failures.may_be_missing(move.at_once):
        return None
    if failures.is_skippable(move.site.tree, move.site.node, method.function.node) and _reads_more_than_names(move):
        return None
    # A compiled function cannot be pickled, and in a copy it would still belong to the original.
    if move.builds and (not move.is_repeatable or _may_be_copied(move.module, owner)):
        return None
    return Safety.UNSAFE


def traces_the_same(module: Module, built: Transformed) -> bool:
    """Whether one trace gives what a new one would at any later time."""
    move = _Move(module, built.call, [built.node])
    return move.is_understood and move.change(lambda event: _after(event, built)) is Change.NONE


def _sites(module: Module, node: cst.CSTNode) -> list[Site]:
    """One for each path that reaches a call, a decorated definition, or an attribute that collects weights."""
    definition = module.tree.parent(node) if type(node) is cst.Decorator else node
    node = node.decorators[0] if type(node) is cst.FunctionDef and node.decorators else node
    found: Sequence[Site] = calls_at(module, node) or [w for w in module.operations(Op.PARAMETERS) if w.node is node]
    if not found and type(definition) is cst.FunctionDef:
        found = [Place(node, write) for write in module.record.writes if write.node is definition.name]
    outermost = [site for site in found if site.activation is None or site.activation.call.node is not node]
    return list({id(site.context): site for site in reversed(outermost)}.values())[::-1]


def _worst(verdicts: Sequence[Safety | None]) -> Safety | None:
    if not verdicts or None in verdicts:
        return None
    return Safety.UNSAFE if Safety.UNSAFE in verdicts else Safety.SAFE


def _in_loop(event: Site, loop: Loop) -> Change:
    if loop.time < event.time <= loop.end:
        return Change.KNOWN
    # The analysis runs a generator to its end where it is called, and what nothing is seen to call, last of all.
    if any(a.function.closure.tree.scopes[id(a.function.node)].yields for a in event.stack()):
        return Change.KNOWN if event.context.entry == loop.context.entry else Change.POSSIBLE
    is_elsewhere = event.context.entry not in (0, loop.context.entry) and not purpose.in_constructor(event)
    return Change.POSSIBLE if is_elsewhere else Change.NONE


def _after(event: Site, start: Site) -> Change:
    if event.context is event.context.frame.lazy_context or (event.context.entry and purpose.in_constructor(event)):
        return Change.NONE
    if event.context.entry:
        return Change.KNOWN
    is_first_binding = type(event) is Write and event.kind == "variable" and event.previous is None
    is_later = event.time > start.time and not start.context.entry and not is_first_binding
    return Change.KNOWN if is_later or event.shared_loops(start) else Change.NONE


def _traces(built: Transformed) -> bool:
    inner: Value = built
    while type(inner) is Transformed:
        if inner.transform.traces:
            return True
        inner = inner.function
    return False


def _is_draw(call: Call) -> bool:
    """From a generator's own state. JAX draws from the key that it is given."""
    is_frameworks = call.result.call is call and call.result.op in _DRAWS and call.result.library != "jax"
    return is_frameworks or purity.is_draw(call)


def _is_volatile(call: Call) -> bool:
    return _is_draw(call) or call.action is Action.CLOCK or call.name.startswith(_VOLATILE)


def _is_pure(module: Module, call: Call) -> bool:
    if call.opaque or _is_volatile(call):
        return False
    if call.name.partition(".")[0] in sys.stdlib_module_names:
        return call.name in _PURE_PYTHON or call.name.startswith(("math.", "operator.", "itertools."))
    return not call.name or only_wraps(call) or not changes.is_for_effect(call)


def _is_tracked(write: Write, use: Application) -> bool:
    return use.transform.tracks_state and isinstance(write.owner, Value) and write.owner.role is Role.VARIABLE


def _is_anything_trained(module: Module) -> bool:
    return any(call.receiver and call.receiver.role is Role.OPTIMIZER for call in module.record.calls)


def _may_change_unseen(module: Module, move: _Move, loop: Loop) -> bool:
    """Through unknown code that needs to be handed nothing: a callback, an iterator, or a library's own state."""
    calls = [
        call
        for call in flow.during(module.record.calls, loop)
        if not any(a.start <= call.time <= a.end for a in move.uses)
    ]
    if _switches_library_state(module, move, calls, loop):
        return True
    holders = [slot.owner for inputs in (move.at_once, move.when_traced) for slot in inputs.slots]
    exposed = [one for one in (*holders, *move.when_traced.objects) if isinstance(one, Value) and not is_immutable(one)]
    source = loop.iterable
    if source is not None and any(part.holder is one.holder for part in flow.sources(source) for one in exposed):
        return type(source) is Instance or source.op in (Op.CALL, Op.PARAMETER, Op.ATTRIBUTE)
    escapes = flow.during(module.escapes.all, loop)
    if not any(e.reason in (Reason.UNKNOWN_CALLEE, Reason.BUDGET) and _is_for_effect(e.event) for e in escapes):
        return False
    is_shared = any(
        outside.may_use(module, name, loop) for name in _changeable_globals(module, move) if not name.isupper()
    )
    return is_shared or any(
        one.op is not Op.JOIN and one.holder.op is Op.PARAMETER for one in holders if isinstance(one, Value)
    )


def _is_for_effect(event: Call | Write) -> bool:
    return type(event) is Call and changes.is_for_effect(event) and event.method not in ("append", "extend")


def _switches_library_state(module: Module, move: _Move, calls: Sequence[Call], start: Site) -> bool:
    """A library function that is called for its effect and given no data, as a seed or a precision is set."""
    libraries = {built.name.partition(".")[0] for built in move.tracing}
    return bool(libraries) and any(
        changes.is_for_effect(call)
        and module.catalogue.is_pure(call.name)
        and (call.time > start.time or call.shared_loops(start))
        and not any(value.is_array or value.role is not None for value in call.values)
        and (call.name.partition(".")[0] in libraries or call.name.startswith("keras."))
        for call in calls
    )


def _changeable_globals(module: Module, move: _Move) -> Iterator[str]:
    for slot in move.at_once.slots | move.when_traced.slots:
        if isinstance(slot.owner, Frame) and slot.owner.parent is None:
            values = values_in(module, slot)
            if not all(isinstance(value, (*CALLABLES, External, ProjectModule, Class)) for value in values):
                yield slot.key


def _copies_weights(move: _Move) -> bool:
    """Whether the result would go stale as the model is trained."""
    for slot in move.at_once.slots:
        is_layer = type(slot.owner) is Instance and slot.owner.role is Role.MODEL and slot.owner.cls is None
        is_read = not move.at_once.objects.isdisjoint(values_in(move.module, slot))
        if is_layer and is_read and not _FIXED_WHEN_BUILT.fullmatch(str(slot.key)):
            return True
    held = (part for value in move.at_once.objects if value.role is not Role.MODEL for part in flow.held(value))
    is_run = any(call.callee.role is Role.MODEL and type(call.callee) is Instance for call in move.calls)
    return is_run or any(part.role in (Role.PARAMETER, Role.VARIABLE) for part in held)


def _is_building_block(module: Module, site: Site) -> bool:
    """Whether one pass calls a helper several times, so that each call is meant to get a layer of its own."""
    runs = [other.activation for other in _sites(module, site.node) if other.activation]
    callers = [run.call.activation for run in runs if run.call.activation and not purpose.is_forward(run.function)]
    is_repeated = len(set(callers)) < len(callers) or any(
        r.call.local_loops for r in runs if r.call.activation in callers
    )
    return is_repeated and any(
        value.role in _WEIGHTS or value.op is Op.CALL for value in (c.result for c in calls_at(module, site.node))
    )


def _reads_more_than_names(move: _Move) -> bool:
    return move.reads_data and not move.cannot_fail


def _may_be_copied(module: Module, owner: Value) -> bool:
    copiers = ("pickle.", "copy.", "multiprocessing.", "concurrent.")
    given = flow.passed_to(module, owner)
    is_handed_over = any(call.opaque or call.name.startswith(copiers) or call.name.endswith(".save") for call in given)
    return is_handed_over or outside.may_spell(module, r"pickle|deepcopy|multiprocessing|joblib")
