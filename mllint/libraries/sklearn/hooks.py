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
    dtypes,
    promotion,
    shapes,
)

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_TARGETS = {
    **dict.fromkeys(named("sklearn.datasets", "load_iris load_digits load_wine load_breast_cancer"), "int"),
    **dict.fromkeys(named("sklearn.datasets", "load_diabetes fetch_california_housing"), "float64"),
    **dict.fromkeys(named("sklearn.datasets", "make_classification make_moons make_blobs make_circles"), "int"),
    **dict.fromkeys(named("sklearn.datasets", "make_gaussian_quantiles fetch_covtype"), "int"),
    **dict.fromkeys(named("sklearn.datasets", "make_swiss_roll make_s_curve"), "float64"),
    **dict.fromkeys(
        named("sklearn.datasets", "make_regression make_friedman1 make_friedman2 make_friedman3"), "float64"
    ),
}
"""The dtype of each data set's targets. The features are always float64."""


@handles("sklearn.model_selection.train_test_split", "sklearn.utils.shuffle")
def _split(run: Run, call: Call) -> Value | None:
    copies = 2 if call.name.endswith("split") else 1
    parts = [Value(run, call.node, Op.TAKE, (source,)).like(source) for source in call.args for _ in range(copies)]
    for part in parts:
        if copies == 2 and shapes.is_whole(part.shape) and part.shape:
            part.shape = (None, *part.shape[1:])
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
    dtype = promotion.content_dtype(source) if source else None
    if call.receiver is not None and call.receiver.name.endswith("Imputer") and dtype not in ("float32", "float64"):
        dtype = None  # some strategies keep integers
    shape = source.shape if source is not None and source.shape else SOME_AXES
    if call.receiver is not None and not call.receiver.name.endswith(("Scaler", "Transformer", "Normalizer")):
        shape = (None, None)
    return dispatch.result_of(run, call, Op.SCALE).typed("numpy", dtypes.widened(dtype), shape)


@handles_methods_of(("sklearn", Role.PREPROCESSOR))
def _preprocess(run: Run, call: Call, preprocessor: Value) -> Value | None:
    if call.method == "fit":
        return preprocessor
    is_scaled_back = call.method == "inverse_transform" and preprocessor.name.endswith("Scaler")
    if call.method not in ("transform", "fit_transform") and not is_scaled_back:
        return None
    if not preprocessor.has(Trait.ENCODES_AS_FLOAT64):
        return _scale(run, call)
    dtype = None if preprocessor.call is None or "dtype" in preprocessor.call.kwargs else "float64"
    return dispatch.result_of(run, call, Op.SCALE).typed("numpy", dtype, (None, None))
