"""Moved to `mllint.domain.operations`."""

from mllint.domain.operations import *  # noqa: F403
from mllint.domain.operations import Effect as Effect
