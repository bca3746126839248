from collections.abc import Iterator
from functools import partial

from mllint.api import Finding, Module, Severity, rule

from . import _hoisting, _rebuilding


@rule("MLL203", "rebuilt-wrapper", Severity.NOTE, yields_to=("MLL201", "MLL202", "MLL206"))
def check(module: Module) -> Iterator[Finding]:
    """A transform that stays cached is rebuilt on every step.

    `vmap`, `grad`, `jax.jit` of the same function, `torch.vmap` and `torch.compile` do not compile again when they are
    rebuilt. Only the wrapping is repeated, which costs little. A bare JAX `vmap` or `grad` also runs its Python on
    every call, and there `jax.jit` around it is the real gain: about 300 times on a small function.

    Bad:
    ```python
    import jax
    import jax.numpy as jnp

    def score(row):
        return jnp.tanh(row).sum()

    for rows in jnp.ones((100, 8, 4)):
        print(jax.vmap(score)(rows))
    ```

    Good:
    ```python
    import jax
    import jax.numpy as jnp

    def score(row):
        return jnp.tanh(row).sum()

    scores = jax.jit(jax.vmap(score))
    for rows in jnp.ones((100, 8, 4)):
        print(scores(rows))
    ```

    It needs a loop that runs at the pace of the steps, as MLL201 does, and is reported once for each call in that loop.

    Not reported: traced code, and library loops that their caller may trace; `jax.vmap(self.layer)(x)` in a module's
    `__call__`; loops over axes.

    Fix: hoists the transform when its arguments do not change. It is safe as for MLL201.
    """
    for rebuilt in _rebuilding.candidates(module):
        built = rebuilt.built
        if not rebuilt.recompiles:
            is_bare = built.transform.library != "torch" and not built.transform.traces
            yield Finding(
                built,
                f"`{rebuilt.title}` is rebuilt on every step; it does not compile again, so the cost is small",
                "build it once; the real gain is `jit` around it, as its Python runs again on each call"
                if is_bare
                else "build it once, outside the step",
                because=rebuilt.because,
                related=_rebuilding.steps(module, rebuilt),
                subject=rebuilt.hot_call,
                fix=partial(_hoisting.hoist, module, rebuilt),
            )
