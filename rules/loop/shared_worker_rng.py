from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, rule
from mllint.queries import workers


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
    for generator, loader in workers.shared_generators(module):
        yield Finding(
            generator,
            f"each worker gets a copy of `{generator.label}`, so they all draw the same numbers, every epoch",
            "use the global generator, or reseed this one from `torch.initial_seed()` in a `worker_init_fn`",
            related=[(loader, "the workers start here")],
            cause=loader,
        )
