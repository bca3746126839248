from collections.abc import Iterator, Sequence

from mllint.api import Call, Finding, Module, Role, Severity, Value, flow, rule
from mllint.domain.values import CALLABLES
from mllint.queries import purity


@rule("MLL607", "shared-worker-rng", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """Every DataLoader worker gets a copy of the same random generator.

    torch reseeds the global generators in each worker, but not a generator object that the data set keeps. The workers
    draw the same numbers, and again in every epoch: 4 distinct samples of 16 with two workers and two epochs.

    Bad:
    ```python
    import numpy as np
    from torch.utils.data import DataLoader, Dataset

    class Noise(Dataset):
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def __getitem__(self, index):
            return self.rng.normal(size=3)

    loader = DataLoader(Noise(), num_workers=2)
    ```

    Good:
    ```python
    import numpy as np
    from torch.utils.data import DataLoader, Dataset

    class Noise(Dataset):
        def __getitem__(self, index):
            return np.random.normal(size=3)

    loader = DataLoader(Noise(), num_workers=2)
    ```

    Not reported: the global generators; generators made or reseeded for each item or worker; loaders with a
    `worker_init_fn`, or with an unknown number of workers.

    Fix: none.
    """
    for generator, loader in shared_generators(module):
        yield Finding(
            generator,
            f"each worker gets a copy of `{generator.label}`, so they all draw the same numbers, every epoch",
            "use the global generator, or reseed this one from `torch.initial_seed()` in a `worker_init_fn`",
            harm=(loader, "each of this loader's workers starts from a copy of it"),
            cause=loader,
        )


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
