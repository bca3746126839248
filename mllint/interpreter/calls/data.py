"""Data pipelines: scikit-learn, `Dataset`, `DataLoader` and `tf.data`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import SOME_AXES, Container, Instance, Value
from mllint.frameworks import numpy, operations, tensorflow, torch
from mllint.interpreter import arithmetic, containers, dispatch, items
from mllint.interpreter.calls import arrays, shapes, tracing
from mllint.interpreter.calls.registry import handles, handles_methods_of

if TYPE_CHECKING:
    from collections.abc import Callable

    from mllint.interpreter.run import Run


def _map_leaves(run: Run, node: cst.CSTNode, value: Value, change: Callable[[Value], Value], depth: int = 0) -> Value:
    if type(value) is not Container or depth > 3:
        return change(value)
    if value.kind == "dict":
        entries = {key: _map_leaves(run, node, item, change, depth + 1) for key, item in (value.entries or {}).items()}
        return containers.make_dict(run, node, entries)
    if value.items is None:
        return change(value)
    row = containers.make(run, node, "tuple", [_map_leaves(run, node, i, change, depth + 1) for i in value.items])
    row.fields = value.fields
    return row


@handles("sklearn.model_selection.train_test_split", "sklearn.utils.shuffle")
def _split(run: Run, call: Call) -> Value | None:
    copies = 2 if call.name.endswith("split") else 1
    parts = [Value(run, call.node, Op.TAKE, (source,)).like(source) for source in call.args for _ in range(copies)]
    if call.has_unknown_arguments or not parts:
        return None
    return parts[0] if len(parts) == 1 else containers.make(run, call.node, "list", parts)


@handles(*numpy.DATASET_TARGETS)
def _toy_dataset(run: Run, call: Call) -> Value | None:
    if "as_frame" in call.kwargs:
        return None
    features = dispatch.result_of(run, call, Op.READ).typed("numpy", "float64", (None, None))
    targets = dispatch.result_of(run, call, Op.READ).typed("numpy", numpy.DATASET_TARGETS[call.name], (None,))
    if ".make_" in call.name or call.constant(None, "return_X_y", False) is True:
        return containers.make(run, call.node, "tuple", [features, targets])
    bunch = dispatch.result_of(run, call)
    bunch.members, bunch.entries = {"data": features, "target": targets}, {"data": features, "target": targets}
    return bunch


@handles(*numpy.PIPELINES)
def _preprocessing_pipeline(run: Run, call: Call) -> Value | None:
    return call.args[0] if call.args and all(stage.name in numpy.SCALERS for stage in call.args) else None


@handles(*numpy.FLOAT64_RESULTS)
def _float64_result(run: Run, call: Call) -> Value:
    return dispatch.result_of(run, call, Op.READ).typed("numpy", "float64", SOME_AXES)


@handles(*tensorflow.IMAGE_DATASETS)
def _images(run: Run, call: Call) -> Value:
    def split() -> Value:
        arrays = [dispatch.result_of(run, call, Op.READ).typed("numpy", "uint8", SOME_AXES) for _ in range(2)]
        return containers.make(run, call.node, "tuple", arrays)

    return containers.make(run, call.node, "tuple", [split(), split()])


@handles(*torch.IMAGE_TRANSFORMS)
def _image_transform(run: Run, call: Call) -> Value:
    return dispatch.result_of(run, call, Op.IMAGE_TRANSFORM)


def apply_image_transform(run: Run, call: Call, transform: Value) -> Value:
    """torchvision's `Compose`, `ToTensor` and `Normalize`."""
    assert transform.call is not None
    name, value = transform.call.name.rpartition(".")[2], call.args[0]
    if name == "Compose":
        stages = containers.items_of(transform.call.args[0]) if transform.call.args else None
        for stage in stages or [transform.inputs[0] if transform.inputs else value]:
            value = dispatch.invoke(run, call.node, stage, [value])
        return value
    # Only images and bytes are rescaled to float32; an array of floats keeps its dtype.
    is_image = name == "ToTensor" and (value.op is Op.IMAGE or value.dtype == "uint8")
    dtype = "float32" if is_image else value.dtype
    return dispatch.result_of(run, call, Op.RESCALE).typed("torch", dtype, SOME_AXES)


@handles(*numpy.SCALING_FUNCTIONS)
def _scale(run: Run, call: Call) -> Value | None:
    source = call.argument(0, "X")
    dtype = source and arithmetic.content_dtype(source)
    widened = dtype if dtype in (None, "float32", "float16") else "float64"
    return dispatch.result_of(run, call, Op.SCALE).typed("numpy", widened, (source and source.shape) or SOME_AXES)


@handles_methods_of(Role.PREPROCESSOR)
def _preprocess(run: Run, call: Call, preprocessor: Value) -> Value | None:
    if call.method == "fit":
        return preprocessor
    if call.method not in ("transform", "fit_transform"):
        return None
    if preprocessor.name not in numpy.FLOAT64_ENCODERS:
        return _scale(run, call)
    dtype = None if preprocessor.call is None or "dtype" in preprocessor.call.kwargs else "float64"
    return dispatch.result_of(run, call, Op.SCALE).typed("numpy", dtype, (None, None))


@handles_methods_of(Role.GENERATOR)
def _draw(run: Run, call: Call, generator: Value) -> Value | None:
    if call.method == "manual_seed":
        return generator
    if generator.library == "numpy" and call.method in operations.EFFECTS:
        return arrays.operate(run, call, Op(call.method), "numpy", call.args)
    return None


def _dataset(run: Run, call: Call, library: str, element: Value | None) -> Value:
    result = Instance(run, call.node, Op.INSTANCE, call.values)
    result.role, result.library, result.element, result.call, result.name = (
        Role.DATASET,
        library,
        element,
        call,
        call.name,
    )
    return result


@handles("torch.utils.data.TensorDataset")
def _tensor_dataset(run: Run, call: Call) -> Value:
    rows = [containers.next_of(run, tensor, call.node, None) for tensor in call.args]
    return _dataset(run, call, "torch", None if call.spread else containers.make(run, call.node, "tuple", rows))


@handles("torch.utils.data.Subset")
def _subset(run: Run, call: Call) -> Value | None:
    return call.argument(0, "dataset")


@handles("torch.utils.data.random_split")
def _random_split(run: Run, call: Call) -> Value:
    return containers.of(run, call.node, "list", call.argument(0, "dataset"))


@handles("torch.utils.data.DataLoader")
def _loader(run: Run, call: Call) -> Value:
    loader = Instance(run, call.node, Op.INSTANCE, call.values)
    loader.role, loader.library, loader.call, loader.name = Role.LOADER, "torch", call, call.name
    dataset = call.argument(0, "dataset")
    if dataset is None:
        return loader
    loader.members = {"dataset": dataset}
    if (initialise := call.kwargs.get("worker_init_fn")) is not None and initialise.constant is not None:
        dispatch.invoke(run, call.node, initialise, [Value(run, call.node, Op.COUNTER).typed("python", "int")])
    sample, collate = containers.next_of(run, dataset, call.node, None), call.kwargs.get("collate_fn")
    if collate is not None and collate.constant is not None:
        loader.element = dispatch.invoke(run, call.node, collate, [containers.of(run, call.node, "list", sample)])
    elif not call.has_unknown_arguments and call.constant(1, "batch_size", 1) is not None:
        loader.element = _map_leaves(run, call.node, sample, lambda leaf: _collate(run, call, leaf))
    return loader


def _collate(run: Run, call: Call, sample: Value) -> Value:
    batch = Value(run, call.node, Op.COLLATE, (sample,))
    batch.call = call
    if sample.is_python_number or (sample.is_array and sample.library != "pandas"):
        dtype = "float64" if sample.dtype == "float" else sample.dtype
        batch.typed("torch", dtype, shapes.with_first_axis(shapes.of_contents(sample)))
    return batch


def call_source(run: Run, call: Call) -> Value | None:
    """A library function with no row of its own, if it makes a data set."""
    if call.name.startswith("torchvision.datasets.") and (transform := call.kwargs.get("transform")) is not None:
        image = dispatch.invoke(run, call.node, transform, [Value(run, call.node, Op.IMAGE)])
        sample = containers.make(run, call.node, "tuple", [image, Value(run, call.node, Op.UNKNOWN)])
        return _dataset(run, call, "torch", sample)
    if not call.name.startswith(tensorflow.DATASET_SOURCES):
        return None
    element = None
    if call.name.endswith(".from_tensor_slices") and call.args:
        element = _map_leaves(run, call.node, call.args[0], lambda leaf: _slice(run, call, leaf))
    return _dataset(run, call, "tf.data", element)


def _slice(run: Run, call: Call, source: Value) -> Value:
    dtype = source.dtype if source.is_array else None
    return Value(run, call.node, Op.COLLATE, (source,)).typed("tf", dtype, items.without_first_axis(source.shape))


def call_unknown_pipeline(run: Run, call: Call, receiver: Value) -> Value | None:
    """`map` on an unknown object is `tf.data`'s when its options, or the call before it, say so."""
    earlier = receiver.call.method if receiver.call else ""
    is_pipeline = "num_parallel_calls" in call.kwargs or earlier in ("batch", "prefetch", "cache", "padded_batch")
    return _continue_pipeline(run, call, receiver) if call.method == "map" and is_pipeline else None


@handles_methods_of(Role.DATASET)
def _pipeline(run: Run, call: Call, dataset: Value) -> Value | None:
    return _continue_pipeline(run, call, dataset) if dataset.library == "tf.data" else None


def _continue_pipeline(run: Run, call: Call, dataset: Value) -> Value:
    element = dataset.element
    if call.method == "map" and (function := call.argument(0, "map_func")) is not None:
        mapped = tracing.transformed(run, call, tensorflow.DATASET_MAP, function)
        if element is None:
            element = dispatch.invoke(run, call.node, mapped, [], synthetic=True)
        else:
            args = element.items if type(element) is Container and element.items is not None else [element]
            element = dispatch.invoke(run, call.node, mapped, args)
    elif call.method == "batch" and element is not None:

        def batched(leaf: Value) -> Value:
            return Value(run, call.node, Op.COLLATE, (leaf,)).typed(
                "tf", leaf.dtype, shapes.with_first_axis(leaf.shape)
            )

        element = _map_leaves(run, call.node, element, batched)
    elif call.method not in ("shuffle", "repeat", "prefetch", "cache", "take", "skip", "filter"):
        element = None
    return _dataset(run, call, "tf.data", element)
