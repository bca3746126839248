from collections.abc import Iterator

import libcst as cst

from mllint.api import Finding, Module, Severity, codemods, rule

from . import _staleness


@rule("MLL501", "stale-global", Severity.ERROR, yields_to=("MLL505", "MLL103"))
def check(module: Module) -> Iterator[Finding]:
    """Traced code reads a variable that changes after tracing.

    `jax.jit`, `tf.function` and their kin run the Python code once and keep the values it read. Rebinding or mutating a
    global or enclosing variable later has no effect, until a new input shape happens to trace it again.

    Bad:
    ```python
    import jax
    import jax.numpy as jnp

    rate = 0.1

    @jax.jit
    def descend(w):
        return w - rate * w

    w = jnp.ones(3)
    for _ in range(5):
        w = descend(w)
        rate *= 0.5
    ```

    Good:
    ```python
    import jax
    import jax.numpy as jnp

    rate = 0.1

    @jax.jit
    def descend(w, rate):
        return w - rate * w

    w = jnp.ones(3)
    for _ in range(5):
        w = descend(w, rate)
        rate *= 0.5
    ```

    Not reported: constants; writes that all come before the first call or after the last; a function that is defined
    anew after the write; `tf.Variable.assign`.

    Fix: unsafe; passes the variable as an argument, when all callers are in the file.
    """
    for stale in _staleness.stale_reads(module):
        if not stale.is_attribute:
            read, node = stale.read, stale.read.node
            yield Finding(
                read,
                f"`{read.label}` is frozen when `{stale.application.call.title}` is traced, so later changes are "
                "ignored",
                "pass it as an argument" + (", or keep it in a `tf.Variable`" if stale.library == "tf" else ""),
                related=[(stale.change, "it changes here"), (stale.application.transformed, "traced here")],
                fix=codemods.pass_as_argument(read.tree, node) if type(node) is cst.Name else None,
                cause=stale.change if module.owns(stale.change) else stale.application.transformed,
                subject=stale.subject,
            )
