from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, flow, properties, rule

from . import _moving


@rule("MLL301", "allocating-property", Severity.NOTE, yields_to=("MLL302",))
def check(module: Module) -> Iterator[Finding]:
    """A property allocates a new array on every access.

    It reads like an attribute, so callers use it freely, in loops too, and each use pays for the allocation. Memory
    does not grow. On a module the tensor also ignores `.double()` and `.to(device)`.

    Bad:
    ```python
    import torch
    from torch import nn

    class Attention(nn.Module):
        def __init__(self, size):
            super().__init__()
            self.size = size

        @property
        def mask(self):
            return torch.ones(self.size, self.size).triu(1)
    ```

    Good:
    ```python
    import torch
    from torch import nn

    class Attention(nn.Module):
        def __init__(self, size):
            super().__init__()
            self.register_buffer("mask", torch.ones(size, size).triu(1), persistent=False)
    ```

    Not reported: guarded values and caching decorators; views; `asarray` or `.numpy()` of a stored array; single
    numbers; an array that only feeds a solver or a sum; a default for a missing value; values computed from trainable
    parameters; traced code; and properties whose name says that a fresh value is the point (an initial state, an
    example input, a distribution's moments or samples, a snapshot).

    Fix: unsafe; builds it once in `__init__`, on an `nn.Module` as a buffer that is not saved. `cached_property` is
    never used: it is not moved with the module, and it can keep a tracer.
    """
    for allocation, getter in properties.allocations(module):
        yield Finding(
            flow.caller_in(allocation, getter),
            f"`{allocation.label}` is allocated again on every read of `{getter.name}`",
            "build it once in `__init__` (on an `nn.Module`, with `register_buffer(..., persistent=False)`), or make "
            "this a method so that callers see the cost",
            fix=_moving.property_to_init(getter, allocation),
            subject=id(getter.function.node),
        )
