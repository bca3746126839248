"""torchvision's transforms and data sets."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.kinds import named
from mllint.domain.operations import PIXELS
from mllint.domain.ops import Op
from mllint.domain.values import SOME_AXES, Value
from mllint.interpreter import containers, dispatch
from mllint.libraries.hooks import (
    handles,
    handles_calls_of,
)
from mllint.libraries.shared import (
    data,
)

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_TRANSFORMS = named("torchvision.transforms", "Compose ToTensor Normalize")


@handles(*_TRANSFORMS)
def _image_transform(run: Run, call: Call) -> Value:
    return dispatch.result_of(run, call, Op.IMAGE_TRANSFORM)


@handles_calls_of(*_TRANSFORMS)
def _apply(run: Run, call: Call, transform: Value) -> Value | None:
    if transform.call is None or not call.args:
        return None
    name, value = transform.call.name.rpartition(".")[2], call.args[0]
    if name == "Compose":
        stages = containers.items_of(transform.call.args[0]) if transform.call.args else None
        for stage in stages or [transform.inputs[0] if transform.inputs else value]:
            value = dispatch.invoke(run, call.node, stage, [value])
        return value
    # Only images and bytes are rescaled to float32; an array of floats keeps its dtype.
    is_image = name == "ToTensor" and (value.op is Op.IMAGE or value.dtype in ("uint8", PIXELS))
    dtype = "float32" if is_image else value.dtype
    return dispatch.result_of(run, call, Op.RESCALE).typed("torch", dtype, SOME_AXES)


@handles("torchvision.datasets.*")
def _images(run: Run, call: Call) -> Value | None:
    if (transform := call.kwargs.get("transform")) is None:
        return data.dataset(run, call, "torch", None) if call.name.rpartition(".")[2][0].isupper() else None
    image = dispatch.invoke(run, call.node, transform, [Value(run, call.node, Op.IMAGE)])
    sample = containers.make(run, call.node, "tuple", [image, Value(run, call.node, Op.UNKNOWN)])
    return data.dataset(run, call, "torch", sample)
