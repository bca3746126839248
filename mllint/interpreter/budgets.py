"""Which calls are followed. The cost stays linear in the size of the file; a call that is not followed is an escape.

Each call written in the file brings credit of its own the first time it is reached, so a callee that costs no more
than that, with all that it calls, is followed from every call, in whatever order they stand. Beyond the credit, a
function is followed again only until it has cost its budget in all.

Plumbing is a call into a file that has no ML in it, with nothing but constants, classes and functions for arguments:
logging, docstring and registry decorators. With all that it calls in such files it gets one small allowance.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.values import Class, External, Function, ProjectModule, Value

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

# All in statements.
_OWN_CREDIT = 200
_IMPORTED_CREDIT = 60
_OWN_BUDGET = 400
_IMPORTED_BUDGET = 60
_PLUMBING_ALLOWANCE = 20

_DEEPEST_CALL = 24
_DEEPEST_IMPORTED_CALL = 6
_DEEPEST_IMPORTED_CALL_FROM_ENTRY = 3
"""With unknown arguments there is less to learn from the depths of other files."""


def admit(run: Run, call: Call, function: Function) -> bool:
    """Whether to follow the call. The caller puts back `run.credit` and `run.plumbing_end` afterwards."""
    key, is_own = id(function.node), function.closure.tree is run.tree
    if key in run.running:
        return False
    if call.synthetic:
        return True
    deepest = _DEEPEST_IMPORTED_CALL_FROM_ENTRY if run.context.entry else _DEEPEST_IMPORTED_CALL
    if len(run.running) >= _DEEPEST_CALL or (not is_own and run.foreign_depth >= deepest):
        return False
    is_plain = not is_own and not function.closure.tree.mentions_ml
    if is_plain and run.plumbing_end is not None and run.steps > run.plumbing_end:
        return False
    credit, cost = _OWN_CREDIT if is_own else _IMPORTED_CREDIT, run.costs.get(key, 0)
    if cost <= credit and call.tree is run.tree and (place := (id(call.node), key)) not in run.credited:
        run.credited.add(place)
        run.credit = max(run.credit, run.steps + credit)
    if run.steps + cost > run.credit and run.spent.get(key, 0) >= (_OWN_BUDGET if is_own else _IMPORTED_BUDGET):
        return False
    if not is_plain:
        run.plumbing_end = None
    elif run.plumbing_end is None and all(map(_is_inert, call.values)):
        run.plumbing_end = run.steps + _PLUMBING_ALLOWANCE
    return True


def _is_inert(value: Value) -> bool:
    return value.is_constant or value.library == "python" or type(value) in (Class, Function, External, ProjectModule)


def charge(run: Run, function: Function, cost: int) -> None:
    key = id(function.node)
    run.spent[key] += cost
    run.costs[key] = cost
