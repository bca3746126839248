from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, rule
from mllint.queries import properties

from . import _moving


@rule("MLL302", "state-in-property", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A property builds trainable state, or a caller writes into its fresh tensor.

    A Parameter, Variable or layer made in a property is never registered: the optimizer and the checkpoint miss it, and
    each read starts from new initial values. Caching the property does not register it. Likewise a write into a tensor
    that the property has just made is lost.

    Bad:
    ```python
    import torch
    from torch import nn

    class Gate(nn.Module):
        def __init__(self):
            super().__init__()

        @property
        def gain(self):
            return nn.Parameter(torch.ones(4))
    ```

    Good:
    ```python
    import torch
    from torch import nn

    class Gate(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(4))
    ```

    Not reported: properties that return state made in `__init__`, or that store what they make; linen and Haiku
    definitions.

    Fix: unsafe; moves it to `__init__`. A module's `state_dict` gains keys.
    """
    for state, getter in properties.trainable_state(module):
        yield Finding(
            state,
            f"`{state.label}` is built in the property `{getter.name}`, so it is never registered or trained",
            "assign it to an attribute in `__init__`",
            fix=_moving.property_to_init(getter, state),
            subject=id(getter.function.node),
        )
    for allocation, getter, write in properties.lost_writes(module):
        yield Finding(
            allocation,
            f"`{getter.name}` is a new array on every read, so the write into it is lost",
            "build it once in `__init__`",
            related=[(write, "this write is lost")],
            fix=_moving.property_to_init(getter, allocation),
            cause=write,
            subject=id(getter.function.node),
        )
