from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, rule

from . import _staleness


@rule("MLL502", "stale-attribute", Severity.ERROR, yields_to=("MLL505", "MLL103"))
def check(module: Module) -> Iterator[Finding]:
    """Traced code reads an attribute that changes after tracing.

    The transform keeps the value that `self.x`, or a closed-over object's attribute, had when it was traced. A schedule
    or switch that sets the attribute later has no effect. A public method is taken to be called more than once.

    Bad:
    ```python
    import tensorflow as tf

    class Trainer:
        def __init__(self):
            self.weight = 1.0

        @tf.function
        def loss(self, x):
            return self.weight * tf.reduce_sum(x)

        def train(self, batches):
            for x in batches:
                self.loss(x)
                self.weight *= 0.9
    ```

    Good:
    ```python
    import tensorflow as tf

    class Trainer:
        def __init__(self):
            self.weight = tf.Variable(1.0)

        @tf.function
        def loss(self, x):
            return self.weight * tf.reduce_sum(x)

        def train(self, batches):
            for x in batches:
                self.loss(x)
                self.weight.assign(self.weight * 0.9)
    ```

    Not reported: attributes set only during construction, or once behind a guard; pytree arguments and module state
    that the transform tracks; a train state's `apply_fn` and `tx`. An attribute of a module-level object is MLL501.

    Fix: none.
    """
    for stale in _staleness.stale_reads(module):
        if stale.is_attribute:
            yield stale.finding(module)
