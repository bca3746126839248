"""PyTorch's data sets and loaders."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Instance, Value
from mllint.interpreter import containers, dispatch
from mllint.libraries.hooks import (
    handles,
)
from mllint.libraries.shared import (
    data,
    dtypes,
    shapes,
)

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_SUBSET = "torch.utils.data.Subset"


@handles("torch.utils.data.TensorDataset")
def _tensor_dataset(run: Run, call: Call) -> Value:
    rows = [containers.next_of(run, tensor, call.node, None) for tensor in call.args]
    return data.dataset(run, call, "torch", None if call.spread else containers.make(run, call.node, "tuple", rows))


@handles("torch.utils.data.random_split")
def _random_split(run: Run, call: Call) -> Value:
    lengths = call.argument(1, "lengths")
    if known := lengths and containers.items_of(lengths):
        return containers.make(run, call.node, "list", [_view(run, call) for _ in known])
    return containers.of(run, call.node, "list", _view(run, call))


def _view(run: Run, call: Call) -> Value:
    whole = call.argument(0, "dataset")
    subset = data.dataset(run, call, "torch", whole and containers.next_of(run, whole, call.node, None))
    subset.name, subset.row = _SUBSET, run.libraries.names.row(_SUBSET)
    subset.members = {"dataset": whole} if whole else None
    return subset


handles(_SUBSET)(_view)


def _whole(dataset: Value) -> Value:
    """A loader's workers run the code of the data set behind a subset."""
    while dataset.name == _SUBSET and dataset.call and (inner := dataset.call.argument(0, "dataset")):
        dataset = inner
    return dataset


@handles("torch.utils.data.DataLoader")
def _loader(run: Run, call: Call) -> Value:
    loader = Instance(run, call.node, Op.INSTANCE, call.values)
    loader.role, loader.library, loader.call = Role.LOADER, "torch", call
    loader.name, loader.row = call.name, call.row
    dataset = call.argument(0, "dataset")
    if dataset is None:
        return loader
    loader.members = {"dataset": dataset}
    if (initialise := call.kwargs.get("worker_init_fn")) is not None and initialise.constant is not None:
        dispatch.invoke(run, call.node, initialise, [Value(run, call.node, Op.COUNTER).typed("python", "int")])
    sample, collate = containers.next_of(run, _whole(dataset), call.node, None), call.kwargs.get("collate_fn")
    if collate is not None and collate.constant is not None:
        loader.element = dispatch.invoke(run, call.node, collate, [containers.of(run, call.node, "list", sample)])
    elif not call.has_unknown_arguments and call.constant(1, "batch_size", 1) is not None:
        loader.element = data.map_leaves(run, call.node, sample, lambda leaf: _collate(run, call, leaf))
    return loader


def _collate(run: Run, call: Call, sample: Value) -> Value:
    batch = Value(run, call.node, Op.COLLATE, (sample,))
    batch.call = call
    if sample.is_python_number or (sample.is_array and sample.library != "pandas"):
        dtype = "float64" if sample.dtype == "float" else dtypes.available(run, "torch", sample.dtype)
        batch.typed("torch", dtype, shapes.with_first_axis(shapes.of_contents(sample)))
    return batch
