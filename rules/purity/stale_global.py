from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import Finding, Module, Severity, codemods, rule
from mllint.queries import excuses

from . import _staleness


@rule("MLL501", "stale-global", Severity.ERROR, yields_to=("MLL505", "MLL103"), unless=(excuses.shown_on_purpose,))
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

    A later call must be able to run the old trace, and the trace must compute with the value. Only `--preview`
    reports a global whose one change is in a setter that nothing is seen to call.

    Not reported: `tf.Variable.assign`; rebinding to the same literal, or to an object that is built in the same way; a
    notebook that only shows the effect.

    Fix: unsafe; passes the variable as an argument, when no other file can call the function and all that it does with
    the value works on a traced one.
    """
    for stale in _staleness.stale_reads(module):
        if not stale.is_attribute:
            read, node = stale.read, stale.read.node
            yield stale.finding(
                module, partial(codemods.pass_as_argument, read.tree, node) if type(node) is cst.Name else None
            )
