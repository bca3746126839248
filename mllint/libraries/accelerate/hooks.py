"""What Accelerate's `prepare` wraps."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.libraries.hooks import handles
from mllint.libraries.shared import wrappers

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


@handles("accelerate.Accelerator.prepare", "accelerate.Accelerator.prepare_model")
def _prepare(run: Run, call: Call) -> None:
    wrappers.wrap_models_among(run, call)
