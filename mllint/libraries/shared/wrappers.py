"""Wrappers that spread a model over devices or processes.

A wrapper has its model's weights, mode and dtype, so the two are one value. The call that wraps stays in the record,
for the rules that must tell the wrapper from its `module`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.values import Value
from mllint.interpreter import dispatch

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


def wrap(model: Value) -> Value:
    model.members = {"module": model, **(model.members or {})}
    return model


def wrap_models_among(run: Run, call: Call) -> None:
    """For a call that takes models, optimizers and loaders alike, and hands them back."""
    if call.has_unknown_arguments:
        dispatch.opaque(run, call)
    for value in call.values:
        if value.role is Role.MODEL or (value.role is None and type(value) is Value and not value.is_constant):
            wrap(value)
