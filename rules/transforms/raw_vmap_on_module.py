from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, rule
from mllint.domain.kinds import Role
from mllint.domain.values import Bound, Transformed


@rule("MLL206", "raw-vmap-on-module", Severity.NOTE)
def check(module: Module) -> Iterator[Finding]:
    """`jax.vmap` wraps an Objax module.

    This works while the module only reads its variables. Once it writes state, as batch norm does, a tracer leaks into
    that state; once it draws random numbers, every row gets the same ones.

    Bad:
    ```python
    import jax
    import objax

    net = objax.nn.Linear(3, 2)
    batched = jax.vmap(net)
    ```

    Good:
    ```python
    import objax

    net = objax.nn.Linear(3, 2)
    batched = objax.Vectorize(net)
    ```

    Not reported: pure functions; Equinox and linen modules.

    Fix: none.
    """
    for built in objax_modules_under_vmap(module):
        yield Finding(
            built,
            f"`{built.label}` hides an Objax module's state from the transform; it goes wrong once the module writes "
            "state or draws random numbers",
            "build `objax.Vectorize` once, in `__init__`",
        )


def objax_modules_under_vmap(module: Module) -> Iterator[Transformed]:
    for built in module.record.builds:
        target = built.function.receiver if type(built.function) is Bound else built.function
        if built.name == "jax.vmap" and target.role is Role.MODEL and target.library == "objax":
            yield built
