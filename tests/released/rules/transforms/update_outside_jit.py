from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, optimizers, rule


@rule("MLL207", "update-outside-jit", Severity.NOTE)
def check(module: Module) -> Iterator[Finding]:
    """The gradient step is compiled, but the optimizer's update is not.

    The update then runs operation by operation, for each parameter, on every step. The results are the same; on a small
    model the step is many times slower.

    Bad:
    ```python
    import jax
    import optax

    def train(loss, params, batches):
        tx = optax.adam(1e-3)
        state, slope = tx.init(params), jax.jit(jax.grad(loss))
        for batch in batches:
            updates, state = tx.update(slope(params, batch), state)
            params = optax.apply_updates(params, updates)
    ```

    Good:
    ```python
    import jax
    import optax

    def train(loss, params, batches):
        tx = optax.adam(1e-3)

        @jax.jit
        def step(params, state, batch):
            updates, state = tx.update(jax.grad(loss)(params, batch), state)
            return optax.apply_updates(params, updates), state

        state = tx.init(params)
        for batch in batches:
            params, state = step(params, state, batch)
    ```

    Not reported: gradients that are accumulated over several calls.

    Fix: none.
    """
    for update, step in optimizers.updates_outside_jit(module):
        yield Finding(
            update,
            f"`{update.title}` runs operation by operation, outside the compiled `{step.call.title}`",
            "move the update into the jitted step",
            related=[(step.call, "the compiled gradient step")],
        )
