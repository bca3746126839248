from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, Site, Transformed, purity, rule


@rule("MLL505", "impure-trace", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """Traced code has a side effect that happens only once.

    The Python code runs while it is traced, and never again. A NumPy or `random` draw or a clock reading becomes a
    constant. A write to outer state happens once and leaves a tracer there. Under plain `jax.jit`, an update to an nnx
    module changes a copy and is lost.

    Bad:
    ```python
    import jax
    import numpy as np

    @jax.jit
    def noisy(x):
        return x + np.random.normal(size=3)
    ```

    Good:
    ```python
    import jax

    @jax.jit
    def noisy(x, key):
        return x + jax.random.normal(key, (3,))
    ```

    Not reported: state that the transform tracks (`Variable.assign`, `nnx.jit`); state made once behind a guard;
    deliberate work at trace time, such as counters, shape logging and seeded constant tables; host callbacks; an
    attribute that only hands a value from one method to another within the trace.

    Fix: none.
    """
    for call, trace in purity.host_draws(module):
        advice = "use the framework's own random functions, with a key or seed passed in"
        yield _finding(
            call, trace.transformed, f"`{call.title}` runs only while tracing, so every call gets the same draw", advice
        )
    for call, trace in purity.clock_reads(module):
        advice = "read the clock outside, and pass the time in"
        yield _finding(
            call, trace.transformed, f"`{call.title}` runs only while tracing, so its time is a constant", advice
        )
    for write, trace in purity.outer_writes(module):
        advice = "return the new value and store it outside the traced function"
        yield _finding(
            write, trace.transformed, f"`{write.label}` is written only while tracing, and with a tracer", advice
        )
    for call, trace in purity.lost_updates(module):
        advice = "use `nnx.jit`, which carries updates out of the function"
        yield _finding(
            call,
            trace.transformed,
            f"`{call.title}` updates a copy under `{trace.transformed.name}`, so nothing is learned",
            advice,
        )


def _finding(effect: Site, traced: Transformed, message: str, advice: str) -> Finding:
    return Finding(effect, message, advice, related=[(traced, "traced here")], cause=traced)
