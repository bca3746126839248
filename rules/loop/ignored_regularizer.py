from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, codemods, flow, rule
from mllint.queries import keras_loops


@rule("MLL608", "ignored-regularizer", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A custom Keras loop leaves the model's regularizers out of the loss.

    A regularizer only adds an entry to `model.losses`. `fit` adds those to the loss; a loop with a `GradientTape` must
    do so itself, or the regularizer has no effect.

    Bad:
    ```python
    import keras
    import tensorflow as tf

    NET = keras.Sequential([keras.layers.Dense(1, kernel_regularizer="l2")])

    def gradients(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((NET(x) - y) ** 2)
        return tape.gradient(loss, NET.trainable_variables)
    ```

    Good:
    ```python
    import keras
    import tensorflow as tf

    NET = keras.Sequential([keras.layers.Dense(1, kernel_regularizer="l2")])

    def gradients(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((NET(x) - y) ** 2) + sum(NET.losses)
        return tape.gradient(loss, NET.trainable_variables)
    ```

    Not reported: `fit` and `compute_loss`; loops that read `losses` or add their own penalty.

    Fix: unsafe; adds `sum(model.losses)` to the loss.
    """
    for call, loss, model, layer in keras_loops.unregularised(module):
        stores = [write for write in flow.stores(module, loss) if write.activation is call.activation]
        assigned = getattr(call.tree.statement(stores[-1].node), "value", None) if stores else None
        fix = None
        if assigned is not None and model is not None and stores[-1].context.tape is not None:
            template = "{0} + sum({model}.losses)"
            fix = codemods.rewrite(call.tree, assigned, template, title="Add the regularizers", model=model)
        yield Finding(
            call,
            "the loss leaves out the model's `losses`, so its regularizers have no effect",
            "add `sum(model.losses)` to the loss, inside the tape",
            related=[(layer, "this layer has a regularizer")],
            fix=fix,
            cause=layer,
        )
