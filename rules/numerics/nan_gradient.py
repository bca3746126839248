from collections.abc import Iterator

import libcst as cst

from mllint.api import Finding, Module, Patch, Premise, Safety, Severity, Value, codemods, rule
from mllint.domain.ops import Op
from mllint.queries import flow, gradients, purpose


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
    for square, norm in squared_norms(module):
        gradient = [a.transformed for a in square.context.transforms if a.transform.differentiates]
        yield Finding(
            square,
            f"`{square.label}` has a NaN gradient where the norm is zero",
            "use the sum of squares: `jnp.sum(x**2)`",
            because=[
                Premise("it is differentiated here", _is_differentiated(module, square), at=next(iter(gradient), None))
            ],
            fix=_sum_of_squares(square, norm),
            cause=None if purpose.is_in_plain_loss(square) else next(iter(gradient), None),
        )


def squared_norms(module: Module) -> Iterator[tuple[Value, Value]]:
    """Squares of a JAX Euclidean norm of something that is differentiated, with the norm."""
    for square in module.operations(Op.POWER, Op.SQUARE, Op.MULTIPLY):
        norm, other = (*square.inputs, square, square)[:2]
        if square.op is norm.op is Op.MULTIPLY and other in norm.inputs:  # `weight * norm * norm`
            norm = other
        if norm.op is not Op.NORM or norm.library != "jax" or norm.call is None:
            continue
        is_squared = {"square": True, "power": other.constant == 2, "multiply": other is norm}[square.op]
        if is_squared and norm.call.constant(1, "ord", None) in (None, 2, "fro"):
            yield square, norm


def _is_differentiated(module: Module, value: Value) -> bool:
    applications = [application for application in value.context.transforms if application.transform.differentiates]
    if not applications:
        return any(value in gradients.ingredients(module, o.value) for o in gradients.named_objectives(module))
    given = {
        part
        for application in applications
        for position in application.differentiated
        for argument in application.call.args[position : position + 1]
        for part in flow.members(argument)
    }
    parts = flow.sources(value, stop=lambda part: part.op is Op.STOP_GRADIENT)
    is_live = any(part.tracer in applications or part in given or part.role is not None for part in parts)
    is_entry = any(application.call.synthetic for application in applications)
    return (is_live or is_entry) and gradients.reaches_loss(module, value)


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
