"""OpenCV's readers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.operations import PIXELS
from mllint.domain.ops import Op
from mllint.domain.values import SOME_AXES, Value
from mllint.interpreter import dispatch
from mllint.libraries.hooks import handles

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


@handles("cv2.imread", "cv2.imdecode")
def _read(run: Run, call: Call) -> Value:
    flags = call.argument(1, "flags")
    is_bytes = flags is None or flags.constant in (0, 1) or flags.name.endswith(("IMREAD_COLOR", "IMREAD_GRAYSCALE"))
    return dispatch.result_of(run, call, Op.READ).typed("numpy", "uint8" if is_bytes else PIXELS, SOME_AXES)
