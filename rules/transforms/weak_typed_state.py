from collections.abc import Iterator

import libcst as cst

from mllint.api import Finding, Module, Patch, Severity, Site, codemods, rule, syntax
from mllint.queries import weak_types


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
    for initial, use in (*weak_types.parameters(module), *weak_types.carries(module)):
        yield Finding(
            initial,
            f"`{initial.label}` starts weakly typed and turns strong after a step, so the step compiles again",
            "give it a dtype: `jnp.asarray(value, dtype=float)`",
            related=[(use, "it becomes training state here")],
            fix=_strengthen(initial),
            cause=use,
        )


def _strengthen(value: Site) -> Patch | None:
    node, title = value.node, "Give it a dtype"
    if type(node) is cst.Call and (syntax.dotted(node.func) or "").endswith(("array", "full")):
        return codemods.add_keyword(value.tree, node, "dtype", "float", title=title)
    return codemods.rewrite(value.tree, node, "<jax.numpy.asarray>({0}, dtype=float)", title=title)
