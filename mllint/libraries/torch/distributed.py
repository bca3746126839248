"""Processes that PyTorch starts, and its wrappers for several devices."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.ops import Op
from mllint.domain.values import Value
from mllint.interpreter import containers, dispatch
from mllint.libraries.hooks import handles
from mllint.libraries.shared import wrappers

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


@handles("torch.nn.DataParallel", "torch.nn.DistributedDataParallel", "torch.distributed.fsdp.FullyShardedDataParallel")
def _wrapper(run: Run, call: Call) -> Value | None:
    model = call.argument(0, "module")
    return model and wrappers.wrap(model)


@handles("torch.multiprocessing.spawn", "torch.multiprocessing.start_processes")
def _spawn(run: Run, call: Call) -> Value:
    worker, given = call.argument(0, "fn"), call.argument(1, "args")
    if worker is not None:
        rank = Value(run, call.node, Op.UNKNOWN).typed("python", "int")
        rank.row = call.row
        known = [] if given is None else containers.items_of(given)
        dispatch.invoke(run, call.node, worker, [rank, *(known or ())], synthetic=known is None)
    return Value(run, call.node, Op.NOTHING)
