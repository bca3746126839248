"""scikit-learn's data sets, splits and preprocessors, which is where much float64 comes from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.kinds import Role, named
from mllint.domain.ops import Op
from mllint.domain.rows import Trait
from mllint.domain.values import SOME_AXES, Value
from mllint.interpreter import containers, dispatch
from mllint.libraries.hooks import (
    handles,
    handles_methods_of,
)
from mllint.libraries.shared import (
    promotion,
)

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_TARGETS = {
    **dict.fromkeys(named("sklearn.datasets", "load_iris load_digits load_wine load_breast_cancer"), "int"),
    **dict.fromkeys(named("sklearn.datasets", "load_diabetes fetch_california_housing"), "float64"),
    **dict.fromkeys(named("sklearn.datasets", "make_classification make_moons make_blobs make_circles"), "int"),
    **dict.fromkeys(named("sklearn.datasets", "make_regression make_friedman1"), "float64"),
}
"""The dtype of each data set's targets. The features are always float64."""


@handles("sklearn.model_selection.train_test_split", "sklearn.utils.shuffle")
def _split(run: Run, call: Call) -> Value | None:
    copies = 2 if call.name.endswith("split") else 1
    parts = [Value(run, call.node, Op.TAKE, (source,)).like(source) for source in call.args for _ in range(copies)]
    if call.has_unknown_arguments or not parts:
        return None
    return parts[0] if len(parts) == 1 else containers.make(run, call.node, "list", parts)


@handles(*_TARGETS)
def _toy_dataset(run: Run, call: Call) -> Value | None:
    if "as_frame" in call.kwargs:
        return None
    features = dispatch.result_of(run, call, Op.READ).typed("numpy", "float64", (None, None))
    targets = dispatch.result_of(run, call, Op.READ).typed("numpy", _TARGETS[call.name], (None,))
    if ".make_" in call.name or call.constant(None, "return_X_y", False) is True:
        return containers.make(run, call.node, "tuple", [features, targets])
    bunch = dispatch.result_of(run, call)
    bunch.members, bunch.entries = {"data": features, "target": targets}, {"data": features, "target": targets}
    return bunch


@handles("sklearn.pipeline.make_pipeline")
def _preprocessing_pipeline(run: Run, call: Call) -> Value | None:
    only_scales = all(s.role is Role.PREPROCESSOR and not s.has(Trait.ENCODES_AS_FLOAT64) for s in call.args)
    return call.args[0] if call.args and only_scales else None


@handles(*named("sklearn.preprocessing", "scale normalize minmax_scale"))
def _scale(run: Run, call: Call) -> Value | None:
    source = call.argument(0, "X")
    dtype = source and promotion.content_dtype(source)
    widened = dtype if dtype in (None, "float32", "float16") else "float64"
    return dispatch.result_of(run, call, Op.SCALE).typed("numpy", widened, (source and source.shape) or SOME_AXES)


@handles_methods_of(("sklearn", Role.PREPROCESSOR))
def _preprocess(run: Run, call: Call, preprocessor: Value) -> Value | None:
    if call.method == "fit":
        return preprocessor
    if call.method not in ("transform", "fit_transform"):
        return None
    if not preprocessor.has(Trait.ENCODES_AS_FLOAT64):
        return _scale(run, call)
    dtype = None if preprocessor.call is None or "dtype" in preprocessor.call.kwargs else "float64"
    return dispatch.result_of(run, call, Op.SCALE).typed("numpy", dtype, (None, None))
