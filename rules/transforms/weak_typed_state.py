from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import Finding, Module, Premise, Severity, Site, rule
from mllint.domain.context import Place
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.rows import Trait
from mllint.domain.values import Class, Instance, Value
from mllint.queries import flow, optimizers

from . import _calling

_ARITHMETIC = frozenset({Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.DIVIDE, Op.NEGATIVE, Op.POWER, Op.MAXIMUM, Op.MINIMUM})


@rule("MLL205", "weak-typed-state", Severity.WARNING)
def check(module: Module) -> Iterator[Finding]:
    """A parameter or carried state starts weakly typed.

    A Python scalar, and `jnp.array(1.0)`, have a weak dtype. The first update makes it strong, so the jitted step
    compiles a second time, and a third when the optimizer's moments follow. The cost is bounded: one or two extra
    compiles.

    The state may be a record that one function starts and another advances, as an environment's `reset` and `step` or
    an Optax `init` and `update` do. When no loop visibly compiles the second, this is a note that states the condition.

    Bad:
    ```python
    import jax.numpy as jnp
    from flax import nnx

    class Scale(nnx.Module):
        def __init__(self):
            self.gain = nnx.Param(jnp.array(1.0))
    ```

    Good:
    ```python
    import jax.numpy as jnp
    from flax import nnx

    class Scale(nnx.Module):
        def __init__(self):
            self.gain = nnx.Param(jnp.array(1.0, dtype=float))
    ```

    Not reported: an explicit dtype; integer carries and `TrainState.step`; a value that only its own gradient updates,
    which stays weak.

    Fix: unsafe; makes it an array with `dtype=float`. A strong float32 promotes bfloat16, where a weak one did not.
    """
    for initial, use in (*parameters(module), *carries(module)):
        yield Finding(
            initial,
            f"`{initial.label}` starts weakly typed and turns strong after a step, so the step compiles again",
            "give it a dtype: `jnp.asarray(value, dtype=float)`",
            harm=(use, "it becomes training state here"),
            fix=partial(_calling.give_dtype, module, initial),
            cause=use,
        )
    for initial, field, start, update in _record_fields(module):
        trace = update.context.trace
        in_loop = trace is not None and any(loop.is_python and loop not in start.loops for loop in trace.call.loops)
        is_unseen = any(a.is_entry for a in update.stack()) and (trace is None or trace.call.synthetic)
        yield Finding(
            initial,
            f"`{field}` starts weakly typed and turns strong after a step, so the step compiles again",
            "give it a dtype: `jnp.asarray(value, dtype=float)`",
            because=[
                Premise("it starts outside the compiled step", trace is None or start.context.trace is not trace),
                Premise("a loop compiles the step", in_loop or (None if is_unseen else False), needs_caller=True),
            ],
            harm=(update, f"`{field}` turns strong here"),
            conditional=f"`{field}` starts weakly typed, so a compiled step that carries it compiles a second time",
            fix=partial(_calling.give_dtype, module, initial),
            cause=start,
        )


def _is_weak_array(value: Value) -> bool:
    return value.weak and value.dtype in ("float32", "float64")


def _is_weak(value: Value) -> bool:
    is_only_annotated = (
        value.op is Op.PARAMETER and type(value.default_constant) is not float
    )  # callers may pass an array
    return _is_weak_array(value) or (value.library == "python" and value.dtype == "float" and not is_only_annotated)


def parameters(module: Module) -> Iterator[tuple[Site, Site]]:
    """The weak initial values of trainable parameters, each with the call that makes it one."""
    for call in module.calls_with(Trait.TRAINABLE):
        initial = call.values[0] if call.values else None
        if initial is not None and (_is_weak(initial) if call.name.startswith("flax.") else _is_weak_array(initial)):
            if initial.activation is not call.activation and initial.is_array:  # a helper may only pass weakness on
                own = (part for part in flow.sources(initial) if part.activation is call.activation)
                initial = next(filter(_is_weak_array, own), initial)
            yield Place(call.node_of(initial) or call.node, call) if initial.library == "python" else initial, call
    if not any(built.transform.traces for built in module.record.builds):
        return
    states = [call for call in module.record.calls if call.name and call.result.role is Role.TRAIN_STATE]
    for call in module.method_calls("init") + states:
        is_optimizer = call.receiver is None or call.receiver.role is Role.GRADIENT_TRANSFORMATION
        if is_optimizer and (tree := call.argument(0, "params")) is not None:
            given, tree = tree, optimizers.unfiltered(tree)
            is_module = tree is not given or any(type(option) is Instance for option in tree.options)
            # Equinox leaves a Python float out of the parameters altogether.
            is_weak = _is_weak_array if is_module else _is_weak
            yield from ((leaf, call) for leaf in flow.members(tree) if is_weak(leaf))


def carries(module: Module) -> Iterator[tuple[Site, Site]]:
    """The weak initial values of what a loop passes through a compiled step and gets back strong."""
    for application in module.record.applications:
        transform, loops = application.transform, application.call.loops
        if not transform.traces or transform.control_flow or transform.library not in ("jax", "nnx") or not loops:
            continue
        if application.call.context.trace is not None or loops[-1] in application.transformed.context.loops:
            continue
        for write in flow.between(module.record.writes, application.end, loops[-1].end):
            if write.previous is None or not any(write.previous is value for value in application.tracked):
                continue
            for before, after in _paired(write.previous, write.value):
                initial = before
                while initial.op is Op.CARRIED:
                    initial = initial.inputs[0]
                if _is_weak(initial) and _turns_strong(before, after):
                    yield initial, application.call


def _record_fields(module: Module) -> Iterator[tuple[Value, str, Value, Value]]:
    """A field's weak initial value, its name, the record that starts with it, and one that makes it strong."""
    starts = []
    updates: dict[object, Value] = {}
    for call in module.record.calls if "jax" in module.libraries else ():
        record = call.result
        if type(record) is not Instance or record.call is not call or record.cls is None or not _is_pytree(record.cls):
            continue
        for field, value in (record.members or {}).items():
            if _is_weak(value) and value.activation is record.activation and value.op is not Op.PARAMETER:
                starts.append((value, field, record))
            elif value.op in _ARITHMETIC and any(_turns_strong(old, value) for old in _old_values(value, field)):
                updates.setdefault((record.cls, field), record)
    for value, field, start in starts:
        if (update := updates.get((start.cls, field))) is not None:
            yield value, field, start, update


def _is_pytree(cls: Class) -> bool:
    """A plain dataclass cannot pass through a compiled function."""
    is_plain = cls.decorators == ("dataclasses.dataclass",)
    return cls.has_fields and not is_plain and cls.instance_role is not Role.MODEL


def _old_values(value: Value, field: str) -> Iterator[Value]:
    """The reads of the same field that `value` is computed from."""
    for part in flow.sources(value, stop=lambda part: part.op not in _ARITHMETIC):
        name = part.node.value if type(part.node) is cst.Name and part.op is Op.PARAMETER else part.key
        if name == field:
            yield part.unwrapped


def _paired(before: Value, after: Value) -> Iterator[tuple[Value, Value]]:
    yield before, after
    for old, new in ((before.entries, after.entries), (before.members, after.members)):
        yield from ((value, new[key]) for key, value in (old or {}).items() if new and key in new)
    yield from zip(getattr(before, "items", None) or (), getattr(after, "items", None) or (), strict=False)


def _turns_strong(before: Value, after: Value) -> bool:
    """Whether the new value mixes in an array. Its own gradient is as weak as it is."""
    parts = flow.sources(after, stop=lambda value: value.op not in _ARITHMETIC)
    leaves = [part for part in parts if part.op not in _ARITHMETIC]
    if not any(leaf.unwrapped is before for leaf in leaves):
        return False
    others = (leaf for leaf in leaves if leaf.unwrapped is not before and leaf.holder.op is not Op.GRADIENT)
    strong = (leaf for leaf in others if not _is_weak(leaf.unwrapped) and not leaf.unwrapped.is_python_number)
    return any(leaf.is_array or leaf.op in (Op.LOSS, Op.MEAN, Op.SUM) for leaf in strong)
