from collections.abc import Iterator

from mllint.api import Finding, Module, Premise, Severity, rule
from mllint.domain.context import Application
from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Value
from mllint.queries import flow, repetition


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
    for update, step in updates_outside_jit(module):
        loop = repetition.hot_loop(module, update)
        yield Finding(
            update,
            f"`{update.title}` runs operation by operation, outside the compiled `{step.call.title}`",
            "move the update into the jitted step",
            because=[
                Premise("this loop repeats it", loop is not None, at=loop),
                Premise("the loop runs in Python", loop is not None and not repetition.may_be_traced(module, loop)),
                Premise("each update follows this compiled gradient step", update.accompanies(step.call), at=step.call),
            ],
        )


def updates_outside_jit(module: Module) -> Iterator[tuple[Call, Application]]:
    """JAX optimizer updates that run operation by operation after a compiled gradient step."""
    for update in module.method_calls("update", "__call__", "apply_gradients") if module.record.applications else ():
        if update.context.trace is not None or not update.loops or not _is_jax_optimizer(update.receiver):
            continue
        for given in (item.holder for value in update.values for item in flow.held(value)):
            step = given.context.trace
            if given.op is not Op.GRADIENT or step is None or step.transform.control_flow:
                continue
            if step.call.loops == update.loops:
                yield update, step


def _is_jax_optimizer(value: Value | None) -> bool:
    if value is not None and value.role is Role.OPTIMIZER:
        return value.library in ("nnx", "objax")
    return value is not None and value.role in (Role.GRADIENT_TRANSFORMATION, Role.TRAIN_STATE)
