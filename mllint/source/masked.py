"""IPython input as plain Python. Apart from `magics`, whose patterns a plain file should not pay to compile."""

from typing import NamedTuple


class Masked(NamedTuple):
    """Python with as many lines as the source. Line numbers here are zero-based."""

    lines: list[str]
    opaque: frozenset[int] = frozenset()
    """Lines replaced by a stand-in."""
    cuts: tuple[tuple[int, int, int], ...] = ()
    """Line, offset and length of text that was cut out (a prompt, an indent, `%time`), in the order of cutting."""
    header: int = 0
    """How many lines must stay first, up to a `%%time`."""


def source_column(masked: Masked, line: int, column: int) -> int:
    for cut_line, offset, length in reversed(masked.cuts):
        if cut_line == line and column > offset:
            column += length
    return column
