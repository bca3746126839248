from collections.abc import Iterator
from functools import partial

from mllint.api import Activation, Finding, Module, Op, Role, Severity, Value, Write, flow, rule
from mllint.queries import ownership, purpose

from . import _moving, _properties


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
    for state, getter in trainable_state(module):
        yield Finding(
            state,
            f"`{state.label}` is built in the property `{getter.name}`, so it is never registered or trained",
            "assign it to an attribute in `__init__`",
            fix=partial(_moving.property_to_init, getter, state),
            subject=id(getter.function.node),
        )
    for allocation, getter, write in lost_writes(module):
        yield Finding(
            allocation,
            f"`{getter.name}` is a new array on every read, so the write into it is lost",
            "build it once in `__init__`",
            harm=(write, "this write goes into an array that nothing keeps"),
            fix=partial(_moving.property_to_init, getter, allocation),
            cause=write,
            subject=id(getter.function.node),
        )


def lost_writes(module: Module) -> Iterator[tuple[Value, Activation, Write]]:
    """Writes straight into what a property returns, when that is a new array."""
    for getter in _properties.reads(module):
        assert getter.result is not None
        writes = [w for w in flow.writes_to(module, getter.result) if getter not in w.stack() and w.kind != "attribute"]
        if writes:
            made = _properties.made_by(getter)
            allocation = _properties.main_allocation(getter, made)
            if allocation is not None and not _properties.is_cached(module, getter, made):
                yield from ((allocation, getter, w) for w in writes if w.tree.contains(w.node, getter.call.node))


def trainable_state(module: Module) -> Iterator[tuple[Value, Activation]]:
    """Parameters, variables and layers that a property builds for its result."""
    for getter in _properties.reads(module):
        owner = getter.function.owner
        if getter.function.cached and (owner is None or owner.instance_role is not Role.MODEL):
            continue  # it is one object, and nothing else would have registered it
        made = _properties.made_by(getter)
        if not any(flow.is_kept(module, value) for value in made):
            for value in sorted(made, key=lambda value: value.op is not Op.PARAMETER_OF):
                if ownership.is_new_state(value) and _is_own(value, getter) and ownership.has_weights(value, getter):
                    yield value, getter
                    break


def _is_own(value: Value, getter: Activation) -> bool:
    """Not made by a constructor that the property calls, nor by another property that it reads."""
    helpers = (activation.function for activation in value.stack() if activation.start > getter.start)
    return not any(purpose.is_constructor(helper) or helper.binding == "property" for helper in helpers)
