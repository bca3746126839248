from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, closures, codemods, rule


@rule("MLL103", "closed-over-params", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A differentiated function reads the outer parameters instead of its argument.

    `grad` follows only the function's argument. The same parameters read from the enclosing scope are constants to it,
    so whatever is computed from them has a zero gradient, with no error.

    Bad:
    ```python
    import jax
    import jax.numpy as jnp

    def step(params, x):
        def loss(p):
            return jnp.mean((x @ p) ** 2) + jnp.sum(params**2)

        return params - 0.1 * jax.grad(loss)(params)
    ```

    Good:
    ```python
    import jax
    import jax.numpy as jnp

    def step(params, x):
        def loss(p):
            return jnp.mean((x @ p) ** 2) + jnp.sum(p**2)

        return params - 0.1 * jax.grad(loss)(params)
    ```

    Not reported: target networks, anchors and other models; values under `stop_gradient`; `state.apply_fn`,
    `net.apply(p)` and `functional_call(net, p)`; Objax and `GradientTape`, which work by closure.

    Fix: unsafe; reads the argument instead, where it is in scope.
    """
    for read, application, parameter in closures.outer_reads(module):
        title = f"Use `{parameter}`"
        yield Finding(
            read,
            f"`{read.label}` is read from outside the differentiated function, so its gradient here is zero",
            f"use the argument `{parameter}` instead" if parameter else "pass the differentiated argument down to here",
            related=[(application.call, "differentiated here, with respect to the same value")],
            fix=codemods.rewrite(read.tree, read.node, "{name}", title=title, name=parameter) if parameter else None,
            cause=application.call,
        )
