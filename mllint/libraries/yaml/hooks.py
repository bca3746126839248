"""Reading a file of the project with PyYAML."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.values import Value
from mllint.libraries.hooks import handles
from mllint.libraries.shared import configuration

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


@handles("yaml.safe_load", "yaml.full_load", "yaml.load")
def _load(run: Run, call: Call) -> Value | None:
    loaded = configuration.load(run, configuration.opened_path(call.argument(0, "stream")))
    return loaded and configuration.as_value(run, call.node, loaded[0], interpolates=False)
