"""Which files of a project import which, by their text alone. Only fixes ask, so it is worked out on first use."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from mllint.source.decoding import decode, read_bytes
from mllint.source.errors import SourceError
from mllint.source.locate import Locator
from mllint.source.reach import imported_modules

_MOST_FILES = 5000
_NOT_THE_PROJECTS = frozenset({"__pycache__", "node_modules", "site-packages"})


class Neighbours:
    """It errs towards yes: `import utils` counts for every `utils.py`, since a script may extend `sys.path`."""

    def __init__(self, locator: Locator, root: str, packages_only: bool) -> None:
        self._locator = locator
        self._imports: dict[str, list[tuple[str, str, int, bool]]] = defaultdict(list)
        self._imported: dict[str, set[str]] = defaultdict(set)
        self._files: dict[str, list[str]] = defaultdict(list)
        self.is_complete = True
        for count, path in enumerate(_sources(root, packages_only)):
            if count == _MOST_FILES:
                self.is_complete = False
                break
            self._files[_module_name(path)].append(path)
            for module, level, is_module in _imports_of(path, _stamp(path)):
                self._imports[module.rpartition(".")[2]].append((path, module, level, is_module))
                self._imported[path].add(module.rpartition(".")[2])

    def importers(self, path: str) -> list[str]:
        found = (
            importer
            for importer, module, level, is_module in self._imports.get(_module_name(path), ())
            if importer != path and (is_module or self._locator.find(importer, module, level).path == path)
        )
        return list(dict.fromkeys(found))

    def imported(self, path: str) -> list[str]:
        return [file for name in self._imported.get(path, ()) for file in self._files.get(name, ()) if file != path]


def around(locator: Locator, path: str) -> Neighbours:
    """Those of the file's project; without one, those of its folder and of the packages there."""
    project = locator.project_root(os.path.dirname(path))
    root = project or locator.roots(path)[0]
    if root not in locator.neighbours:
        locator.neighbours[root] = Neighbours(locator, root, packages_only=project is None)
    return locator.neighbours[root]


@lru_cache(maxsize=_MOST_FILES)
def _imports_of(path: str, stamp: object) -> tuple[tuple[str, int, bool], ...]:
    """Kept while the file is unchanged, since the editor asks again after every edit."""
    return tuple(imported_modules(text_of(path)))


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def text_of(path: str) -> str:
    try:
        return decode(read_bytes(path), path).text
    except SourceError:
        return ""


def _module_name(path: str) -> str:
    folder, name = os.path.split(os.path.splitext(path)[0])
    return os.path.basename(folder) if name == "__init__" else name


def _sources(root: str, packages_only: bool) -> Iterator[str]:
    for folder, inner, files in os.walk(root):
        if folder != root and ("pyvenv.cfg" in files or "conda-meta" in inner):
            inner.clear()
            continue
        inner[:] = sorted(name for name in inner if not name.startswith(".") and name not in _NOT_THE_PROJECTS)
        if packages_only:
            inner[:] = [name for name in inner if os.path.isfile(os.path.join(folder, name, "__init__.py"))]
        paths = (os.path.join(folder, name) for name in sorted(files) if name.endswith((".py", ".ipynb")))
        yield from filter(os.path.isfile, paths)
