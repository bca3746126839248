from collections.abc import Iterator
from functools import partial

from mllint.api import Finding, Module, Severity, rule

from . import _caches, _hoisting, _rebuilding


@rule("MLL201", "transform-in-loop", Severity.WARNING)
def check(module: Module) -> Iterator[Finding]:
    """A transform that compiles anew is built in a loop.

    `jax.jit` keys its cache on the function object, so a lambda, nested def, partial, bound method or `grad(f)` made in
    the loop compiles on every iteration: over a thousand times slower on a small function. `nnx.jit`, `objax.Jit`,
    `tf.function` and `torch.jit.trace` start afresh even for the same function, and `lax.scan` and its kin do for a new
    closure.

    Bad:
    ```python
    import jax
    import jax.numpy as jnp

    def error(w, x):
        return jnp.sum((w - x) ** 2)

    def train(w, x):
        for _ in range(100):
            slope = jax.jit(jax.grad(error))
            w = w - 0.1 * slope(w, x)
        return w
    ```

    Good:
    ```python
    import jax
    import jax.numpy as jnp

    def error(w, x):
        return jnp.sum((w - x) ** 2)

    def train(w, x):
        slope = jax.jit(jax.grad(error))
        for _ in range(100):
            w = w - 0.1 * slope(w, x)
        return w
    ```

    The loop must run at the pace of the steps. That leaves out loops over layers, seeds, settings and new models,
    periodic logging, and one compile beside a long inner loop. Only `--preview` reports it in a loop that also
    plots or runs a sampler's loop, and for control flow in a function that a decorator may compile.

    Not reported: traced code; builds that are kept for next time; forms that stay cached (see MLL203).

    Fix: hoists the transform, unless something that it captures is seen to change in the loop. It is safe when nothing
    can change that, all that the function calls is known and pure, and building it cannot fail; otherwise unsafe, as
    for `objax.Jit` and `torch.jit.trace`.
    """
    for rebuilt in _rebuilding.candidates(module):
        if rebuilt.recompiles and rebuilt.is_in_loop:
            built = rebuilt.built
            yield Finding(
                rebuilt.site,
                f"`{rebuilt.title}` compiles again each time the loop comes here: {_caches.reason(built)}",
                "put `jax.jit` around the code that runs it, outside the loop"
                if built.transform.control_flow
                else "build it once before the loop, and pass what changes as arguments",
                because=rebuilt.because,
                related=[(built, "it is built here")],
                harm=_caches.first_use(built, "this call compiles"),
                fix=partial(_hoisting.hoist, module, rebuilt),
                preview=_rebuilding.may_not_matter(module, rebuilt),
            )
