"""PyTorch Geometric's batches, which move between devices in place."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Value
from mllint.libraries.hooks import handles, handles_methods_of
from mllint.libraries.shared import effects, objects

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_BATCH = "torch_geometric.data.Batch"


@handles("torch_geometric.loader.*Loader", "torch_geometric.data.*Loader")
def _loader(run: Run, call: Call) -> Value | None:
    if call.row is None:
        return None
    loader = objects.construct(run, call, call.row, call.name)
    if not call.name.endswith("ListLoader"):
        loader.element = effects.describe(run, Value(run, call.node, Op.COLLATE), _BATCH)
    return loader


@handles_methods_of(("torch_geometric", Role.RECORD))
def _method(run: Run, call: Call, batch: Value) -> Value | None:
    """Each iteration's batch is a new value, which keeps its role but has no row."""
    row = run.libraries.names.row(f"{_BATCH}.{call.method}")
    return batch if row is not None else None
