from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, rule
from mllint.queries import purpose

from . import _caches, _hoisting, _rebuilding


@rule("MLL202", "transform-per-call", Severity.WARNING)
def check(module: Module) -> Iterator[Finding]:
    """A transform that compiles anew is built on every call.

    This is MLL201 with the loop in a caller or in the framework: the function builds the transform, uses it and drops
    it, so the next call compiles again.

    Bad:
    ```python
    import jax
    import jax.numpy as jnp

    def error(w, x):
        return jnp.sum((w - x) ** 2)

    def train_step(w, x):
        return w - 0.1 * jax.jit(jax.grad(error))(w, x)
    ```

    Good:
    ```python
    import jax
    import jax.numpy as jnp

    def error(w, x):
        return jnp.sum((w - x) ** 2)

    slope = jax.jit(jax.grad(error))

    def train_step(w, x):
        return w - 0.1 * slope(w, x)
    ```

    Not reported: factories that return or store the transform; `__init__` and `setup`; all that MLL201 leaves alone;
    `lax` control flow and the methods of JAX modules, unless an untraced loop visibly calls them.

    Fix: hoists the transform to the module, which is safe as for MLL201; or else, unsafe, to `__init__`.
    """
    for rebuilt in _rebuilding.rebuilt(module):
        built, loop = rebuilt.built, rebuilt.loop
        if rebuilt.recompiles and not rebuilt.is_in_loop and built.activation is not None:
            yield Finding(
                built,
                f"`{built.call.title}` compiles again on every call of `{built.activation.name}`: "
                f"{_caches.reason(built)}",
                "put `jax.jit` around the step that calls this, and build that once"
                if built.transform.control_flow
                else "build it once, at module level or in `__init__`, and pass what changes as arguments",
                related=[(loop, "this loop calls it")] if loop else [],
                fix=_hoisting.hoist(module, rebuilt),
                cause=None if purpose.per_batch_caller(built) and not built.transform.control_flow else loop,
            )
