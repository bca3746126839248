"""Equinox's own partial."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.interpreter import standard_library
from mllint.libraries.hooks import (
    handles,
)

if TYPE_CHECKING:
    pass


handles("equinox.Partial")(standard_library.make_partial)
