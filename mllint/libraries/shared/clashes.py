"""Notes where float64 meets float32."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain import axes, operations
from mllint.domain.context import is_open
from mllint.domain.events import Call, Clash
from mllint.domain.operations import Effect
from mllint.domain.ops import Op
from mllint.domain.values import Container, Value
from mllint.libraries.shared import dtypes

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_LONGEST_WAY = 12
_KEEPING = (Op.ITEM, Op.ELEMENT, Op.NEXT, Op.COLLATE, Op.DATA, Op.FROM_NUMPY, Op.TENSOR, Op.AS_TENSOR, Op.ARRAY)


def note(run: Run, node: cst.CSTNode, wide: Value, narrow: Value, result: Value | None) -> Clash:
    clash = Clash(run, node, wide, narrow, result)
    run.record.clashes.append(clash)
    return clash


def refuse(run: Run, call: Call, given: Iterable[Value], narrow: Value) -> bool:
    """Whether a layer or a loss that raises on float64 tensors is given one on every path."""
    parts = [part for value in given for part in ((value.items or ()) if type(value) is Container else (value,))]
    tensors = [part for part in parts if part.library == "torch" and part.is_array]
    wide = [tensor for tensor in tensors if tensor.dtype == "float64"]
    for tensor in wide:
        note(run, call.node, tensor, narrow, None).call = call
    if not wide and (clash := on_one_arm(run, call.node, tensors, narrow)):
        clash.call = call
    return bool(wide)


def on_one_arm(run: Run, node: cst.CSTNode, tensors: Iterable[Value], narrow: Value) -> Clash | None:
    """Note a tensor that is float64 only after some branch, where float64 raises."""
    for tensor in tensors:
        way = [tensor]
        while way[-1].dtype is None and len(way) < _LONGEST_WAY and (source := _same_dtype_as(way[-1])):
            way.append(source)
        if way[-1].op is not Op.JOIN or way[-1].dtype is not None:
            continue
        for option, path in way[-1].alternatives():
            if option.dtype == "float64" and option.is_array and path and is_open(path, run.context):
                clash = note(run, node, tensor, narrow, None)
                clash.way, clash.arm = (*way, option), path
                return clash
    return None


def _same_dtype_as(value: Value) -> Value | None:
    """The value whose being float64 makes this one so."""
    parts, call = axes.operands(value), value.call
    if value.op is Op.COLLATE or not parts:
        return value.inputs[0] if value.inputs else None
    if call is not None and (call.has_unknown_arguments or "dtype" in call.kwargs or any(map(dtypes.is_dtype, parts))):
        return None
    effect = operations.EFFECTS.get(value.op)
    if effect is Effect.COMBINE:
        return axes.passed_through(value)
    is_move = value.op is Op.TO and call is not None and dtypes.only_moves(call, call.args)
    is_kept = is_move or effect in (Effect.KEEP, Effect.FLOAT, Effect.RESHAPE) or value.op in _KEEPING
    return (call.values[0] if call and axes.layer_of(value) else parts[0]) if is_kept else None
