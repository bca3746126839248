from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import Finding, Module, Premise, Severity, rule, syntax
from mllint.domain import operations
from mllint.domain.context import Loop
from mllint.domain.events import Call
from mllint.domain.ops import Op
from mllint.domain.values import Container, Value
from mllint.libraries.keras import versions
from mllint.queries import flow, repetition

from . import _calling

_ELEMENTWISE = frozenset(
    {Op.DIVIDE, Op.SUBTRACT, Op.MULTIPLY, Op.ASTYPE, Op.ARRAY, Op.ASARRAY, Op.CONVERT_TO_TENSOR, Op.FLOAT32, Op.CAST}
)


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

    Not reported: calls that are not made at the pace of the steps, as once per epoch or per ensemble member; batches of
    unknown size; graph mode (TensorFlow 1, multi-backend Keras 2, `disable_eager_execution`), which builds no pipeline.

    Only `--preview` reports code in the old style, `from keras.models import ...`, unless it is shown to use Keras 3 or
    passes `verbose`, which the old `predict` had no need of.

    Fix: unsafe; calls the model and converts its result to NumPy, or `predict_on_batch` where the model may have
    several outputs.
    """
    for call, loop in single_predictions(module):
        yield Finding(
            call,
            f"`{call.title}` sets up a whole data pipeline for each single sample",
            "call the model itself, `model(x, training=False)`, or predict all samples at once",
            because=[
                Premise("this loop repeats it", not _is_per_epoch(module, call, loop), at=loop),
                Premise(
                    "it is the same model each time", call.receiver is not None and not call.receiver.made_in(loop)
                ),
            ],
            fix=partial(_calling.call_the_model, call),
            cause=loop,
            preview=_may_be_old_keras(module, call),
        )


def _may_be_old_keras(module: Module, call: Call) -> bool:
    if "verbose" in call.kwargs or versions.is_shown_to_be_3(module.tree.path, module.spellings, module.imports):
        return False
    nodes = syntax.walk((call.receiver or call).tree.module)
    sources = (syntax.dotted(node.module) for node in nodes if type(node) is cst.ImportFrom and node.module)
    return "tensorflow.keras" not in module.spellings and any(name and name.startswith("keras.") for name in sources)


def _runs_graphs(module: Module) -> bool:
    """Only multi-backend Keras takes `Model(input=...)`."""
    has_old_keywords = any("input" in call.kwargs for call in module.calls_to("keras.Model"))
    return has_old_keywords or versions.runs_graphs(module.tree.path, module.spellings, module.imports)


def _is_one_sample(value: Value) -> bool:
    if value.op is Op.JOIN:
        return all(map(_is_one_sample, value.inputs))
    if value.shape and value.shape[0] == 1:
        return True
    if value.op is Op.UNSQUEEZE:
        return any(part.constant == 0 for part in value.inputs[1:])
    if value.op is Op.ITEM:
        return _picks_one_row(value.inputs[1])
    source = value.inputs[0] if value.inputs else value
    if operations.EFFECTS.get(value.op) is operations.Effect.CONVERT and type(source) is Container:
        return len(source.items or ()) == 1
    return value.op in _ELEMENTWISE and source is not value and _is_one_sample(source)


def _picks_one_row(index: Value) -> bool:
    """`[None]` or `[i : i + 1]`."""
    first = index.items[0] if type(index) is Container and index.items else index
    if first.op is Op.SLICE:
        lower, upper = first.inputs[:2]
        return upper.op is Op.ADD and upper.inputs[0] is lower and upper.inputs[-1].constant == 1
    return first.constant is None or first.name == "numpy.newaxis"


def single_predictions(module: Module) -> Iterator[tuple[Call, Loop]]:
    """`predict` calls that a loop makes on one sample at a time."""
    for call in module.method_calls("predict"):
        model = call.receiver
        if model is None or call.followed or not call.args or not _is_one_sample(call.args[0]):
            continue
        takes_keras_options = "verbose" in call.kwargs and not module.libraries.isdisjoint(("keras", "tensorflow"))
        is_keras = model.library == "keras" or (model.role is None and takes_keras_options)
        if is_keras and (loop := repetition.hot_loop(module, call)) is not None and not _runs_graphs(module):
            yield call, loop


def _is_per_epoch(module: Module, prediction: Call, loop: Loop) -> bool:
    """A fixed sample, looked at after each `fit` on a whole data set."""
    sample = prediction.args[0]
    if sample.made_in(loop) or any(write.previous is sample for write in flow.during(module.record.writes, loop)):
        return False
    return any(
        fit.loops[-1:] == [loop] and not any(map(_is_one_sample, fit.args)) for fit in module.method_calls("fit")
    )
