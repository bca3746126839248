from collections.abc import Iterator

from mllint.api import Finding, Module, Safety, Severity, precision, rule

from . import _casting


@rule("MLL402", "float64-promotion", Severity.WARNING)
def check(module: Module) -> Iterator[Finding]:
    """float64 silently widens a float32 computation.

    Elementwise operations and `cat` in torch, and float32 layers under JAX's x64 mode, promote to float64 with no
    warning. All that follows takes twice the memory, and an elementwise chain ran 4 to 8 times slower on a CPU.

    Bad:
    ```python
    import numpy as np
    import torch

    class Shift(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.line = torch.nn.Linear(3, 3)

        def forward(self, x):
            return self.line(x) + torch.from_numpy(np.linspace(0, 1, 3))
    ```

    Good:
    ```python
    import numpy as np
    import torch

    class Shift(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.line = torch.nn.Linear(3, 3)

        def forward(self, x):
            return self.line(x) + torch.from_numpy(np.linspace(0, 1, 3)).float()
    ```

    Not reported: 0-dimensional values, which do not promote; metrics and evaluation; float64 loss targets; code that
    asks for float64; a promotion that goes on to raise, which is MLL401.

    Fix: unsafe; casts the float64 operand.
    """
    for mismatch in precision.widened(module):
        yield Finding(
            mismatch.site,
            f"float64 {_casting.name(mismatch)} makes this float32 computation run in float64",
            "cast it to float32 once, where it is made",
            related=_casting.trail(mismatch),
            fix=_casting.cast(module, mismatch, Safety.UNSAFE),
            cause=precision.own_cause(module, mismatch),
            subject=mismatch.origin,
        )
