"""The flake8 plugin. flake8 imports it on every start, so the engine is imported only when a file is checked."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from argparse import Namespace

    from mllint.engine.linter import Linter
    from mllint.engine.settings import Settings


class Plugin:
    # flake8 passes arguments by name, and `tree` is what makes it call a plugin once per file.
    def __init__(self, tree: object, filename: str, lines: Sequence[str], options: Namespace) -> None:
        self._path = os.path.abspath(filename)
        self._lines = lines
        self._options = options

    def run(self) -> Iterator[tuple[int, int, str, type[Plugin]]]:
        from mllint.engine.discovery import is_excluded
        from mllint.engine.placement import Placement, belongs_elsewhere
        from mllint.engine.settings import SettingsError, SettingsFinder
        from mllint.report import display_path
        from mllint.report.terminal import printable

        try:
            finder = SettingsFinder()
            settings = finder.for_path(self._path)
            if is_excluded(self._path, settings):
                return
            with _collector_paused():
                result = _linter(self._with_flags(settings)).lint_text("".join(self._lines), self._path)
            wanted = Placement(finder, ()).wanted(result.diagnostics)
        except SettingsError as error:  # raising would end the run for every other plugin too
            yield 1, 0, f"MLL901 not checked: {printable(str(error))}", Plugin
            return
        for found in wanted:  # flake8 can show only this file, so the message names any other
            place = found.related[0] if belongs_elsewhere(found) else None
            where = f" (at {display_path(place.path)}:{place.line})" if place else ""
            yield found.line, found.column - 1, f"{found.code} {printable(found.message + where)}", Plugin

    def _with_flags(self, settings: Settings) -> Settings:
        """flake8 filters what it is given, so only flags that ask for more findings need passing on."""
        from mllint.engine.registry import all_rules

        named = {*(self._options.select or ()), *(self._options.extend_select or ())}
        opted_in = tuple(rule.code for rule in all_rules() if rule.code in named) if named else ()
        return settings._replace(
            extend_select=settings.extend_select + opted_in,
            disable_noqa=settings.disable_noqa or self._options.disable_noqa,
        )


@contextmanager
def _collector_paused() -> Iterator[None]:
    """The cycle collector would take nearly half of the time of a parse."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def _linter(settings: Settings) -> Linter:
    from mllint.engine.linter import Linter

    return Linter(settings)
