"""Moves and casts that give back the very tensor that they were given."""

from __future__ import annotations

from mllint.domain import operations
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Value
from mllint.source import syntax

_CASTS = (Op.TO, Op.TYPE, Op.FLOAT, Op.DOUBLE, Op.HALF, Op.LONG)
_HOST = "cpu"


def changes_nothing(result: Value) -> bool:
    """Whether the tensor is seen to have the dtype and the device that this operation asks for."""
    call = result.call
    if call is None or call.receiver is None or result.op not in (*_CASTS, Op.CPU, Op.CUDA):
        return False
    source, device = call.receiver, _asked_device(result)
    if device is not None and device != _device_of(source):
        return False
    if result.op in (Op.CPU, Op.CUDA) or (device is not None and len(call.values) == 1):
        return True
    # The analysis tells apart neither the widths of integers nor the two half precisions.
    return result.dtype == source.dtype and result.dtype in ("float32", "float64") and not _names_a_gpu_type(result)


def _names_a_gpu_type(result: Value) -> bool:
    call = result.call
    nodes = [call.node_of(value) for value in call.values] if call else []
    return result.op is Op.TYPE and any(node is None or "cuda" in syntax.code(node) for node in nodes)


def _asked_device(value: Value) -> object:
    """Equal for two requests of one device; None when the operation asks for none."""
    call = value.call
    if call is None or value.op in (Op.CPU, Op.CUDA):
        return None if call is None else _HOST if value.op is Op.CPU else ("cuda", *(v.identity for v in call.args))
    device = call.argument(0 if value.op is Op.TO else None, "device")
    if device is None or (device.name.rpartition(".")[2] in operations.DTYPES and device.role is not Role.DEVICE):
        return None
    if device.role is Role.DEVICE and device.call is not None and len(device.call.args) == 1:
        device = device.call.args[0]
    return device.constant if device.is_constant else device.identity


def _device_of(value: Value) -> object:
    """An operation leaves its result where its first operand is. None when that is unknown."""
    while (device := _asked_device(value)) is None:
        effect = operations.EFFECTS.get(value.op)
        if effect is operations.Effect.FACTORY and value.call is not None and value.call.receiver is None:
            return None if value.call.has_unknown_arguments else _HOST
        if not value.inputs or (effect is None and value.op not in (Op.PARAMETER_OF, Op.COMPARE, Op.DATA)):
            return None
        value = value.inputs[0]
    return device
