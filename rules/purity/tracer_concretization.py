from collections.abc import Iterator

import libcst as cst

from mllint.api import Finding, Module, Severity, codemods, rule
from mllint.queries import tracers


@rule("MLL506", "tracer-concretization", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A traced JAX value is used where Python or NumPy needs a concrete one.

    Under `jit` and `vmap`, `if`, `not`, `and`, `.item()` and boolean masks raise on a tracer. `float()` and most NumPy
    functions raise under `grad` too. The error comes only when that branch is first traced, which may be late in a run.

    Bad:
    ```python
    import jax
    import numpy as np

    @jax.jit
    def wave(x):
        return np.sin(x)
    ```

    Good:
    ```python
    import jax
    import jax.numpy as jnp

    @jax.jit
    def wave(x):
        return jnp.sin(x)
    ```

    Not reported: static arguments, shapes and `is None`; the NumPy functions that defer to the array, such as `np.sum`;
    code behind `isinstance` or `try`.

    Fix: unsafe; uses the `jax.numpy` function of the same name. Branches get no fix.
    """
    for use, application in tracers.concretised(module):
        yield Finding(
            use,
            f"`{use.label}` needs a concrete value, but under `{application.transformed.call.title}` it is traced",
            "use `jnp.where` or `lax.cond`, or mark the argument static",
            related=[(application.transformed, "traced here")],
            cause=application.transformed,
        )
    for call, application in tracers.numpy_calls(module):
        twin = "jax.numpy." + call.name.partition(".")[2]
        has_twin = type(call.node) is cst.Call and not call.name.startswith("numpy.random.")
        yield Finding(
            call,
            f"`{call.title}` cannot convert a value that `{application.transformed.call.title}` traces",
            "use `jax.numpy` here",
            related=[(application.transformed, "traced here")],
            fix=codemods.replace_call(call.tree, call.node, f"<{twin}>")
            if type(call.node) is cst.Call and has_twin
            else None,
            cause=application.transformed,
        )
