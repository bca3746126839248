"""Attributes that the libraries' arrays, layers and variables have."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.kinds import Role, words
from mllint.domain.operations import COMPLEX
from mllint.domain.ops import Op
from mllint.domain.values import SOME_AXES, Instance, Value

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_COLLECTING = words("trainable_variables trainable_weights weights variables")


def describe(run: Run, value: Value, owner: Value, name: str) -> None:
    """Add what is known of `owner.name` to `value`. Changing its op makes each read a new value."""
    if name == "device":
        value.role = Role.DEVICE
    elif owner.is_frame:
        pass
    elif name == "data" and type(owner) is not Instance:
        value.op, value.key, value.role = Op.DATA, None, None
        value.like(owner)
    elif owner.is_array:
        if name in ("T", "mT", "real"):
            value.op, value.key = Op.TRANSPOSE, None
            is_reversed = name == "T" and owner.shape is not None and ... not in owner.shape
            value.like(owner).shape = owner.shape and (owner.shape[::-1] if is_reversed else SOME_AXES)
            if name == "real" and owner.dtype == COMPLEX:
                value.typed(owner.library, "float64", owner.shape)
        elif name == "grad":
            value.op, value.key, value.library = Op.GRADIENT, None, owner.library
    elif owner.role is Role.VARIABLE and name == "value":
        value.role = Role.PARAMETER
        value.library = "tf" if owner.library == "tf" else "jax"
    if name in _COLLECTING and _may_be_keras_model(owner, name):
        value.op, value.key, value.name = Op.PARAMETERS, None, name
        value.element = Value(run, value.node, Op.ELEMENT, (value,))
        value.element.role, value.element.library = Role.PARAMETER, "tf"
        run.record.operations[Op.PARAMETERS].append(value)
    elif name == "losses":
        run.record.operations[Op.LOSSES].append(value)
    elif name == "ndim":
        value.typed("python", "int")


def _may_be_keras_model(owner: Value, name: str) -> bool:
    if owner.role is Role.MODEL:
        return owner.library in ("keras", "tf.Module")
    return name.startswith("trainable_") and owner.role is None and type(owner) is Value
