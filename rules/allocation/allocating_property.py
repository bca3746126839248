from collections.abc import Iterator
from functools import partial

from mllint.api import Activation, Finding, Module, Op, Role, Severity, Value, flow, rule
from mllint.domain import operations
from mllint.domain.operations import Effect
from mllint.queries import purpose, repetition

from . import _moving, _properties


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
    for allocation, getter in allocations(module):
        yield Finding(
            flow.caller_in(allocation, getter),
            f"`{allocation.label}` is allocated again on every read of `{getter.name}`",
            "build it once in `__init__` (on an `nn.Module`, with `register_buffer(..., persistent=False)`), or make "
            "this a method so that callers see the cost",
            fix=partial(_moving.property_to_init, getter, allocation),
            subject=id(getter.function.node),
        )


def allocations(module: Module) -> Iterator[tuple[Value, Activation]]:
    for getter in _properties.reads(module):
        made = _properties.made_by(getter)
        allocation = _properties.main_allocation(getter, made)
        if (
            allocation is None
            or _properties.is_cached(module, getter, made)
            or purpose.returns_fresh_by_design(getter.function)
        ):
            continue
        assert getter.result is not None
        is_trained = any(
            part.role in (Role.PARAMETER, Role.VARIABLE) or part.op is Op.PARAMETERS
            for part in flow.sources(getter.result)
        )
        is_statistic = _is_summary(getter.result) or _only_feeds_a_computation(module, allocation, getter)
        has_choice = len(getter.returned) > 1 or getter.result.op is Op.JOIN
        is_fallback = has_choice and repetition.happens_once(allocation, getter)
        if not (is_trained or is_statistic or is_fallback) and not repetition.may_be_traced(module, allocation):
            yield allocation, getter


def _is_summary(result: Value) -> bool:
    while result.op in (Op.ITEM, Op.ATTRIBUTE, Op.SQUEEZE) and result.inputs:
        result = result.inputs[0]
    return result.is_python_number or operations.EFFECTS.get(result.op) is Effect.REDUCE


def _only_feeds_a_computation(module: Module, allocation: Value, getter: Activation) -> bool:
    """A solver, a sum or the project's own code takes the array, and costs more than making it."""
    for call in flow.passed_to(module, allocation):
        is_heavy = call.followed is not None or call.opaque or ".linalg." in call.name or call.result.shape == ()
        if call.is_within(getter) and is_heavy:
            return True
    return False
