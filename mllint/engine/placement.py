"""Puts each finding at the line to edit, once, however many checked files lead there.

Checking a file gives findings in that file alone, so that they can be cached and computed in any order. One that
belongs in an imported file stands at the caller until the results of a run are brought together here.
"""

import os
from collections.abc import Callable, Collection, Iterable
from functools import cache

from mllint.diagnostics import Diagnostic, Severity
from mllint.engine.discovery import is_excluded
from mllint.engine.results import in_order
from mllint.engine.selection import is_ignored_in
from mllint.engine.settings import SettingsFinder
from mllint.source.sources import SourceLines, read_lines


def belongs_elsewhere(found: Diagnostic) -> bool:
    return bool(found.related) and found.related[0].is_place_to_edit


def at_place_to_edit(found: Diagnostic) -> Diagnostic:
    if not belongs_elsewhere(found):
        return found
    place, *path = found.related
    return Diagnostic(*found[:5], place.path, place.line, place.column, *place.end, place.cell, tuple(path))


def merged(diagnostics: Iterable[Diagnostic]) -> tuple[list[Diagnostic], dict[Diagnostic, str]]:
    """Each at its place to edit, and for those that were moved, the file that led there.

    Of several for one place, the most severe is kept; then the file's own, then the first caller's by path.
    """
    ordered = in_order(diagnostics)
    arriving = [found for found in ordered if belongs_elsewhere(found)]
    if not arriving:
        return ordered, {}
    real_path = cache(os.path.realpath)

    def identity(found: Diagnostic) -> tuple[object, ...]:
        return real_path(found.path), found.cell, found.line, found.column, found.code

    own = [found for found in ordered if not belongs_elsewhere(found)]
    standing = {identity(found): found for found in own}
    replaced, callers = set(), {}
    for found in sorted(arriving, key=lambda found: tuple(Severity).index(found.severity)):
        moved = at_place_to_edit(found)
        rival = standing.get(identity(moved))
        if rival is None or not rival.severity.is_at_least(moved.severity):
            replaced.add(rival)
            moved = moved if rival is None else moved._replace(path=rival.path, fix=rival.fix)
            standing[identity(moved)] = moved
            callers[moved] = found.path
    return in_order([*(found for found in own if found not in replaced), *callers]), callers


class Placement:
    """`checked` holds the files that were asked for, and `lines` gives a file's text."""

    def __init__(
        self, finder: SettingsFinder, checked: Collection[str], lines: Callable[[str], SourceLines] | None = None
    ) -> None:
        self._finder, self._checked, self._lines = finder, frozenset(checked), lines or cache(read_lines)
        self.callers: dict[Diagnostic, str] = {}
        """For each finding that `gather` moved, the file that led to it."""

    def wanted(self, diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
        """Without those that the settings or the baseline of the file to edit excuse. They stay at their callers."""
        kept: list[Diagnostic] = []
        by_file: dict[str, list[Diagnostic]] = {}
        for found in diagnostics:
            (by_file.setdefault(found.related[0].path, []) if belongs_elsewhere(found) else kept).append(found)
        for path, arriving in by_file.items():
            kept += self._wanted_in(path, arriving)
        return in_order(kept)

    def gather(self, diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
        gathered, self.callers = merged(self.wanted(diagnostics))
        return gathered

    def _wanted_in(self, path: str, arriving: list[Diagnostic]) -> list[Diagnostic]:
        folder_settings = self._finder.for_folder
        settings = folder_settings(os.path.dirname(path))
        arriving = [found for found in arriving if not is_ignored_in(path, found.code, found.name, settings)]
        if path not in self._checked:
            arriving = [found for found in arriving if not self._is_excluded(path, caller=found.path)]
        baselines = {settings.baseline, *(folder_settings(os.path.dirname(found.path)).baseline for found in arriving)}
        for file in sorted(filter(None, baselines)) if arriving else ():
            from mllint.engine.baseline import Baseline

            new = set(Baseline.read(file).new_findings(in_order(map(at_place_to_edit, arriving)), self._lines(path)))
            arriving = [found for found in arriving if at_place_to_edit(found) in new]
        return arriving

    def _is_excluded(self, path: str, caller: str) -> bool:
        """Naming a file in an excluded folder asks for what it causes there, too."""
        both = (self._finder.for_folder(os.path.dirname(file)) for file in (path, caller))
        return any(is_excluded(path, settings) and not is_excluded(caller, settings) for settings in both)
