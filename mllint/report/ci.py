"""What the CI formats share."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mllint.diagnostics import Diagnostic, Related
from mllint.report.terminal import printable
from mllint.report.text import location


class Region(NamedTuple):
    line: int
    column: int
    end_line: int
    end_column: int


def slashed(path: str) -> str:
    return path.replace(os.sep, "/")


def region(place: Diagnostic | Related) -> Region:
    """Where to point in the file. A cell's lines are not the file's, so `message` gives those in words."""
    if place.cell is not None:
        return Region(1, 1, 1, 2)
    if isinstance(place, Related):
        return Region(place.line, place.column, *place.end)
    return Region(place.line, place.column, place.end_line, place.end_column)


def message(place: Diagnostic | Related) -> str:
    in_cell = "" if place.cell is None else f"cell {place.cell}, line {place.line}: "
    return printable(in_cell + place.message)


def description(found: Diagnostic) -> str:
    """The finding as the text format has it, then its related places and its help, a line each."""
    lines = [f"{location(found)}: {found.code} {found.message}"]
    lines += [f"{location(place)}: {place.message}" for place in found.related]
    return "\n".join(map(printable, [*lines, f"help: {found.help}"] if found.help else lines))


def fingerprinted(diagnostics: Iterable[Diagnostic]) -> Iterator[tuple[Diagnostic, str]]:
    """Each finding with a name that no other has, and that survives lines being added above it."""
    seen: Counter[tuple[str, str, str]] = Counter()
    for found in diagnostics:
        key = (slashed(found.path), found.code, found.message)
        seen[key] += 1
        yield found, hashlib.sha256(ascii((*key, seen[key])).encode()).hexdigest()[:32]
