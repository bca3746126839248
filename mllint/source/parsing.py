"""The one way into libcst's parser, with the guards that keep any input from crashing it."""

from __future__ import annotations

import re
import symtable
import warnings
from typing import TYPE_CHECKING

from mllint.source import spacing, validation
from mllint.source.errors import SourceError
from mllint.source.limits import check_limits, out_of_stack
from mllint.source.lines import LineTable
from mllint.source.stack import with_deep_stack

if TYPE_CHECKING:
    import libcst

_SURROGATE = re.compile("[\ud800-\udfff]")


def parse(text: str) -> libcst.Module:
    """Parse a module, or raise SourceError. Syntax newer than the running Python is accepted."""
    check_limits(text)
    return with_deep_stack(lambda: _parse(text))


def check_syntax(text: str) -> None:
    """Raise what `parse` would, for code whose tree is not needed. Valid code costs a fraction, and no libcst."""
    check_limits(text)
    with_deep_stack(lambda: _python_accepts(text) or _parse(text))


def _python_accepts(text: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            symtable.symtable(text, "<mllint>", "exec")  # parses without building Python objects for the nodes
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _parse(text: str) -> libcst.Module:
    import libcst

    _check_characters(text)
    try:
        with validation.skipped(), spacing.shared():
            return libcst.parse_module(text)
    except RecursionError:
        raise out_of_stack() from None
    except KeyboardInterrupt:
        raise
    except BaseException:  # a panic in the native parser is not an Exception
        from mllint.source.recovery import parse_with_repairs

        return parse_with_repairs(text)


def _check_characters(text: str) -> None:
    if "\0" in text:
        raise SourceError("MLL902", "Python code cannot hold a NUL character", *_position(text, text.index("\0")))
    if not text.isascii() and (surrogate := _SURROGATE.search(text)):
        message = f"U+{ord(surrogate.group()):04X} is half of a character, and not valid Unicode"
        raise SourceError("MLL901", message, *_position(text, surrogate.start()))


def _position(text: str, offset: int) -> tuple[int, int]:
    return LineTable(text).position(offset)
