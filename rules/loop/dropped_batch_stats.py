from collections.abc import Iterator

from mllint.api import Call, Container, Finding, Module, Op, Premise, Severity, Value, flow, rule
from mllint.domain.context import Application
from mllint.queries import excuses

_CARRYING = (Op.ITEM, Op.ATTRIBUTE, Op.ELEMENT, Op.JOIN, Op.ARGUMENT, Op.IDENTITY)


@rule("MLL614", "dropped-batch-stats", Severity.ERROR, needs={"jax", "flax"}, unless=(excuses.in_test,))
def check(module: Module) -> Iterator[Finding]:
    """A Flax training step drops the new batch statistics.

    `apply(..., mutable=["batch_stats"])` changes nothing in place: it returns the new running averages. When they are
    dropped, the training loss falls as usual, but evaluation normalises with the initial mean and variance.

    Bad:
    ```python
    import jax

    def train_step(model, params, stats, x):
        def loss(params):
            y, _ = model.apply({"params": params, "batch_stats": stats}, x, mutable=["batch_stats"])
            return y.mean()

        return jax.grad(loss)(params)
    ```

    Good:
    ```python
    import jax

    def train_step(model, params, stats, x):
        def loss(params):
            y, new = model.apply({"params": params, "batch_stats": stats}, x, mutable=["batch_stats"])
            return y.mean(), new["batch_stats"]

        return jax.grad(loss, has_aux=True)(params)
    ```

    Not reported: statistics that are returned, stored or handed on; evaluation; target networks, and other models whose
    parameters the step does not differentiate; a further pass in a step that keeps the statistics of another;
    tests.

    Fix: none.
    """
    passes: dict[Application, list[Call]] = {}
    for call in module.method_calls("apply", "apply_fn"):
        gradient = next((a for a in call.context.transforms if a.transform.differentiates), None)
        if gradient is not None and call.args and _updates_statistics(call):
            passes.setdefault(gradient, []).append(call)
    for gradient, calls in passes.items():
        kept = {call.callee.identity for call in calls if _is_kept(module, call, gradient)}
        for call in calls:
            is_trained = any(part.tracer is gradient for part in flow.sources(call.args[0]))
            yield Finding(
                call,
                f"the new `batch_stats` from `{call.title}` are dropped, so evaluation uses the initial ones",
                "return them from the loss with `has_aux=True`, and store them for the next step",
                because=[
                    Premise("this step trains the model", is_trained, at=gradient.call),
                    Premise("the step keeps no statistics of this model", call.callee.identity not in kept),
                ],
                harm=(call, "the running averages end here"),
            )


def _updates_statistics(call: Call) -> bool:
    mutable = call.kwargs.get("mutable")
    return mutable is not None and any(item.constant == "batch_stats" for item in flow.held(mutable))


def _is_kept(module: Module, call: Call, gradient: Application) -> bool:
    pair = call.result
    statistics = pair.items[-1] if type(pair) is Container and pair.items else None
    statistics = statistics or (pair.entries or {}).get(1) or (pair.entries or {}).get(-1)
    if type(pair) is not Container and (not pair.entries or _leaves(module, pair, gradient)):
        return True
    carriers = flow.derived(module, statistics, lambda value: value.op in _CARRYING) if statistics else ()
    return any(_leaves(module, carrier, gradient) for carrier in carriers)


def _leaves(module: Module, value: Value, gradient: Application) -> bool:
    """Whether `value` is handed on, stored, or returned from the step."""
    takers = (call for call in flow.passed_to(module, value) if not excuses.displays(call))
    if (
        any(takers)
        or flow.is_kept(module, value)
        or any(key in (value.members or ()) for key in ("get", "pop", "items"))
    ):
        return True
    if any(
        write.previous is not None and write.time > gradient.end
        for write in flow.stores(module, value)
        if write.key != "_"
    ):
        return True  # a loop's own variable takes it round
    steps = [*gradient.call.stack()][:1]
    if gradient.call.synthetic or type(gradient.call.result) is not Container:
        return gradient.result is not None and flow.holds(gradient.result, value)
    return any(flow.is_returned(value, step) for step in steps)
