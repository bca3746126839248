from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, codemods, keras_loops, rule


@rule("MLL208", "predict-in-loop", Severity.WARNING)
def check(module: Module) -> Iterator[Finding]:
    """Keras `predict` is called on one sample per iteration.

    `predict` sets up a data pipeline and callbacks on each call, which takes far longer than a small model does. It is
    meant for whole data sets.

    Bad:
    ```python
    import keras
    import numpy as np

    net = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    for row in np.ones((100, 4)):
        print(net.predict(row[None], verbose=0))
    ```

    Good:
    ```python
    import keras
    import numpy as np

    net = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    for row in np.ones((100, 4)):
        print(net(row[None], training=False))
    ```

    Not reported: calls once per epoch or per data set; batches of unknown size.

    Fix: unsafe; calls the model and converts its result to NumPy.
    """
    for call, loop in keras_loops.single_predictions(module):
        sample, fix = call.node_of(call.args[0]), None
        if sample is not None and call.receiver_node is not None:
            template = "<numpy.asarray>({model}({sample}, training=False))"
            fix = codemods.rewrite(
                call.tree, call.node, template, title="Call the model", model=call.receiver_node, sample=sample
            )
        yield Finding(
            call,
            f"`{call.title}` sets up a whole data pipeline for each single sample",
            "call the model itself, `model(x, training=False)`, or predict all samples at once",
            related=[(loop, "the loop")],
            fix=fix,
            cause=loop,
        )
