"""Where a tensor is, as far as the code that made it shows."""

from mllint.domain import operations
from mllint.domain.operations import Effect
from mllint.domain.ops import Op
from mllint.domain.values import External, Value
from mllint.queries import flow, purpose

_NEXT_TO_RECEIVER = (Op.NEW_ZEROS, Op.NEW_ONES, Op.NEW_FULL, Op.NEW_EMPTY, Op.NEW_TENSOR)


def is_move(result: Value) -> bool:
    """A change of device, and not of dtype."""
    if result.op is not Op.TO or result.call is None:
        return result.op is Op.CUDA
    target = result.call.argument(0, "device")
    if target is None or "dtype" in result.call.kwargs or len(result.call.args) > 1:
        return False
    return type(target) is not External and "dtype" not in target.label


def is_on_host(tensor: Value) -> bool:
    """Whether it is made from new CPU data or from a loop's batch, and none of that was given a device."""
    parts = list(flow.sources(tensor, stop=lambda part: _is_made_on_host(part) or _hides_device(part)))
    is_placed = any(is_move(part) or _is_given_device(part) or part.op is Op.FORWARD for part in parts)
    made = [part for part in parts if _is_made_on_host(part)]
    may_move_with_model = not purpose.in_constructor(tensor) and any(map(purpose.in_constructor, made))
    return bool(made) and not is_placed and not may_move_with_model


def _is_given_device(value: Value) -> bool:
    call = value.call
    return call is not None and ("device" in call.kwargs or call.name.startswith("torch.cuda."))


def _is_made_on_host(value: Value) -> bool:
    is_new = operations.EFFECTS.get(value.op) in (Effect.FACTORY, Effect.CONVERT) and value.op not in _NEXT_TO_RECEIVER
    return is_new or value.op in (Op.CPU, Op.ELEMENT)


def _hides_device(value: Value) -> bool:
    return value.op is Op.ATTRIBUTE or (value.op is Op.CALL and (value.call is None or value.call.opaque))
