from collections.abc import Iterator

import libcst as cst

from mllint.api import Finding, Module, Premise, Severity, Site, rule, syntax
from mllint.domain.context import Application
from mllint.domain.events import Call, Write
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.rows import Action, Trait
from mllint.domain.values import Instance, Value
from mllint.queries import excuses, flow, purity, purpose, repetition

from . import _staleness

_COMPUTED = frozenset({Op.ARGUMENT, Op.GRADIENT, Op.FORWARD, Op.LINEAR, Op.LOSS})


@rule("MLL505", "impure-trace", Severity.ERROR, unless=(excuses.shown_on_purpose,))
def check(module: Module) -> Iterator[Finding]:
    """Traced code has a side effect that happens only once.

    The Python code runs while it is traced, and never again. A NumPy or `random` draw or a clock reading becomes a
    constant. A write to outer state happens once and leaves a tracer there. Under plain `jax.jit`, an update to an nnx
    module changes a copy and is lost.

    Bad:
    ```python
    import jax
    import numpy as np

    @jax.jit
    def noisy(x):
        return x + np.random.normal(size=3)
    ```

    Good:
    ```python
    import jax

    @jax.jit
    def noisy(x, key):
        return x + jax.random.normal(key, (3,))
    ```

    Not reported: state that the transform tracks (`Variable.assign`, `nnx.jit`) or copies (a dict argument); state made
    once behind a guard; deliberate work at trace time, such as counters, shape logging and seeded constant tables; host
    callbacks; an attribute that only hands a value on within the trace; a notebook that only shows the effect; writes
    in tests; a variable that an unknown function hands back.

    Only `--preview` reports a write to an attribute that is read neither before the write nor outside the trace.

    Fix: none.
    """
    for call, trace in host_draws(module):
        advice = "use the framework's own random functions, with a key or seed passed in"
        yield _finding(call, trace, f"`{call.title}` runs only while tracing, so every call gets the same draw", advice)
    for call, trace in clock_reads(module):
        advice = "read the clock outside, and pass the time in"
        yield _finding(call, trace, f"`{call.title}` runs only while tracing, so its time is a constant", advice)
    for write, trace in outer_writes(module):
        advice = "return the new value and store it outside the traced function"
        message = f"`{write.label}` is written only while tracing, and with a tracer"
        yield _finding(write, trace, message, advice, preview=not _is_missed(module, write, trace))
    for call, trace in lost_updates(module):
        advice = "use `nnx.jit`, which carries updates out of the function"
        yield _finding(
            call,
            trace,
            f"`{call.title}` updates a copy under `{trace.transformed.name}`, so nothing is learned",
            advice,
        )


def _trace_of(site: Site) -> Application | None:
    """The trace that replays `site`'s surroundings. Numba and TorchScript compile the code itself."""
    trace = site.context.trace
    if trace is None or trace.transformed.has(Trait.COMPILES_SOURCE):
        return None
    inside = [activation.function for activation in site.stack() if activation.start >= trace.start]
    return None if any(purpose.is_constructor(function) or function.cached for function in inside) else trace


def host_draws(module: Module) -> Iterator[tuple[Call, Application]]:
    for call in module.record.calls if module.record.applications else ():
        if call.context.trace is not None and purity.is_draw(call) and (trace := _trace_of(call)) is not None:
            is_initialiser = any(purpose.is_initialiser(a.function) for a in call.stack() if a.start >= trace.start)
            if not (is_initialiser or _is_constant_table(module, call, trace)):
                yield call, trace


def _is_constant_table(module: Module, draw: Call, trace: Application) -> bool:
    """Numbers that are seeded on the spot are meant to be the same every time."""
    generator = draw.receiver
    if generator is not None:
        return generator.context.trace is trace and bool(generator.inputs)
    return any(seed.context.trace is trace for seed in module.calls_to("numpy.random.seed", "random.seed"))


def clock_reads(module: Module) -> Iterator[tuple[Call, Application]]:
    """Those that go into the result. One that is only logged may be timing the trace."""
    for call in module.events(Action.CLOCK):
        trace = _trace_of(call)
        if trace is not None and trace.result is not None and flow.depends_on(trace.result, call.result):
            yield call, trace


def outer_writes(module: Module) -> Iterator[tuple[Write, Application]]:
    """Writes of traced data to state that outlives the trace and that the transform does not track."""
    for write in module.record.writes if module.record.applications else ():
        trace = _trace_of(write)
        if trace is None or not write.is_older_than(trace) or repetition.is_lazy_initialisation(write):
            continue
        if purpose.is_test(write) or _is_handed_back(write):
            continue
        if isinstance(write.owner, Value) and (
            _is_own_copy(write, write.owner, trace) or _is_tracked(module, write, write.owner, trace)
        ):
            continue
        is_lasting = write.value.role is not Role.VARIABLE and not _is_taken_back(module, write, trace)
        if is_lasting and not _is_scratch(module, write, trace) and _is_traced_data(write.value, trace):
            yield write, trace


def _is_handed_back(write: Write) -> bool:
    """`loss, self.table = unknown(x, self.table)` most likely returns the variable that it was given."""
    old, new = write.previous, write.value
    if old is None or old.role is not Role.VARIABLE or new.op is not Op.ITEM or not new.inputs:
        return False
    call = new.inputs[0].call
    return call is not None and call.followed is None and call.row is None and old in call.values


def _is_missed(module: Module, write: Write, trace: Application) -> bool:
    """Whether an attribute is shown to carry state: the trace reads it first, or code outside the trace reads it."""
    if write.kind != "attribute" or write.augments:
        return True
    reads = flow.between(module.record.reads, trace.start, trace.end)
    own = [read for read in reads if read.owner is write.owner and read.key == write.key]
    if own and own[0].time < write.time:
        return True
    known = {read.node for read in own} | {other.node for other in module.record.writes if other.key == write.key}
    nodes = (node for tree in (write.tree, module.tree) for node in syntax.walk(tree.module))
    return any(type(node) is cst.Attribute and node.attr.value == write.key and node not in known for node in nodes)


def _is_scratch(module: Module, write: Write, trace: Application) -> bool:
    """An attribute that each trace sets before it reads it only hands a value on within the trace."""
    if write.kind != "attribute":
        return False
    reads = flow.between(module.record.reads, trace.start, trace.end)
    own = [read for read in reads if read.owner is write.owner and read.key == write.key]
    first = next(
        other for other in flow.writes_to(module, write.owner) if other.key == write.key and other.time > trace.start
    )
    if not own or own[0].time < first.time:
        return False
    traced = {read.node for read in own} | {other.node for other in flow.writes_to(module, write.owner)}
    mentions = (node for node in syntax.walk(write.tree.module) if type(node) is cst.Attribute)
    others = (node for node in mentions if node.attr.value == write.key and node not in traced)
    is_read_elsewhere = any(not _is_of_another_class(node, write) for node in others)
    return not is_read_elsewhere or any(read.activation is not write.activation for read in own)


def _is_of_another_class(mention: cst.Attribute, write: Write) -> bool:
    """`self.x` in a class that the written object is no instance of."""
    cls = write.owner.cls if type(write.owner) is Instance else None
    around = next((node for node in write.tree.ancestors(mention) if type(node) is cst.ClassDef), None)
    if cls is None or around is None:
        return False
    method = next((node for node in write.tree.ancestors(mention) if node in around.body.body), None)
    first = method.params.params[:1] if type(method) is cst.FunctionDef else ()
    if not first or syntax.dotted(mention.value) != first[0].name.value:
        return False
    is_subclass = any(syntax.dotted(base.value) == cls.node.name.value for base in around.bases)
    return not is_subclass and all(base.node is not around for base in cls.lineage)


def _is_own_copy(write: Write, owner: Value, trace: Application) -> bool:
    """A transform unpacks the dicts and lists in an argument, and gives the function new ones."""
    while owner.op in (Op.ITEM, Op.ELEMENT, Op.ATTRIBUTE) and owner.inputs:
        owner = owner.inputs[0]
    is_given = all(option.op is Op.ARGUMENT and option.time >= trace.start for option in owner.options)
    return is_given and write.kind != "attribute" and write.key is not ...


def _is_taken_back(module: Module, write: Write, trace: Application) -> bool:
    """`stack.append(x)` with a `stack.pop()` before the trace ends leaves nothing behind."""
    if write.call is None or write.call.method != "append":
        return False
    pops = flow.between(module.method_calls("pop"), write.time, trace.end)
    return any(pop.receiver is write.owner and not pop.args and pop.accompanies(write) for pop in pops)


def _is_traced_data(value: Value, trace: Application) -> bool:
    for part in flow.sources(value, stop=lambda part: part.context.trace is not trace or part.op is Op.ARGUMENT):
        if part.context.trace is trace and (part.op in _COMPUTED or (part.is_array and part.library != "numpy")):
            return True
    return False


def _is_tracked(module: Module, write: Write, owner: Value, trace: Application) -> bool:
    transform, holder = trace.transform, owner.holder
    is_own_module = holder.role is Role.MODEL and holder.library == transform.library
    is_state = owner.role is Role.VARIABLE or write.key in ("value", ...) or is_own_module
    is_unknown_method = write.call is not None and type(owner) is Value and not owner.is_array and owner.role is None
    if owner.library == "torch" or is_unknown_method or (is_state and transform.tracks_state):
        return True
    if {owner, *owner.holders}.isdisjoint(_staleness.tracked_by(trace)):
        return False
    return holder.library != "nnx" or not _loses_nnx_changes(module, write, holder, trace)


def _loses_nnx_changes(module: Module, site: Site, changed: Value, trace: Application) -> bool:
    """Plain JAX transforms work on a copy of an nnx object, unless Flax's mutable variables are switched on."""
    if any(application.transform.tracks_state for application in site.context.transforms):
        return False
    if any("hijax" in word for call in module.calls_under("flax.") for word in (call.name, *call.kwargs)):
        return False
    returned = flow.sources(trace.result, lambda value: value.op in _COMPUTED) if trace.result else ()
    return not any(part.unwrapped is changed for part in returned)


def lost_updates(module: Module) -> Iterator[tuple[Call, Application]]:
    """nnx optimizers updated under a transform that works on a copy of them."""
    for call in module.method_calls("update"):
        trace, optimizer = _trace_of(call), call.receiver and call.receiver.unwrapped
        if trace is None or optimizer is None or optimizer.role is not Role.OPTIMIZER or optimizer.library != "nnx":
            continue
        is_outer = optimizer.time < trace.start or optimizer.op is Op.PARAMETER
        if is_outer and not call.followed and _loses_nnx_changes(module, call, optimizer, trace):
            yield call, trace


def _finding(effect: Site, trace: Application, message: str, advice: str, preview: bool = False) -> Finding:
    return Finding(
        effect,
        message,
        advice,
        because=[
            Premise("it is traced here", True, at=trace.transformed),
            Premise("this branch is taken", not repetition.is_switched_off(effect)),
        ],
        harm=(trace.call, "after the first time, this call only replays the trace"),
        cause=trace.transformed,
        preview=preview,
    )
