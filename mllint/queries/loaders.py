"""What yields batches."""

from __future__ import annotations

from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Value
from mllint.queries import purpose


def is_loader(value: Value) -> bool:
    """By its class; or for one from elsewhere, by the name of the parameter, attribute or method that gives it."""
    if value.role is not None or type(value) is not Value:
        return value.role is Role.LOADER
    name = value.label if value.op is Op.PARAMETER else value.call.method if value.call else str(value.key)
    return purpose.words_of(name)[-1:] in (("loader",), ("dataloader",))
