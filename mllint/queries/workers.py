"""Random generators that a DataLoader copies into its worker processes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.values import CALLABLES, Value
from mllint.queries import flow, purity
from mllint.queries.module import Module


def shared_generators(module: Module) -> Iterator[tuple[Value, Call]]:
    """The generators that a data set draws from, each with its loader."""
    for loader in module.calls_to("torch.utils.data.DataLoader"):
        # The analysis runs the worker's set-up and fetches one item where the loader is made.
        calls = flow.between(module.record.calls, loader.time, loader.end)
        if _has_workers(loader) and not _may_reseed(loader, calls):
            for call in calls:
                generator = call.receiver if purity.is_draw(call) else call.kwargs.get("generator")
                if generator is not None and generator.role is Role.GENERATOR and generator.time < loader.time:
                    yield generator, loader


def _has_workers(loader: Call) -> bool:
    workers = loader.argument(5, "num_workers")
    if workers is None:
        return False
    if any(part.call is not None and part.call.name.endswith("cpu_count") for part in flow.sources(workers)):
        return True
    count = workers.constant if workers.is_constant else workers.default_constant
    return type(count) is int and count > 0


def _may_reseed(loader: Call, calls: Sequence[Call]) -> bool:
    initialise = loader.kwargs.get("worker_init_fn")
    is_unseen = initialise is not None and initialise.constant is not None and not isinstance(initialise, CALLABLES)
    reseeds = any(call.name.endswith("get_worker_info") or call.method in ("seed", "manual_seed") for call in calls)
    return is_unseen or reseeds or loader.has_unknown_arguments
