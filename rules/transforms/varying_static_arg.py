from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, codemods, rule, syntax
from mllint.queries import statics


@rule("MLL204", "varying-static-arg", Severity.WARNING)
def check(module: Module) -> Iterator[Finding]:
    """A compiled function gets a Python value that changes on every step.

    A static argument of `jax.jit`, and any Python value given to `tf.function` or `eqx.filter_jit`, is part of the
    cache key. A loop counter, a decaying rate, a fresh lambda or a fresh Optax transformation therefore compiles the
    function again each time.

    Bad:
    ```python
    import tensorflow as tf

    @tf.function
    def scaled(x, step):
        return x * 0.99**step

    for step in range(100):
        scaled(tf.ones(3), float(step))
    ```

    Good:
    ```python
    import tensorflow as tf

    @tf.function
    def scaled(x, step):
        return x * 0.99**step

    for step in range(100):
        scaled(tf.ones(3), tf.constant(float(step)))
    ```

    Not reported: bools and small fixed sets of values; functions with an `input_signature`; ordinary arguments of
    `jax.jit`.

    Fix: unsafe; passes a number as a tensor or array, for `tf.function` and `filter_jit`. A static argument must be
    hashable, so it gets no fix: stop marking it static.
    """
    for application, argument, culprit, loop in statics.varying_arguments(module):
        call = application.call
        node, wrapper = call.node_of(argument), _WRAPPERS.get(application.transform.library)
        name = syntax.label(node) if node else "an argument"
        advice, fix = "make it once, outside the loop", None
        if culprit.is_python_number:
            advice = "pass it as a tensor or array" if wrapper else "pass it as an ordinary argument, not a static one"
            if wrapper and node and culprit is argument:
                fix = codemods.rewrite(call.tree, node, wrapper, title="Pass it as an array")
        what = f"`{name}`" if culprit is argument else f"`{culprit.label}` in `{name}`"
        yield Finding(
            call,
            f"{what} is a new static value each time, so `{call.title}` compiles again",
            advice,
            related=[(application.transformed, "compiled here"), (loop, "it changes in this loop")],
            fix=fix,
            cause=loop,
        )


_WRAPPERS = {"tf": "<tensorflow.constant>({0})", "equinox": "<jax.numpy.asarray>({0})"}
