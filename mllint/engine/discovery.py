"""Turns the paths that the user named into the files to check."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from mllint.diagnostics import Diagnostic
from mllint.engine.patterns import is_matched, is_within_match
from mllint.engine.run_rules import failure
from mllint.engine.settings import Pattern, Settings, SettingsFinder
from mllint.engine.tracked import tracked_paths
from mllint.source.decoding import read_bytes
from mllint.source.errors import SourceError
from mllint.source.lines import LINE_END

DEFAULT_EXCLUDE = (
    ".direnv",
    ".eggs",
    ".ipynb_checkpoints",
    ".nox",
    ".pixi",
    ".tox",
    ".venv",
    "__pypackages__",
    "_build",
    "dist-packages",
    "node_modules",
    "site-packages",
    "venv",
)
_NEVER_ENTERED = frozenset({".git", ".hg", ".svn", "__pycache__", "__MACOSX", ".mllint_cache", ".mypy_cache"})
_ENVIRONMENT_MARKERS = frozenset({"pyvenv.cfg", "conda-meta"})
_SUFFIXES = (".py", ".pyw", ".ipynb")
_SIDECAR_PREFIXES = ("._", ".#", ".~")  # macOS resource forks, Emacs locks, Jupyter's half-written saves


class Discovered(NamedTuple):
    files: list[str]
    """Absolute, sorted, and each file once however many names it has."""
    failures: list[Diagnostic]


def discover(paths: Iterable[str], finder: SettingsFinder) -> Discovered:
    files: set[str] = set()
    failures: list[Diagnostic] = []
    for path in map(os.path.abspath, paths):
        settings = finder.for_path(path)
        if settings.force_exclude and is_excluded(path, settings):
            continue
        files.update(_walk(path, finder, failures) if os.path.isdir(path) else [path])
    links = {file for file in files if os.path.islink(file)}
    real_folders = {folder: os.path.realpath(folder) for folder in set(map(os.path.dirname, files))}
    by_identity: dict[str, str] = {}
    for file in sorted(files, key=lambda file: (file in links, file)):
        folder, name = os.path.split(file)
        identity = os.path.realpath(file) if file in links else os.path.join(real_folders[folder], name)
        by_identity.setdefault(identity, file)
    return Discovered(sorted(by_identity.values()), failures)


def is_excluded(path: str, settings: Settings) -> bool:
    """Whether `exclude` or `extend-exclude` covers a path that was named directly."""
    base = os.path.dirname(settings.file) if settings.file else os.getcwd()
    return is_within_match(_exclusions(settings, base), path, os.path.isdir(path))


def _exclusions(settings: Settings, base: str) -> tuple[Pattern, ...]:
    if settings.exclude is not None:
        return settings.exclude + settings.extend_exclude
    return tuple(Pattern(base, name) for name in DEFAULT_EXCLUDE) + settings.extend_exclude


def _walk(top: str, finder: SettingsFinder, failures: list[Diagnostic]) -> Iterator[str]:
    """Links to folders are not followed, so there are no loops."""
    tracked = cache(tracked_paths)  # git is asked only once something matches a pattern
    pending = [(top, *_inherited_ignores(top), False)]
    while pending:
        folder, repository, ignores, folder_is_ignored = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in listing}
        except OSError as error:
            failures.append(failure("MLL901", f"cannot read the folder: {error.strerror}", folder))
            continue
        if folder != top and not _ENVIRONMENT_MARKERS.isdisjoint(entries):
            continue
        settings = finder.for_folder(folder)
        if ".git" in entries:
            repository, ignores, folder_is_ignored = folder, _repository_ignores(folder), False
        if ".gitignore" in entries:
            ignores += _read_ignores(folder, ".gitignore")
        # A pattern such as `tests` is a name at any depth, also in a folder outside the one it was given in.
        exclusions = [_rebased(pattern, top) for pattern in _exclusions(settings, top)]
        for name, is_folder in entries.items():
            if name in _NEVER_ENTERED or not (is_folder or _is_source(name)):
                continue
            path = os.path.join(folder, name)
            if is_matched(exclusions, path, is_folder):
                continue
            is_ignored = settings.respect_gitignore and (folder_is_ignored or is_matched(ignores, path, is_folder))
            if is_ignored and not (repository and path in tracked(repository)):
                continue
            if is_folder:
                pending.append((path, repository, ignores, is_ignored))
            elif not os.path.isdir(path):
                yield path


def _is_source(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES) and not name.startswith(_SIDECAR_PREFIXES)


def _rebased(pattern: Pattern, top: str) -> Pattern:
    return pattern if "/" in pattern.glob.rstrip("/") else Pattern(top, pattern.glob)


def _inherited_ignores(top: str) -> tuple[str | None, tuple[Pattern, ...]]:
    """The repository, and the patterns above `top`: up to its root, or without one, up to the working directory."""
    repository = None
    above: list[str] = []
    ignores: tuple[Pattern, ...] = ()
    folder = top
    while not os.path.exists(os.path.join(folder, ".git")):
        if os.path.dirname(folder) == folder:
            inside = os.path.join(os.getcwd(), "")
            above = [parent for parent in above if os.path.join(parent, "").startswith(inside)]
            break
        folder = os.path.dirname(folder)
        above.append(folder)
    else:
        repository, ignores = folder, _repository_ignores(folder)
    inherited = (*ignores, *(pattern for parent in above[::-1] for pattern in _read_ignores(parent, ".gitignore")))
    # Naming an ignored folder asks for its contents, which a pattern such as `data/**` would hide.
    return repository, () if is_within_match(inherited, top, is_folder=True) else inherited


def _repository_ignores(root: str) -> tuple[Pattern, ...]:
    return _read_ignores(root, os.path.join(".git", "info", "exclude"))


def _read_ignores(folder: str, name: str) -> tuple[Pattern, ...]:
    try:
        data = read_bytes(os.path.join(folder, name))
        text = data.decode(json.detect_encoding(data), "surrogateescape")  # PowerShell's `>` writes UTF-16
    except (SourceError, UnicodeError):
        return ()
    globs = (re.sub(r"(?<!\\) +$", "", line) for line in LINE_END.split(text) if not line.startswith("#"))
    return tuple(Pattern(folder, glob) for glob in globs if glob.strip("!/"))
