"""The dtype and shape that an operation on one array gives."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.operations import COMPLEX, PIXELS, Effect
from mllint.domain.ops import Op
from mllint.domain.values import SOME_AXES, Shape, Value
from mllint.libraries.shared import creation, dtypes, promotion, shapes

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_INTEGERS = ("int", "uint8", "bool")
_AVERAGES = (Op.MEAN, Op.STD, Op.VAR, Op.MEDIAN, Op.NORM)
_TOTALS = (Op.SUM, Op.PROD, Op.CUMSUM, Op.CUMPROD, Op.TRACE)
_SPECTRA = (Op.FFT, Op.IFFT, Op.RFFT, Op.FFT2)


def dtype_of(run: Run, call: Call, result: Value, effect: Effect, source: Value, rest: list[Value]) -> str | None:
    op, library, dtype = result.op, result.library or "torch", promotion.content_dtype(source)
    library = "numpy" if library == "pandas" else library
    if effect is Effect.CAST:
        return dtype if op is Op.TO and dtypes.only_moves(call, rest) else dtypes.cast_target(call, op, rest)
    if effect in (Effect.INDICES, Effect.TRUTH):
        is_weighted = op is Op.BINCOUNT and len(call.values) > 1 and call.argument(1, "weights") is not None
        return None if is_weighted else "int" if effect is Effect.INDICES else "bool"
    if effect is Effect.OTHER:
        is_sorted = op in (Op.SORT, Op.UNIQUE) and library == "numpy" and not call.method and len(call.values) == 1
        return (dtypes.widened(dtype) if dtype == "float" else dtype) if is_sorted else None
    if dtype == "float":
        dtype = dtypes.default_float(run, library)
    if op in (*_SPECTRA, Op.IRFFT):
        is_wide = library == "numpy" and dtype in ("float64", COMPLEX, *_INTEGERS)
        return None if not is_wide else "float64" if op is Op.IRFFT else COMPLEX
    if dtype in (COMPLEX, PIXELS):
        is_moved = effect is Effect.RESHAPE or op in (Op.COPY, Op.FLIP, Op.FLIPLR, Op.FLIPUD, Op.ROLL)
        return dtype if is_moved else "float64" if op is Op.ABS and dtype == COMPLEX else None
    if op is Op.VIEW and rest and dtypes.is_dtype(rest[0]):
        return None
    if op is Op.CLIP or "weights" in call.kwargs:
        return _beside(
            run, library, dtype, source, [*rest, *call.kwargs.values()] if op is Op.CLIP else [call.kwargs["weights"]]
        )
    return _of_integers(run, op, effect, library, dtype) if dtype in _INTEGERS else dtype


def _beside(run: Run, library: str, dtype: str | None, source: Value, others: list[Value]) -> str | None:
    """Bounds and weights are operands too."""
    others = [other for other in others if other.constant is not None]
    if library == "numpy" and (promoted := promotion.numpy_dtype(Op.CLIP, [source, *others])) not in (None, *_INTEGERS):
        return promoted
    if dtype in _INTEGERS:
        return dtype if all(other.is_python_number and other.dtype == "int" for other in others) else None
    return (
        dtype if all(other.dtype != "float64" or other.shape == () for other in others) or dtype == "float64" else None
    )


def _of_integers(run: Run, op: Op, effect: Effect, library: str, dtype: str | None) -> str | None:
    if op in _TOTALS:
        return "int" if library in ("numpy", "torch") or dtype == "int" else None
    if op in _AVERAGES:
        return dtypes.default_float(run, library) if library in ("numpy", "jax") else None
    if effect is Effect.FLOAT:
        # NumPy gives small integers a small float.
        is_default = library == "torch" or (library != "tf" and dtype == "int" and op is not Op.RECIPROCAL)
        return dtypes.default_float(run, library) if is_default else None
    is_versioned = op in (Op.FLOOR, Op.CEIL, Op.ROUND) and library != "torch"
    return None if is_versioned or op is Op.LOGSUMEXP or (dtype == "bool" and op is Op.SQUARE) else dtype


def shape_of(call: Call, result: Value, effect: Effect, source: Value, rest: list[Value]) -> Shape | None:
    op, library, shape = result.op, result.library, shapes.of_contents(source)
    if op in (Op.CUMSUM, Op.CUMPROD) and library in ("numpy", "jax") and not rest and "axis" not in call.kwargs:
        return (None,)
    if op is Op.CLIP and any(bound.shape for bound in rest):
        return promotion.broadcast([source, *rest])
    if op in (Op.TRIL, Op.TRIU) and shape is not None and len(shape) < 2:
        return (None, None)
    if effect in (Effect.KEEP, Effect.FLOAT, Effect.CAST):
        return shape
    if effect is Effect.RESHAPE:
        return shapes.reshaped(call, op, library, shape, rest)
    if effect is Effect.REDUCE or op in (Op.ARGMAX, Op.ARGMIN):
        return shapes.reduced(call, op, library, shape, rest)
    if op is Op.RANDINT:
        return creation.factory_shape(call, op, library or "torch", [source, *rest]) if library != "jax" else None
    if op is Op.SORT and library == "numpy" and len(call.values) == 1:
        return shape
    return SOME_AXES if effect is Effect.INDICES and op not in (Op.SEARCHSORTED, Op.DIGITIZE, Op.CATEGORICAL) else None
