"""Settings, and which of them apply to a path."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from mllint.diagnostics import Severity

SETTINGS_FILES = ("mllint.toml", "pyproject.toml")


class SettingsError(ValueError):
    """A flag, setting, baseline or rule pack is wrong. The message names the cause."""


class Pattern(NamedTuple):
    """A gitignore-style pattern, relative to the folder where it was given."""

    base: str
    glob: str


class Settings(NamedTuple):
    """Rules are given by code, prefix or name. Paths are absolute."""

    file: str | None = None
    """Where these settings were read."""
    select: tuple[str, ...] | None = None
    extend_select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    extend_ignore: tuple[str, ...] = ()
    requested: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()
    """What flags selected and ignored. A flag outranks an equally specific entry in a file."""
    per_file_ignores: tuple[tuple[Pattern, tuple[str, ...]], ...] = ()
    min_severity: Severity = Severity.NOTE
    exclude: tuple[Pattern, ...] | None = None
    extend_exclude: tuple[Pattern, ...] = ()
    force_exclude: bool = False
    respect_gitignore: bool = True
    src: tuple[str, ...] = ()
    disable_noqa: bool = False
    unsafe_fixes: bool = False
    baseline: str | None = None
    preview: bool = False
    fail_on: Severity = Severity.NOTE
    libraries: tuple[str, ...] = ()


def find_settings(path: str) -> Settings:
    """The settings for a file or folder, freshly read. Raises SettingsError."""
    return SettingsFinder().for_path(path)


class SettingsFinder:
    """Gives each path the settings of the nearest file above it, with `overrides` (the flags) on top."""

    def __init__(
        self,
        overrides: Mapping[str, Any] | None = None,
        *,
        config: str | None = None,
        isolated: bool = False,
        use_baseline: bool = True,
        describe: Callable[[str], str] = "--{}".format,
    ) -> None:
        self._use_baseline, self._describe = use_baseline, describe
        self._overrides = {key: value for key, value in (overrides or {}).items() if value is not None}
        self._by_folder: dict[str, Settings] = {}
        self._defaults = self._overridden(Settings())
        self._fixed = self._defaults if isolated else None
        if config is not None:
            self._fixed = self._load(os.path.abspath(config))
            if self._fixed is None:
                raise SettingsError(f"{config} has no [tool.mllint] table")

    @classmethod
    def always(cls, settings: Settings) -> SettingsFinder:
        finder = cls()
        finder._fixed = settings
        return finder

    def for_path(self, path: str) -> Settings:
        path = os.path.abspath(path)
        return self.for_folder(path if os.path.isdir(path) else os.path.dirname(path))

    def for_folder(self, folder: str) -> Settings:
        if self._fixed is not None:
            return self._fixed
        unsettled = []
        settings = self._by_folder.get(folder)
        while settings is None:
            unsettled.append(folder)
            parent = os.path.dirname(folder)
            settings = self._own(folder) or (self._defaults if parent == folder else self._by_folder.get(parent))
            folder = parent
        self._by_folder.update(dict.fromkeys(unsettled, settings))
        return settings

    def _own(self, folder: str) -> Settings | None:
        for name in SETTINGS_FILES:
            file = os.path.join(folder, name)
            if os.path.isfile(file) and (settings := self._load(file)) is not None:
                return settings
        return None

    def _load(self, file: str) -> Settings | None:
        from mllint.engine.settings_file import read_settings

        settings = read_settings(file)
        return None if settings is None else self._overridden(settings)

    def _overridden(self, settings: Settings) -> Settings:
        if self._overrides:
            settings = self._with_flags(settings)
        return settings if self._use_baseline else settings._replace(baseline=None)

    def _with_flags(self, settings: Settings) -> Settings:
        from mllint.engine.settings_file import parse_options

        flags = parse_options(self._overrides, os.getcwd(), self._describe)
        flags["requested"] = flags.get("select", ()) + flags.get("extend_select", ())
        flags["refused"] = flags.get("ignore", ()) + flags.get("extend_ignore", ())
        if "select" in flags:
            settings = settings._replace(extend_select=())
        for field in ("extend_select", "extend_ignore", "extend_exclude"):
            flags[field] = getattr(settings, field) + flags.get(field, ())
        return settings._replace(**flags)
