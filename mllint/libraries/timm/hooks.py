"""timm's models by name."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.values import Value
from mllint.libraries.hooks import handles
from mllint.libraries.shared import objects

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


@handles("timm.create_model")
def _create_model(run: Run, call: Call) -> Value | None:
    name = call.constant(0, "model_name", "")
    architecture = name.partition(".")[0] if type(name) is str else ""
    # Some variants have group norm in place of batch norm.
    is_plain = "norm_layer" not in call.kwargs and not any(part.startswith("gn") for part in architecture.split("_"))
    row = (is_plain and run.libraries.names.row(f"timm.models.{architecture}")) or call.row
    if row is None or row.kind is None:
        return None
    rates = (call.constant(None, option, 0) for option in ("drop_rate", "drop_path_rate"))
    if any(type(rate) is float and rate > 0 for rate in rates):
        row = row._replace(kind=row.kind._replace(has_mode=True))
    return objects.construct(run, call, row, call.name)
