"""TensorFlow's tapes and `tf.data`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Value
from mllint.interpreter import containers, dispatch, items
from mllint.libraries.hooks import (
    handles,
    handles_methods_of,
)
from mllint.libraries.shared import (
    data,
    shapes,
    transforms,
)

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_DATASET = "tensorflow.data.Dataset"
_STAGES = ("map", "filter", "take_while", "flat_map", "interleave")


@handles_methods_of(("tf", Role.TAPE))
def _tape(run: Run, call: Call, tape: Value) -> Value | None:
    return dispatch.result_of(run, call, Op.GRADIENT) if call.method in ("gradient", "jacobian") else None


@handles("tensorflow.data.*", "tensorflow.data.*.*")
def _source(run: Run, call: Call) -> Value:
    element = None
    if call.name.endswith(".from_tensor_slices") and call.args:
        element = data.map_leaves(run, call.node, call.args[0], lambda leaf: _slice(run, call, leaf))
    return data.dataset(run, call, "tf.data", element)


@handles(*(f"{_DATASET}.{stage}" for stage in _STAGES))
def _map(run: Run, call: Call) -> Value | None:
    return call.receiver and _continue_pipeline(run, call, call.receiver)


handles("tensorflow.nest.map_structure")(data.map_tree)


def _slice(run: Run, call: Call, source: Value) -> Value:
    dtype = source.dtype if source.is_array else None
    return Value(run, call.node, Op.COLLATE, (source,)).typed("tf", dtype, items.without_first_axis(source.shape))


@handles_methods_of(("tf.data", Role.DATASET))
def _continue_pipeline(run: Run, call: Call, dataset: Value) -> Value:
    element = dataset.element
    if call.method in _STAGES and (function := call.argument(0, "map_func", "predicate")) is not None:
        stage = transforms.transformed(run, call, f"{_DATASET}.{call.method}", function)
        args = [] if element is None else containers.items_of(element) or [element]
        output = dispatch.invoke(run, call.node, stage, args, synthetic=element is None)
        element = output if call.method == "map" else element if call.method in ("filter", "take_while") else None
    elif call.method == "batch" and element is not None:

        def batched(leaf: Value) -> Value:
            return Value(run, call.node, Op.COLLATE, (leaf,)).typed(
                "tf", leaf.dtype, shapes.with_first_axis(leaf.shape)
            )

        element = data.map_leaves(run, call.node, element, batched)
    elif call.method not in ("shuffle", "repeat", "prefetch", "cache", "take", "skip", "filter"):
        element = None
    return data.dataset(run, call, "tf.data", element)
