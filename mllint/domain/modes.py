"""Whether a model is in training or in evaluation mode."""

from __future__ import annotations

from mllint.domain.facts import FactKind
from mllint.domain.ops import Op
from mllint.domain.rows import Trait
from mllint.domain.values import Instance, Value

TRAINING, EVALUATION = "train", "eval"


def _at_first(model: Value) -> str | None:
    """Known only of a model that the code is seen to build or load."""
    if model.has(Trait.LOADED_IN_EVAL_MODE):
        return EVALUATION
    is_built = type(model) is Instance and model.call is not None and not model.call.synthetic
    return TRAINING if is_built or model.op is Op.LOADED else None


MODE: FactKind[str] = FactKind("mode", derive=_at_first)
