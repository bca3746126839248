"""Transforms that are built again and again."""

from __future__ import annotations

from typing import NamedTuple

from mllint.domain.context import Activation, Application, Loop, Site
from mllint.domain.kinds import Rebuild, Role
from mllint.domain.ops import Op
from mllint.domain.values import Bound, Partial, Transformed, Value
from mllint.queries import flow, purpose, repetition
from mllint.queries.module import Module, remembered

from . import _caches


class Rebuilt(NamedTuple):
    built: Transformed
    loop: Loop | None
    """The loop that repeats it, here or in a caller; None when a framework or a property does."""
    recompiles: bool
    request: Site | None = None
    """The loop's call of a factory that builds it."""

    @property
    def is_in_loop(self) -> bool:
        return self.loop is not None and (self.request is not None or self.loop.activation is self.built.activation)


@remembered
def rebuilt(module: Module) -> list[Rebuilt]:
    inner = {built.function for built in module.record.builds if built.function.activation is built.activation}
    found = []
    for built in module.record.builds:
        is_compiled = built.context.trace is not None or any(a.transform.guards for a in built.context.transforms)
        is_annotation = "experimental_implements" in built.call.kwargs  # it marks a fused operation for a converter
        if built.transform.rebuild is not Rebuild.FREE and not (is_compiled or is_annotation or built in inner):
            loops = built.local_loops
            result = _in_loop(module, built, loops[-1]) if loops else _in_function(module, built)
            if result is not None and (result.recompiles or _is_worth_a_note(built)):
                found.append(result)
    return found


def _is_worth_a_note(built: Transformed) -> bool:
    maps_a_layer = not built.transform.traces and any(purpose.is_jax_module_method(a.function) for a in built.stack())
    return not built.transform.control_flow and not maps_a_layer and not _caches.is_unclear(built)


def _is_at_home_in_traced_code(built: Transformed) -> bool:
    """A loop around one of these may be a loop that its caller traces."""
    transform = built.transform
    is_inner = transform.control_flow or not transform.traces or built.name == "flax.nnx.scan"
    return is_inner and transform.library != "torch"


def _is_in_inner_loop(use: Application) -> bool:
    return any(loop.is_written and loop not in use.transformed.context.loops for loop in use.call.loops)


def _in_loop(module: Module, built: Transformed, loop: Loop) -> Rebuilt | None:
    is_used = any(use.call.is_within(loop) for use in _caches.uses(built))
    is_used |= any(call.receiver is built for call in module.method_calls("lower")) and repetition.is_training(
        module, loop
    )
    if not is_used and not any(call.opaque or call.name.startswith("scipy.") for call in flow.passed_to(module, built)):
        return None
    is_collected = any(write.kind in ("item", "mutation") for write in flow.stores(module, built))
    if is_collected or repetition.is_guarded(module, built, loop) or repetition.may_be_traced(module, built):
        return None
    if _varies_by_design(module, built, loop) or _is_sweep(module, built, loop):
        return None
    if _is_at_home_in_traced_code(built) and not repetition.runs_eagerly(module, loop):
        return None
    return Rebuilt(built, loop, _caches.misses(built, loop))


def _in_function(module: Module, built: Transformed) -> Rebuilt | None:
    function = built.activation
    if function is None or purpose.in_constructor(built) or any(a.function.cached for a in built.stack()):
        return None
    is_property = function.function.binding == "property"
    loop = next((loop for loop in reversed(built.loops) if loop.is_python), None)
    if not _is_used_up(module, built, function, is_property):
        return _from_factory(module, built, loop) if loop is not None and loop.is_written else None
    if loop is not None and _calls_it_each_time(module, built, function, loop):
        return Rebuilt(built, loop, _caches.misses(built, loop))
    step = function if is_property else purpose.per_batch_caller(built)
    if step is None or repetition.may_be_traced(module, built) or _is_at_home_in_traced_code(built):
        return None
    recompiles = _caches.misses(built, step)
    is_compiler = built.transform.traces or built.transform.guards
    if purpose.is_jax_module_method(step.function) and not is_property:
        return None
    return Rebuilt(built, None, recompiles) if recompiles or is_compiler else None


def _from_factory(module: Module, built: Transformed, loop: Loop) -> Rebuilt | None:
    """A factory is right to build it; the loop that calls the factory for each single use is not."""
    uses, request = _caches.uses(built), flow.caller_in(built, loop.activation)
    if not uses or not all(use.call.is_within(loop) for use in uses) or flow.is_kept(module, built):
        return None
    is_conditional = any(repetition.guards_within(built, loop))
    if is_conditional or built.activation is None or not _calls_it_each_time(module, built, built.activation, loop):
        return None
    return Rebuilt(built, loop, True, request) if _caches.misses(built, loop) else None


def _is_used_up(module: Module, built: Transformed, function: Activation, is_property: bool) -> bool:
    """As opposed to returned or stored, as a factory does."""
    if flow.is_kept(module, built):
        return purpose.is_per_batch(function.function) and not repetition.is_guarded(module, built, function)
    is_called = any(use.call.is_within(function) for use in _caches.uses(built))
    return is_property or (is_called and not flow.is_returned(built, function))


def _calls_it_each_time(module: Module, built: Transformed, function: Activation, loop: Loop) -> bool:
    if any(map(_is_in_inner_loop, _caches.uses(built))) or repetition.happens_once(function.call, loop):
        return False
    is_sweep = repetition.builds_model(module, loop) or repetition.lists_options(loop)
    if is_sweep or _varies_by_design(module, built, loop):
        return False
    if _is_at_home_in_traced_code(built):
        return repetition.runs_eagerly(module, loop)
    return not repetition.may_be_traced(module, loop)


def _is_updated(module: Module, value: Value) -> bool:
    """`model = step(model)` gives the same model with other weights."""
    return any(w.previous is not None and w.previous.role is Role.MODEL for w in flow.stores(module, value))


def _varies_by_design(module: Module, built: Transformed, loop: Loop) -> bool:
    """Whether each iteration transforms another function or axis, as in a loop over layers."""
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


def _is_sweep(module: Module, built: Transformed, loop: Loop) -> bool:
    if repetition.builds_model(module, loop):
        return True
    reuses = [use for use in _caches.uses(built) if _is_in_inner_loop(use)]
    if repetition.lists_options(loop):
        is_cheap = built.transform.rebuild is Rebuild.CACHED or repetition.is_short(loop)
        return bool(reuses) or built.transform.control_flow or (is_cheap and _captures_element(module, built, loop))
    return any(_starts_afresh(module, use, loop) for use in reuses)


def _starts_afresh(module: Module, use: Application, loop: Loop) -> bool:
    """Whether an inner loop passes round state that this loop has just made."""
    for write in flow.between(module.record.writes, use.end, use.call.loops[-1].end):
        state = write.previous
        if state is not None and state.op is not Op.CARRIED and state.made_in(loop) and state in use.call.values:
            return True
    return False


def _captures_element(module: Module, built: Transformed, loop: Loop) -> bool:
    reads = (read for use in _caches.uses(built) for read in flow.between(module.record.reads, use.start, use.end))
    captured = [*(read.value for read in reads), *(built.function.inputs if type(built.function) is Partial else ())]
    return any(part.loop is loop for value in captured for part in flow.sources(value))
