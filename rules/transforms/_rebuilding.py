"""Transforms that are built again and again."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import libcst as cst

from mllint.api import Activation, Call, Loop, Module, Op, Premise, Role, Site, Transformed, Value, flow
from mllint.domain.escapes import Reason
from mllint.domain.kinds import Rebuild, words
from mllint.domain.values import Bound, Container, Function
from mllint.queries import purpose, repetition
from mllint.queries.module import remembered
from mllint.queries.repetition import Pace
from mllint.source import syntax

from . import _caches

_ONE_OFF = words("export save convert benchmark profile shard reshard")
_BINDINGS = words("staticmethod classmethod property")


class Rebuilt(NamedTuple):
    built: Transformed
    loop: Loop | None
    """The loop that repeats it, here or in a caller; None when a framework, a property or an unseen caller does."""
    recompiles: bool
    request: Site | None = None
    """The call of a factory that builds it."""
    caller: Activation | None = None
    """Without a loop, the function whose every call builds it."""
    because: tuple[Premise, ...] = ()

    @property
    def site(self) -> Site:
        return self.request or self.built

    @property
    def title(self) -> str:
        """The transform as the code writes it, or by its own name behind `functools.partial`."""
        written = self.built.call.title
        return self.built.name if written.rpartition(".")[2] == "partial" else written

    @property
    def is_in_loop(self) -> bool:
        return self.loop is not None and self.loop.activation is self.site.activation

    @property
    def hot_call(self) -> object:
        """Equal for the builds that one call in a loop leads to."""
        return None if self.loop is None else id(flow.caller_in(self.built, self.loop.activation).node)


@remembered
def candidates(module: Module) -> list[Rebuilt]:
    inner = {built.function for built in module.record.builds if built.function.activation is built.activation}
    found = []
    for built in module.record.builds:
        is_compiled = built.context.trace is not None or any(a.transform.guards for a in built.context.transforms)
        is_annotation = "experimental_implements" in built.call.kwargs  # it marks a fused operation for a converter
        if built.transform.rebuild is not Rebuild.FREE and not (is_compiled or is_annotation or built in inner):
            result = _in_loop(module, built) or _in_each_call(module, built)
            if result is not None and (result.recompiles or _is_worth_a_note(built)):
                found.append(result)
    return found


@remembered
def _by_hot_call(module: Module) -> dict[tuple[object, bool], list[Rebuilt]]:
    index = defaultdict(list)
    for rebuilt in candidates(module):
        if rebuilt.loop is not None and all(premise.holds for premise in rebuilt.because):
            index[rebuilt.hot_call, rebuilt.recompiles].append(rebuilt)
    return dict(index.items())


def steps(module: Module, rebuilt: Rebuilt) -> list[tuple[Site, str]]:
    """Where it is built, and the other builds that the same call leads to, which are reported with it."""
    others = {
        other.site.node: other.site for other in _by_hot_call(module).get((rebuilt.hot_call, rebuilt.recompiles), ())
    }
    others.pop(rebuilt.site.node, None)
    return [
        (rebuilt.built, "it is built here"),
        *((site, "the same call rebuilds this too") for site in others.values()),
    ]


def may_not_matter(module: Module, rebuilt: Rebuilt) -> bool:
    """Whether the compile may be cached after all, or be small beside the rest of an iteration."""
    built, loop = rebuilt.built, rebuilt.loop
    return loop is not None and (_may_be_staged(built) or _has_heavier_work(module, built, loop))


def _may_be_staged(built: Transformed) -> bool:
    """A project's own decorator often applies `jit` or `pmap` in a way that cannot be followed."""
    decorators = (item for a in built.stack() for item in getattr(a.function.node, "decorators", ()))
    return built.transform.control_flow and any(syntax.dotted(item.decorator) not in _BINDINGS for item in decorators)


def _has_heavier_work(module: Module, built: Transformed, loop: Loop) -> bool:
    """Each iteration also draws figures, or passes a state round a long loop of its own, as a sampler does."""
    figures = flow.during(_plots(module), loop)
    if any(repetition.pace(call, loop) is Pace.EVERY_STEP for call in figures):
        return True
    own = {inner for site in (built, *(use.call for use in _caches.uses(built))) for inner in site.loops}
    return any(
        inner not in own
        and inner.activation is loop.activation
        and inner.is_python
        and repetition.is_long(inner)
        and repetition.pace(inner, loop) is Pace.EVERY_STEP
        and repetition.starts_training(module, inner, loop)
        for inner in flow.during(module.record.loops, loop)
    )


@remembered
def _plots(module: Module) -> list[Call]:
    return sorted(module.calls_under("matplotlib."), key=lambda call: call.time)


def _is_worth_a_note(built: Transformed) -> bool:
    maps_a_layer = not built.transform.traces and any(purpose.is_jax_module_method(a.function) for a in built.stack())
    return not built.transform.control_flow and not maps_a_layer and not _caches.is_unclear(built)


def _is_at_home_in_traced_code(built: Transformed) -> bool:
    """A loop around one of these may be a loop that its caller traces."""
    transform = built.transform
    is_inner = transform.control_flow or not transform.traces or built.name == "flax.nnx.scan"
    return is_inner and transform.library != "torch"


def _request(built: Transformed) -> Site | None:
    """A factory is right to build it. This is the call of the outermost one."""
    request = None
    for activation in built.stack():
        if activation.function.binding == "property" or not flow.is_returned(built, activation):
            break
        request = activation.call
    return request


def _in_loop(module: Module, built: Transformed) -> Rebuilt | None:
    loop = repetition.hot_loop(module, built) or _periodic_update(module, built) or _over_few_batches(module, built)
    if loop is None:
        return None
    request = _request(built)
    is_local = (request or built).activation is loop.activation
    recompiles = _caches.misses(built, loop)
    if request is not None and not recompiles:
        return None
    if _is_at_home_in_traced_code(built):
        is_eager = repetition.runs_eagerly(module, loop)
    else:
        is_eager = not repetition.may_be_traced(module, built if is_local else loop)
    is_asked_once = not is_local and built.activation and repetition.happens_once(built.activation.call, loop)
    because = (
        Premise("this loop repeats it", not is_asked_once, at=loop),
        Premise("the loop runs in Python", is_eager),
        Premise("it is the same function each time", not _varies_by_design(module, built, loop)),
        Premise("it is used", _is_used(module, built, loop)),
        Premise("it is not kept for next time", _is_dropped(module, built, loop, is_local and request is None)),
        Premise("one build serves few calls", not _is_amortised(module, built, loop, is_local and request is None)),
    )
    return Rebuilt(built, loop, recompiles, request, None, because)


def _periodic_update(module: Module, built: Transformed) -> Loop | None:
    """Periodic work counts when it compiles, and training goes on from its result. Logging does not."""
    loop = repetition.hot_loop(module, built, least=Pace.PERIODIC)
    if loop is None or not _caches.misses(built, loop):
        return None
    call = flow.caller_in(built, loop.activation)
    if not isinstance(call, Call):
        return None
    return loop if any(write.previous in call.values for write in flow.stores(module, call.result)) else None


def _over_few_batches(module: Module, built: Transformed) -> Loop | None:
    """A note claims only a small cost, which a loop over data has however few batches the code spells out."""
    loop = built.local_loops[-1] if built.local_loops else None
    if loop is None or loop.iterable is None or loop.iterable.op is not Op.CONTAINER or _caches.misses(built, loop):
        return None
    is_data = all(item.is_array or type(item.node) is cst.List for item in loop.iterable.parts())
    return loop if is_data and repetition.is_short(loop) and repetition.pace(built, loop) is Pace.EVERY_STEP else None


def _is_used(module: Module, built: Transformed, loop: Loop) -> bool:
    is_lowered = bool(flow.calls_on(module, built, "lower")) and repetition.is_training(module, loop)
    is_handed_on = any(call.opaque or call.name.startswith("scipy.") for call in flow.passed_to(module, built))
    eager_uses = (use.call for use in _caches.uses(built) if use.call.context.trace is None)
    return is_lowered or is_handed_on or any(call.is_within(loop) for call in eager_uses)


def _is_dropped(module: Module, built: Transformed, scope: Loop | Activation, is_direct: bool) -> bool:
    """Whether the next round has no way to find this build. One that is stored anew in each round is dropped too."""
    if any(write.kind in ("item", "mutation") for write in flow.stores(module, built)):
        return False
    if _is_collected_in_closure(module, built):
        return False
    if is_direct:
        return not repetition.is_guarded(module, built, scope)
    is_set_up = purpose.in_constructor(built) or any(activation.function.cached for activation in built.stack())
    if is_set_up or (_request(built) is not None and any(repetition.guards_within(built, scope))):
        return False
    function = built.activation
    return not flow.is_kept(module, built) or (
        function is not None
        and purpose.is_per_batch(function.function)
        and not repetition.is_guarded(module, built, function)
    )


def _is_collected_in_closure(module: Module, built: Transformed) -> bool:
    """Its maker returns a function that closes over it, and each such function is kept in a collection."""
    result = built.activation.result if built.activation else None
    if type(result) is not Function:
        return False
    names = (node.value for node in syntax.walk(result.node) if type(node) is cst.Name)
    return any(result.closure.variables.get(name) is built for name in names) and any(
        write.kind in ("item", "mutation") or type(write.value) is Container for write in flow.stores(module, result)
    )


def _is_amortised(module: Module, built: Transformed, scope: Loop | Activation, is_direct: bool) -> bool:
    """A function that compiles a step for its own long loop is a training run. A loop that does so is not."""
    uses = _caches.uses(built)
    if any(escape.reason is Reason.UNKNOWN_LIBRARY for escape in module.escapes.of(built, during=scope)):
        return True  # it may well be a solver
    if is_direct and isinstance(scope, Loop):
        return any(repetition.is_amortised(module, use.call, scope) for use in uses)
    inner_loops = (loop for use in uses for loop in use.call.loops if loop not in built.context.loops)
    return any(loop.is_python and repetition.is_long(loop) for loop in inner_loops)


def _in_each_call(module: Module, built: Transformed) -> Rebuilt | None:
    """Built and used up in a property, in a method that a framework calls on each batch, or for an unseen caller."""
    request = _request(built)
    function, stack = (request or built).activation, list(built.stack())
    if function is None or _is_at_home_in_traced_code(built):
        return None
    is_property = function.function.binding == "property"
    step = function if is_property else purpose.per_batch_caller(built)
    caller = step or stack[-1]
    recompiles = _caches.misses(built, caller)
    if not recompiles and (request or not (built.transform.traces or built.transform.guards)):
        return None
    # Nothing but its user calls a JAX module or a free `train_step`, and that is often under `jit`.
    owner = caller.function.owner
    is_framework_hook = owner is not None and owner.instance_role and not purpose.is_jax_module_method(caller.function)
    is_repeated = is_property or (step is not None and (is_framework_hook or built.transform.library == "torch"))
    if not is_repeated and not (
        caller.is_entry and (step or _is_public_service(module, built, request or built, caller))
    ):
        return None
    is_called = any(use.call.is_within(function) for use in _caches.uses(built))
    is_kept_anew = step is not None and flow.is_kept(module, built)
    is_inner = bool(built.context.transforms) or purpose.is_jax_module_method(caller.function)
    because = (
        Premise(f"`{caller.name}` is called again and again", is_repeated or None, needs_caller=True),
        Premise("it runs in Python", not repetition.may_be_traced(module, built) and (is_property or not is_inner)),
        Premise("it is the same function each time", not built.local_loops),
        Premise("it is used", is_property or is_called or is_kept_anew),
        Premise("it is not kept for next time", _is_dropped(module, built, function, False)),
        Premise("one build serves few calls", not _is_amortised(module, built, function, False)),
    )
    return Rebuilt(built, None, recompiles, request, caller, because)


def _is_public_service(module: Module, built: Transformed, site: Site, caller: Activation) -> bool:
    """A function that others may call at any rate, unlike one that sets up, runs, shows or exports something."""
    function = caller.function
    is_private = function.name.startswith(("_", "<")) and function.name != "__call__"
    jobs = (purpose.is_set_up, purpose.is_initialiser, purpose.is_driver, purpose.is_display)
    does_a_job = any(is_job(activation.function) for activation in site.stack() for is_job in jobs)
    does_a_job |= not _ONE_OFF.isdisjoint(purpose.words_of(function.name))
    if is_private or does_a_job or built.loops or built.transform.library == "torch" or not module.owns(built):
        return False
    initialises = (flow.between(module.method_calls("init"), use.start, use.end) for use in _caches.uses(built))
    if any(initialises):
        return False
    is_nested = function.owner is None and function.closure.parent is not None
    # Most nested functions are made to be traced. One that takes a result to the host cannot be.
    return not is_nested or bool(flow.during(module.method_calls("numpy", "item", "tolist"), caller))


def _is_updated(module: Module, value: Value) -> bool:
    """`model = step(model)` gives the same model with other weights."""
    return any(w.previous is not None and w.previous.role is Role.MODEL for w in flow.stores(module, value))


def _varies_by_design(module: Module, built: Transformed, loop: Loop) -> bool:
    """Whether each iteration transforms another function or axis."""
    function = built.function
    while isinstance(function, Transformed | Bound):
        function = function.receiver if type(function) is Bound else function.function
    is_unknown = type(function) is Value and function.op is not Op.PULLBACK and not _is_updated(module, function)
    if (is_unknown and function.made_in(loop)) or (function.op in (Op.JOIN, Op.MANY) and function.time >= loop.time):
        return True
    if loop.iterable is not None and any(map(function.may_be, flow.members(loop.iterable))):
        return True
    options = [*built.call.kwargs.values(), *built.call.args[1:2]] if built.transform.rebuild is Rebuild.CACHED else []
    return any(part.loop is loop for option in options for part in flow.sources(option))
