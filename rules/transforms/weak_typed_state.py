from collections.abc import Iterator

import libcst as cst

from mllint.api import Finding, Module, Patch, Severity, Site, codemods, rule, syntax
from mllint.domain.context import Place
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Instance, Value
from mllint.frameworks import jax
from mllint.queries import flow, optimizers

_ARITHMETIC = frozenset({Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.DIVIDE, Op.NEGATIVE, Op.POWER, Op.MAXIMUM, Op.MINIMUM})


@rule("MLL205", "weak-typed-state", Severity.WARNING)
def check(module: Module) -> Iterator[Finding]:
    """A parameter or carried state starts weakly typed.

    A Python scalar, and `jnp.array(1.0)`, have a weak dtype. The first update makes it strong, so the jitted step
    compiles a second time, and a third when the optimizer's moments follow. The cost is bounded: one or two extra
    compiles.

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
            related=[(use, "it becomes training state here")],
            fix=_strengthen(initial),
            cause=use,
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
    for call in module.calls_to(*jax.TRAINABLE_VARIABLES):
        initial = call.values[0] if call.values else None
        if initial is not None and (_is_weak(initial) if call.name.startswith("flax.") else _is_weak_array(initial)):
            yield Place(call.node_of(initial) or call.node, call) if initial.library == "python" else initial, call
    if not any(built.transform.traces for built in module.record.builds):
        return
    for call in module.method_calls("init") + module.calls_to(f"{jax.TRAIN_STATE}.create"):
        is_optimizer = call.receiver is None or call.receiver.role is Role.GRADIENT_TRANSFORMATION
        if is_optimizer and (tree := call.argument(0, "params")) is not None:
            tree = optimizers.unfiltered(tree)
            # Equinox leaves a Python float out of the parameters altogether.
            is_weak = _is_weak_array if type(tree) is Instance else _is_weak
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


def _strengthen(value: Site) -> Patch | None:
    node, title = value.node, "Give it a dtype"
    if type(node) is cst.Call and (syntax.dotted(node.func) or "").endswith(("array", "full")):
        return codemods.add_keyword(value.tree, node, "dtype", "float", title=title)
    return codemods.rewrite(value.tree, node, "<jax.numpy.asarray>({0}, dtype=float)", title=title)
