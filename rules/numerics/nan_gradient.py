from collections.abc import Iterator

import libcst as cst

from mllint.api import Finding, Module, Patch, Safety, Severity, Value, codemods, rule
from mllint.queries import purpose, tracers


@rule("MLL704", "nan-gradient", Severity.WARNING)
def check(module: Module) -> Iterator[Finding]:
    """A JAX norm is squared again in differentiated code.

    The norm's square root has no gradient at zero, and JAX gives NaN there even though the square is smooth. Biases
    usually start at exactly zero.

    Bad:
    ```python
    import jax
    import jax.numpy as jnp

    def penalty(w):
        return jnp.linalg.norm(w) ** 2

    print(jax.grad(penalty)(jnp.zeros(3)))
    ```

    Good:
    ```python
    import jax
    import jax.numpy as jnp

    def penalty(w):
        return jnp.sum(w**2)

    print(jax.grad(penalty)(jnp.zeros(3)))
    ```

    Not reported: code that is not differentiated; norms of data; other orders of norm.

    Fix: unsafe; uses the sum of squares.
    """
    for square, norm in tracers.squared_norms(module):
        gradient = [a.transformed for a in square.context.transforms if a.transform.differentiates]
        yield Finding(
            square,
            f"`{square.label}` has a NaN gradient where the norm is zero",
            "use the sum of squares: `jnp.sum(x**2)`",
            fix=_sum_of_squares(square, norm),
            cause=None if purpose.is_in_plain_loss(square) else next(iter(gradient), None),
        )


def _sum_of_squares(square: Value, norm: Value) -> Patch | None:
    call = norm.node
    if type(call) is not cst.Call or not square.tree.contains(square.node, call) or not call.args:
        return None
    vector, *options = call.args
    if vector.keyword or any(option.keyword is None for option in options):
        return None
    kept = {o.keyword.value: o.value for o in options if o.keyword and o.keyword.value in ("axis", "keepdims")}
    template = "<jax.numpy.sum>({x} ** 2" + "".join(f", {name}={{{name}}}" for name in kept) + ")"
    return codemods.rewrite(
        square.tree, square.node, template, title="Sum the squares", safety=Safety.UNSAFE, x=vector.value, **kept
    )
