"""The parts that a split makes of a table, and the calls that train or score a model on them."""

from collections.abc import Iterator
from typing import NamedTuple

from mllint.api import Call, Container, Module, Op, Role, Site, Value, flow
from mllint.domain.rows import Action
from mllint.queries.module import remembered

_ESTIMATOR_METHODS = frozenset(
    {"fit", "predict", "predict_proba", "predict_classes", "decision_function", "score", "evaluate"}
)


class Pair(NamedTuple):
    split: Site
    training: Value
    held_out: Value


@remembered
def pairs(module: Module) -> list[Pair]:
    """Each array's two parts, or for folds, the two lists of row numbers."""
    found = []
    for split in module.events(Action.SPLIT):
        parts = (split.result.items or []) if type(split.result) is Container else []
        found += [Pair(split, *pair) for pair in zip(parts[::2], parts[1::2], strict=False)]
    for split in module.events(Action.FOLD):
        folds = flow.derived(module, split.result, lambda v: v.op in (Op.ELEMENT, Op.ENUMERATE, Op.CONTAINER))
        rows = (fold.entries for fold in folds if fold.entries and {0, 1} <= fold.entries.keys())
        found += [Pair(split, row[0], row[1]) for row in rows]
    return found


def model_uses(module: Module, rows: Value) -> Iterator[tuple[Value, Call]]:
    """The models that are given `rows`, or what is made of them, each with the call."""
    for value in flow.derived(module, rows):
        for call in flow.passed_to(module, value):
            if call.callee.role is Role.MODEL:
                yield call.callee, call
            elif call.method in _ESTIMATOR_METHODS and call.receiver is not None and call.action is None:
                maker = call.receiver.call
                yield (maker.receiver if maker and maker.method == "fit" and maker.receiver else call.receiver), call
