"""Pillow's images. An image's dtype is that of the array it would give."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.kinds import named, words
from mllint.domain.operations import PIXELS
from mllint.domain.ops import Op
from mllint.domain.values import SOME_AXES, Value
from mllint.interpreter import dispatch
from mllint.libraries.hooks import handles, handles_methods_of

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_MODES = {**dict.fromkeys(("L", "P", "RGB", "RGBA", "CMYK", "HSV", "YCbCr"), "uint8"), "F": "float32", "I": "int"}
_KEEPING_METHODS = words("resize crop rotate transpose transform copy filter reduce")


def _image(run: Run, call: Call, dtype: str | None) -> Value:
    return dispatch.result_of(run, call, Op.IMAGE).typed("PIL", dtype, SOME_AXES)


@handles("PIL.Image.open")
def _open(run: Run, call: Call) -> Value:
    return _image(run, call, PIXELS)


@handles("PIL.Image.new")
def _in_mode(run: Run, call: Call) -> Value:
    mode = call.constant(0, "mode", None)
    return _image(run, call, _MODES.get(mode) if type(mode) is str else None)


@handles("PIL.Image.fromarray", *named("PIL.ImageOps", "exif_transpose mirror flip fit pad expand"))
def _from(run: Run, call: Call) -> Value:
    dtype = call.args[0].dtype if call.args else None
    return _image(run, call, dtype if dtype in ("uint8", PIXELS) else None)


@handles_methods_of(("PIL", None))
def _method(run: Run, call: Call, image: Value) -> Value | None:
    if call.method == "convert":
        return _in_mode(run, call)
    return _image(run, call, image.dtype) if call.method in _KEEPING_METHODS else dispatch.result_of(run, call)
