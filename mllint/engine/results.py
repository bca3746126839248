"""What checking or fixing one file gives."""

from collections.abc import Iterable
from typing import NamedTuple

from mllint.diagnostics import Coverage, Diagnostic, Safety


class LintResult(NamedTuple):
    diagnostics: list[Diagnostic]
    """Selected, not suppressed, sorted, with absolute paths."""
    dependencies: frozenset[str] = frozenset()
    """Other files whose text was used."""
    missing: frozenset[str] = frozenset()
    """Paths that were looked for and do not exist."""
    leads: tuple[str, ...] = ()
    """For a file that imports no ML library itself, the first-party files that it imports."""
    leads_to_ml: bool = False
    coverage: tuple[Coverage, ...] = ()
    """Also of the imported loops and steps that the file runs."""


class FixResult(NamedTuple):
    text: str
    fixed: list[Diagnostic]
    """The findings whose fixes were applied."""
    diagnostics: list[Diagnostic]
    """The findings that are left, at their places in `text`."""


class CellsFixResult(NamedTuple):
    cells: list[str | None]
    fixed: list[Diagnostic]
    diagnostics: list[Diagnostic]


class FixedFile(NamedTuple):
    before: bytes
    after: bytes
    fixed: list[Diagnostic]
    diagnostics: list[Diagnostic]


def is_fixable(diagnostic: Diagnostic, unsafe: bool) -> bool:
    return diagnostic.fix is not None and (unsafe or diagnostic.fix.safety is Safety.SAFE)


def in_order(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return sorted(diagnostics, key=lambda d: (d.path, d.cell or 0, d.line, d.column, d.code, d.message))


def best_coverage(coverage: Iterable[Coverage]) -> list[Coverage]:
    """In order, and each place once: a file that calls a loop may know more about it than its own file does."""

    def place(unit: Coverage) -> tuple[str, int, int, int, str]:
        return unit.place.path, unit.place.cell or 0, unit.place.line, unit.place.column, unit.kind

    worst_first = sorted(coverage, key=lambda unit: (-len(unit.gaps), len(unit.recognised), ascii(unit)))
    return sorted({place(unit): unit for unit in worst_first}.values(), key=place)
