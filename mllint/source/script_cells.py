"""Where the cells of a notebook that was saved as a script end."""

import re
from collections.abc import Iterator, Sequence

_MARKER = re.compile(r"^[ \t]*# ?(?:%%|COMMAND -{5,}|In\[[\d ]*\]:|<codecell>|\+(?!\S))", re.MULTILINE)
_JUPYTEXT_HEADER = re.compile(r"(?:#.*\n|\n)*?# jupyter:\n(?:#.*\n)*?# +jupytext:")
_FORMAT_NAME = re.compile(r"^# +format_name: *(\w+)", re.MULTILINE)
_PERCENT = re.compile(r"^# ?%%(?!\S)", re.MULTILINE)
_LIGHT_START = re.compile(r"^# ?\+(?:[ \t]*|[ \t]+(?:\[\w+\]|\{|[\w.-]+=).*)$", re.MULTILINE)
_LIGHT_END = re.compile(r"# ?-[ \t]*$")


def has_cells(text: str) -> bool:
    """`text` has LF line ends."""
    return bool(_MARKER.search(text) or _JUPYTEXT_HEADER.match(text))


def cell_ends(lines: Sequence[str]) -> frozenset[int]:
    """The one-based number of each cell's last line of code."""
    breaks = [number for number, line in enumerate(lines) if _MARKER.match(line)]
    if _is_light("\n".join(lines)):
        breaks += _light_breaks(lines)
    return frozenset(last_code_line(lines, end) for end in [*breaks, len(lines)]) - {0}


def last_code_line(lines: Sequence[str], end: int) -> int:
    """The one-based number of the last of `lines[:end]` that is neither blank nor a comment, or 0."""
    while end and lines[end - 1].lstrip()[:1] in ("", "#"):
        end -= 1
    return end


def _is_light(text: str) -> bool:
    has_header = _JUPYTEXT_HEADER.match(text) is not None
    if has_header and (named := _FORMAT_NAME.search(text)):
        return named[1] in ("light", "nomarker", "bare")
    return not _PERCENT.search(text) and (has_header or _LIGHT_START.search(text) is not None)


def _light_breaks(lines: Sequence[str]) -> Iterator[int]:
    """In Jupytext's light format a blank line ends a cell, except in a block or between `# +` and `# -`."""
    is_marked, gap, after_code = False, None, False
    for number, line in enumerate(lines):
        if _LIGHT_START.match(line):
            is_marked = True
        elif is_marked and _LIGHT_END.match(line):
            is_marked = False
            yield number
        elif not line.strip():
            gap = number if after_code and not is_marked else gap
            after_code = False
        elif not line.lstrip().startswith("#"):
            if gap is not None and not line[0].isspace():
                yield gap
            gap, after_code = None, True
