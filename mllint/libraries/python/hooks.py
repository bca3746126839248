"""The environment."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.values import Value
from mllint.libraries.hooks import handles_items_of

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


@handles_items_of("os.environ")
def _variable(run: Run, item: Value, environment: Value, name: Value) -> None:
    item.typed("python", "str")
