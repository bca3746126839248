"""Whether a gradient can flow from a value back to any weights."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from mllint.domain import operations
from mllint.domain.kinds import Role
from mllint.domain.operations import Effect
from mllint.domain.ops import Op
from mllint.domain.values import Container, External, Instance, Value
from mllint.queries import flow, purpose
from mllint.queries.module import Module, remembered


class Flow(IntEnum):
    """Of several inputs, the highest decides."""

    CONSTANT = 0
    CUT = 1
    UNKNOWN = 2
    LIVE = 3


class Status(NamedTuple):
    flow: Flow
    cut: Value | None = None
    """Where the gradient was cut off; for an unknown value, where it was for a part."""


WEIGHT_COPIES = frozenset({Op.STATE_DICT, Op.GET_WEIGHTS})
_CONSTANT, _UNKNOWN, _LIVE = Status(Flow.CONSTANT), Status(Flow.UNKNOWN), Status(Flow.LIVE)
_DETACHING = frozenset({Op.DETACH, Op.DATA, Op.SCALAR, Op.NUMPY, Op.LEAF})
_WITHOUT_GRADIENT = frozenset({Op.COUNTER, Op.COMPARE, Op.STOP_GRADIENT, Op.KEY})
_LOOKUPS = frozenset({Op.ATTRIBUTE, Op.ITEM, Op.ELEMENT, Op.PARAMETER})
_AROUND_A_TOTAL = (
    frozenset(
        {
            Op.MULTIPLY,
            Op.DIVIDE,
            Op.NEGATIVE,
            Op.POWER,
            Op.SQRT,
            Op.ABS,
            Op.ELEMENT,
            Op.CPU,
            Op.ADD,
            Op.SUBTRACT,
            Op.TENSOR,
        }
    )
    | _DETACHING
)


@remembered
def _statuses(module: Module) -> dict[Value, Status]:
    return {}


def status(module: Module, value: Value) -> Status:
    known, pending = _statuses(module), [(value, False)]
    while pending:
        current, has_parts = pending.pop()
        if has_parts:
            known[current] = _combined(current, [known[part] for part in current.parts()])
        elif current not in known:
            own = _own_status(current)
            known[current] = own or _CONSTANT  # the latter is what a value that contains itself sees
            if own is None:
                pending += [(current, True), *((part, False) for part in current.parts())]
    return known[value]


def is_live(module: Module, value: Value) -> bool:
    return status(module, value).flow is Flow.LIVE


def blocks(value: Value) -> bool:
    """Whether no gradient passes from `value` to what it is made from."""
    has_none = value.op in _WITHOUT_GRADIENT or operations.EFFECTS.get(value.op) in (Effect.INDICES, Effect.TRUTH)
    return has_none or _is_cut(value) or (value.context.no_grad and value.op not in _LOOKUPS)


def _is_cut(value: Value) -> bool:
    if value.op in _DETACHING:
        return True
    if value.library != "torch" or not value.inputs:
        return False
    if value.op is Op.AS_TENSOR or value.op.endswith("Tensor"):  # given a tensor, these give an alias of it
        return type(value.inputs[0]) is Container
    return value.op is Op.TENSOR


def _own_status(value: Value) -> Status | None:
    """The status of a value that does not take it from its inputs."""
    if value.op in WEIGHT_COPIES:
        return Status(Flow.CUT, value)
    if _is_cut(value) and (value.role is not Role.PARAMETER or _rewraps_a_loss(value)):
        return None  # as opposed to a new leaf, such as an input that is optimised
    if value.role in (Role.MODEL, Role.PARAMETER, Role.VARIABLE) or value.op is Op.PARAMETERS:
        return _LIVE
    if value.tracer is not None and value.tracer.transform.differentiates:
        return _LIVE
    if _is_constant(value):
        return _CONSTANT
    is_opaque = type(value) is Instance or value.op is Op.ATTRIBUTE
    return _UNKNOWN if is_opaque or (not value.parts() and type(value) is not Container) else None


def _rewraps_a_loss(leaf: Value) -> bool:
    if purpose.in_constructor(leaf):
        return False  # a weight that starts from a number
    parts = flow.sources(leaf, stop=lambda part: part is not leaf and part.op not in _AROUND_A_TOTAL)
    return bool(leaf.inputs) and (is_total(leaf.inputs[0]) or any(map(_is_read_off_a_tensor, parts)))


def _is_read_off_a_tensor(value: Value) -> bool:
    return value.op is Op.SCALAR and not (value.call is not None and value.call.name.startswith("math."))


def _is_constant(value: Value) -> bool:
    if value.is_constant or type(value) is External or flow.is_metadata(value) or value.role is Role.LOADER:
        return True
    effect = operations.EFFECTS.get(value.op)
    if effect is Effect.FACTORY and any(part.library == "numpy" and part.is_array for part in value.inputs):
        return False  # `np.cov` and the like
    is_made_up = effect in (Effect.FACTORY, Effect.LIKE, Effect.INDICES, Effect.TRUTH) and not value.is_filled
    if is_made_up or value.op in _WITHOUT_GRADIENT or (value.context.no_grad and value.op not in _LOOKUPS):
        return True
    if value.op is Op.ATTRIBUTE:
        maker = value.holder.call
        return value.is_python_number or (maker is not None and maker.method.startswith("parse_"))
    return value.library == "python" and not value.inputs


def _combined(value: Value, parts: list[Status]) -> Status:
    highest = max(parts, key=lambda part: part.flow, default=_CONSTANT)
    earlier_cut = next((part.cut for part in parts if part.cut), None)
    if _is_cut(value) and parts:
        return _after_cut(value, parts[0], earlier_cut)
    if highest.flow is Flow.LIVE:
        return _LIVE
    if highest.flow is Flow.UNKNOWN:
        is_trained = value.op in (Op.LOSS, Op.FORWARD) and earlier_cut is None
        return _LIVE if is_trained else Status(Flow.UNKNOWN, earlier_cut)
    if value.op is Op.FORWARD or (value.op is Op.CALL and not _is_host_function(value, earlier_cut)):
        return _UNKNOWN  # the callee may have weights of its own
    if value.op is Op.JOIN and not all(p.cut or o.is_constant for p, o in zip(parts, value.inputs, strict=True)):
        return _UNKNOWN if highest.flow is Flow.CUT else highest
    return highest


def _is_host_function(value: Value, cut: Value | None) -> bool:
    """A library function that was given NumPy copies has no gradient to give back."""
    is_library = value.call is not None and bool(value.call.name)
    return is_library and cut is not None and any(part.op is Op.NUMPY for part in value.inputs)


def _after_cut(value: Value, source: Status, earlier_cut: Value | None) -> Status:
    if source.flow is Flow.LIVE or (source.flow is Flow.UNKNOWN and is_total(value.inputs[0], by_name=True)):
        return Status(Flow.CUT, value)
    if source.flow is Flow.UNKNOWN:
        return Status(Flow.CUT, earlier_cut) if earlier_cut else _CONSTANT
    return source


def is_total(value: Value, depth: int = 0, *, by_name: bool = False) -> bool:
    """Whether `value` has the form of a loss term: something summed up to one number.

    `by_name` also counts the result of an unseen function that is named as a loss, which may be a plain number.
    """
    if type(value) is Container:
        return depth < 3 and any(is_total(item, depth + 1, by_name=by_name) for item in value.contents())
    while value.op in _AROUND_A_TOTAL:
        if value.inputs and type(value.inputs[0]) is Container:
            return is_total(value.inputs[0], depth + 1, by_name=by_name)
        computed = [part for part in value.inputs if part.inputs and part.op not in (Op.ATTRIBUTE, Op.CARRIED, Op.SIZE)]
        if not computed:
            return False
        value = computed[-1]
    if value.op is Op.CALL:
        is_named = by_name and value.call is not None and purpose.gives_loss(value.call.method or value.call.title)
        return is_named or any(part.op is Op.NUMPY for part in value.inputs)
    return value.op is Op.LOSS or operations.EFFECTS.get(value.op) is Effect.REDUCE
