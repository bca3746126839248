"""Does what a call's row says."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from mllint.domain import operations
from mllint.domain.escapes import Reason
from mllint.domain.events import Call
from mllint.domain.ops import Op
from mllint.domain.rows import Argument, Trait
from mllint.domain.values import SOME_AXES, Value
from mllint.interpreter import containers, dispatch, loops
from mllint.libraries.hooks import handles_constructors_of
from mllint.libraries.shared import (
    dtypes,
    losses,
    objects,
    promotion,
    shapes,
    transforms,
)

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


def apply(run: Run, call: Call) -> Value | None:
    """The call's result, or None when the row does not give one."""
    row = call.row
    if row is None:
        return None
    if (iterable := call.passed(row.consumes)) is not None:
        containers.consume(run, iterable, call.node_of(iterable) or call.node)
    if (function := call.passed(row.calls)) is not None:
        _call_back(run, call, function)
    if call.has(Trait.KEEPS_ARGUMENTS):
        dispatch.opaque(run, call, Reason.UNKNOWN_LIBRARY)
    if row.transform is not None:
        return transforms.build(run, call)
    if row.is_class and row.array is None:
        hook = next(filter(None, map(handles_constructors_of.get, row.ancestors)), None)
        return hook(run, call, row) if hook else objects.construct(run, call, row, call.name or row.name)
    if row.loss is not None:
        return losses.call_loss(run, call, call.name or row.name, call)
    return _returned(run, call, row.returns)


def _call_back(run: Run, call: Call, function: Value) -> None:
    outer = run.context
    if call.has(Trait.RUNS_ON_HOST):
        run.context = outer.copy()
        run.context.trace, run.context.transforms = None, ()
    once = partial(dispatch.invoke, run, call.node, function, [], synthetic=True)
    if call.has(Trait.REPEATS):
        loops.repeat(run, call.node, None, once, in_python=True)
    else:
        once()
    run.context = outer


def _returned(run: Run, call: Call, returns: Argument | str | None) -> Value | None:
    if not isinstance(returns, str):
        return call.passed(returns)
    if returns == "arguments":
        if call.has_unknown_arguments or not call.args:
            return None
        return call.args[0] if len(call.args) == 1 else containers.make(run, call.node, "tuple", list(call.args))
    if (row := run.libraries.names.row(returns)) is not None and row.is_class:
        return objects.construct(run, call, row, returns)
    if returns.endswith(("[same]", "[widened]")):
        return _like_argument(run, call, returns)
    result = describe(run, dispatch.result_of(run, call, Op.READ if "[" in returns else Op.CALL), returns)
    result.is_repeatable = call.has(Trait.BY_RANK) or call.has(Trait.COUNTS_PROCESSES)
    return result


def _like_argument(run: Run, call: Call, returns: str) -> Value:
    """`numpy[same]` has the dtype of the first argument; `numpy[widened]` too, but float64 for integers."""
    library, _, how = returns.removesuffix("]").partition("[")
    source, result = call.argument(0, *call.kwargs), dispatch.result_of(run, call)
    is_chosen = (
        not call.kwargs.keys().isdisjoint(("dtype", "out", "output", "dst", "order")) or call.has_unknown_arguments
    )
    if source is None or is_chosen:
        return result.typed(library, None)
    dtype = promotion.content_dtype(source)
    dtype = dtypes.widened(dtype) if how == "widened" or dtype == "float" else dtype
    return result.typed(library, dtype, SOME_AXES if shapes.of_contents(source) else None)


def describe(run: Run, value: Value, description: str) -> Value:
    """Give `value` the facts of a Python type, of an array such as `numpy[float64]`, or of a library's class."""
    library, is_array, dtype = description.removesuffix("]").partition("[")
    if is_array:
        return value.typed(library, dtype if dtype == operations.PIXELS else operations.DTYPES.get(dtype), SOME_AXES)
    if "." not in description:
        return value.typed("python", description)
    if (row := run.libraries.names.row(description)) is not None:
        value.row, value.name = row, description
        value.role, value.library = (row.kind.role, row.kind.library) if row.kind else (None, row.array)
    return value
