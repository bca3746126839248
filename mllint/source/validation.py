"""Turns off libcst's check of each node that its parser builds, through the private `CSTNode.__post_init__`.

The parser has checked the syntax already. The second check is slow, and refuses some valid code: adjacent t-strings,
and `else(lambda: 0)`. Nodes built at any other time, or by another thread, are checked as usual.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

_is_skipped = ContextVar("is_skipped", default=False)


@contextmanager
def skipped() -> Iterator[None]:
    _install()
    before = _is_skipped.set(True)
    try:
        yield
    finally:
        _is_skipped.reset(before)


@cache
def _install() -> None:
    """Once only: every change to a class empties Python's attribute caches for all of its subclasses."""
    import libcst

    validate, is_skipped = libcst.CSTNode.__post_init__, _is_skipped.get

    def validate_unless_skipped(self: libcst.CSTNode) -> None:
        if not is_skipped():
            validate(self)

    libcst.CSTNode.__post_init__ = validate_unless_skipped  # type: ignore[method-assign]
    # The one syntax error that the parser leaves to a node: a bare `except` that is not the last.
    libcst.Try.__post_init__ = validate  # type: ignore[method-assign]
