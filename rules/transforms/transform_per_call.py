from collections.abc import Iterator
from functools import partial

from mllint.api import Finding, Module, Severity, rule
from mllint.queries import purpose

from . import _caches, _hoisting, _rebuilding


@rule("MLL202", "transform-per-call", Severity.WARNING)
def check(module: Module) -> Iterator[Finding]:
    """A transform that compiles anew is built on every call.

    This is MLL201 with the loop in a caller or in the framework: the function builds the transform, uses it and drops
    it, so the next call compiles again. It is reported once for each call that a loop makes.

    When no caller is visible, a public function gets a note that states the condition: its user may call it once, or
    under `jit`.

    Bad:
    ```python
    import jax
    import jax.numpy as jnp

    def error(w, x):
        return jnp.sum((w - x) ** 2)

    def descend(w, x):
        return w - 0.1 * jax.jit(jax.grad(error))(w, x)

    w = jnp.zeros(3)
    for x in jnp.ones((100, 3)):
        w = descend(w, x)
    ```

    Good:
    ```python
    import jax
    import jax.numpy as jnp

    def error(w, x):
        return jnp.sum((w - x) ** 2)

    slope = jax.jit(jax.grad(error))

    def descend(w, x):
        return w - 0.1 * slope(w, x)

    w = jnp.zeros(3)
    for x in jnp.ones((100, 3)):
        w = descend(w, x)
    ```

    Not reported: factories that return or store the transform; a function that compiles the step of its own long loop;
    all that MLL201 leaves alone. What MLL201 leaves to `--preview` needs it here too.

    Fix: hoists the transform to the module, under a private name. That is safe as for MLL201, if no other file can set
    a global that it reads. Or else, unsafe, to `__init__`, unless the object is pickled or copied.
    """
    for rebuilt in _rebuilding.candidates(module):
        built, function = rebuilt.built, rebuilt.site.activation
        if rebuilt.recompiles and not rebuilt.is_in_loop and function is not None:
            reason, caller = _caches.reason(built), rebuilt.caller or function
            is_own_fault = purpose.per_batch_caller(built) and not built.transform.control_flow
            yield Finding(
                rebuilt.site,
                f"`{rebuilt.title}` compiles again on every call of `{function.name}`: {reason}",
                "put `jax.jit` around the step that calls this, and build that once"
                if built.transform.control_flow
                else "build it once, at module level or in `__init__`, and pass what changes as arguments",
                because=rebuilt.because,
                related=_rebuilding.steps(module, rebuilt),
                harm=_caches.first_use(built, "this call compiles"),
                conditional=f"each eager call of `{caller.name}` compiles `{rebuilt.title}` again: {reason}",
                fix=partial(_hoisting.hoist, module, rebuilt),
                cause=None if is_own_fault else rebuilt.loop,
                subject=rebuilt.hot_call,
                preview=_rebuilding.may_not_matter(module, rebuilt),
            )
