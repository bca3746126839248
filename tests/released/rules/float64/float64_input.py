from collections.abc import Iterator

from mllint.api import Finding, Module, Role, Safety, Severity, precision, rule

from . import _casting


@rule("MLL401", "float64-input", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """float64 reaches an operation that rejects it beside float32.

    NumPy, pandas and scikit-learn make float64 by default, and a `DataLoader` batches Python floats as float64. A torch
    layer, a matrix product, some losses, raw TensorFlow operations and `lax.conv` raise when that meets float32, often
    only after the data has loaded.

    Bad:
    ```python
    import numpy as np
    import torch

    net = torch.nn.Linear(3, 1)
    rows = torch.from_numpy(np.random.rand(8, 3))
    print(net(rows))
    ```

    Good:
    ```python
    import numpy as np
    import torch

    net = torch.nn.Linear(3, 1)
    rows = torch.from_numpy(np.random.rand(8, 3)).float()
    print(net(rows))
    ```

    Not reported: a cast on the way; float64 models and a float64 default dtype; Keras layers and default JAX, which
    cast by themselves; integer labels; unknown dtypes; a lone expression in a `try`, which is there to show the error.

    Fix: safe where the code could only crash; casts where the array leaves NumPy if it has no other use, and else at
    the failing argument. It is unsafe when the same code may also run with a float64 model.
    """
    for mismatch in precision.rejected(module):
        site = mismatch.site
        title = precision.title(mismatch)
        target = f"meets float32 in `{title}`, which raises an error"
        if mismatch.clash.narrow.role is Role.MODEL:
            target = f"enters `{title}`, whose weights are float32"
        safety = Safety.SAFE if precision.only_fails(module, mismatch) else Safety.UNSAFE
        yield Finding(
            site,
            f"float64 {_casting.name(mismatch)} {target}",
            "cast once, where the array becomes a tensor: `torch.from_numpy(array).float()`, or `astype('float32')`",
            related=_casting.trail(mismatch),
            fix=_casting.cast(module, mismatch, safety),
            cause=precision.own_cause(module, mismatch),
        )
