"""The Python API, exported by the `mllint` package."""

import os
from collections.abc import Iterable
from typing import Any

from mllint.diagnostics import Diagnostic, Severity
from mllint.engine.discovery import discover
from mllint.engine.linter import Linter
from mllint.engine.placement import Placement
from mllint.engine.results import FixResult
from mllint.engine.runner import Runner
from mllint.engine.settings import SettingsError, SettingsFinder
from mllint.report import for_display

__all__ = ["Diagnostic", "FixResult", "SettingsError", "Severity", "fix_source", "lint_paths", "lint_source"]

Path = str | os.PathLike[str]


def lint_source(
    text: str, path: Path = "source.py", *, config: Path | None = None, isolated: bool = False, **settings: Any
) -> list[Diagnostic]:
    """Check `text` as if it were the file at `path`, which decides its settings and first-party imports.

    Further keywords override settings: `select=["MLL2"]`, `min_severity="warning"`. A wrong one raises SettingsError.
    """
    finder = _finder(config, isolated, settings)
    linter = _linter(text, path, finder)
    return for_display(Placement(finder, ()).gather(linter.lint_text(text, os.fspath(path)).diagnostics))


def lint_paths(
    paths: Path | Iterable[Path], *, config: Path | None = None, isolated: bool = False, **settings: Any
) -> list[Diagnostic]:
    """Check files and folders as the command does, but in this process and without the cache."""
    finder = _finder(config, isolated, settings)
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    files, failures = discover([os.fspath(path) for path in listed], finder)
    return for_display(Placement(finder, files).gather(Runner(finder).lint(files).diagnostics + failures))


def fix_source(
    text: str, path: Path = "source.py", *, config: Path | None = None, isolated: bool = False, **settings: Any
) -> FixResult:
    """Apply the safe fixes to `text`, and with `unsafe_fixes=True` the others too. No file is written."""
    finder = _finder(config, isolated, settings)
    linter = _linter(text, path, finder)
    result = linter.fix_text(text, os.fspath(path), unsafe=linter.settings.unsafe_fixes)
    return FixResult(
        result.text, for_display(result.fixed), for_display(Placement(finder, ()).gather(result.diagnostics))
    )


def _finder(config: Path | None, isolated: bool, settings: dict[str, Any]) -> SettingsFinder:
    file = None if config is None else os.fspath(config)
    return SettingsFinder(settings, config=file, isolated=isolated, describe=lambda key: f"`{key.replace('-', '_')}`")


def _linter(text: str, path: Path, finder: SettingsFinder) -> Linter:
    if not isinstance(text, str):
        raise TypeError(f"text must be a str, not {type(text).__name__}; to check a file, use lint_paths")
    return Linter(finder.for_path(os.fspath(path)))
