"""First-party files: parsed once per process, and recorded as dependencies of the file that needed them."""

from __future__ import annotations

import os
import re
from collections.abc import Container
from contextlib import suppress

from mllint.source import collector
from mllint.source.deferred import DeferringTree, deferring_tree
from mllint.source.errors import SourceError
from mllint.source.locate import Locator
from mllint.source.parsing import parse
from mllint.source.stars import Outline, outline_of
from mllint.source.tree import Tree

# A tree takes about a hundred times its text in memory.
_MOST_SPARE_CHARACTERS = 1_000_000
_FILES_REMEMBERED = 20
_DECORATOR = re.compile(r"@(\w+)")


class Project:
    """Parsed files. A tree that one of the last few checked files imported is always kept, since their neighbours will
    want it too. Of the others, the most recently used stay, within a limit."""

    def __init__(self, locator: Locator, expected: Container[str] = ()) -> None:
        """The `expected` files will be checked soon, so they are parsed whole even when they are first imported."""
        self.locator, self._expected = locator, expected
        self._trees: dict[str, Tree] = {}
        self._decorators: dict[str, frozenset[str]] = {}
        self._checks = 0
        self._last_imported: dict[str, int] = {}
        """For each file that was imported, the number of the last check that did."""

    def imported_tree(self, path: str) -> Tree:
        self._last_imported[path] = self._checks
        return self._current(path, self.locator.read(path), is_whole=path in self._expected)

    def tree(self, path: str, text: str) -> Tree:
        """The tree of the file that is checked next."""
        self._checks += 1
        self._drop_spare_trees()
        with collector.sparing():
            return self._current(path, text, is_whole=True)

    def forget(self, path: str) -> None:
        self._trees.pop(path, None)
        self._decorators.pop(path, None)

    def decorators(self, path: str) -> frozenset[str]:
        """The first name of each, by the text. A registry asks this of hundreds of files, for every checked file."""
        if path not in self._decorators:
            self._decorators[path] = frozenset(_DECORATOR.findall(self.locator.read(path)))
        return self._decorators[path]

    def _current(self, path: str, text: str, *, is_whole: bool) -> Tree:
        tree = self._trees.pop(path, None)
        if tree is None or tree.text != text or (is_whole and type(tree) is DeferringTree):
            tree = Tree(path, text, parse(text)) if is_whole else deferring_tree(path, text)
        self._trees[path] = tree
        return tree

    def _drop_spare_trees(self) -> None:
        recent = self._checks - _FILES_REMEMBERED
        spare = [path for path in self._trees if self._last_imported.get(path, recent) <= recent]
        characters = sum(len(self._trees[path].text) for path in spare)
        # Those that no file has imported go first: most files are needed only once.
        for path in sorted(spare, key=self._last_imported.__contains__):
            if characters <= _MOST_SPARE_CHARACTERS:
                break
            characters -= len(self._trees.pop(path).text)


class Imports:
    """One file's view of the project."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.dependencies: set[str] = set()
        self.missing: set[str] = set()
        self.resolved = True
        self._trees: dict[str, Tree | None] = {}
        self._texts: dict[str, str] = {}
        self._outlines: dict[str, Outline] = {}

    def find(self, importer: str, module: str, level: int = 0) -> str | None:
        located = self.project.locator.find(importer, module, level)
        self.missing.update(located.missing)
        if located.path is None and level:
            self.resolved = False
        return located.path

    def find_submodule(self, package: str, name: str) -> str | None:
        """`package` is an `__init__.py` or the folder of a namespace package."""
        if os.path.basename(package) != "__init__.py":
            if package.endswith(".py"):
                return None
            package = os.path.join(package, "__init__.py")
        located = self.project.locator.find(package, name, 1)
        self.missing.update(located.missing)
        return located.path

    def data_file(self, importer: str, relative: str) -> tuple[str, bytes] | None:
        """The path and content of a file that is not Python, beside `importer` or in one of its import roots."""
        locator = self.project.locator
        for folder in dict.fromkeys((os.path.dirname(importer), *locator.roots(importer))):
            path = os.path.normpath(os.path.join(folder, relative))
            if not os.path.isfile(path):
                self.missing.add(path)
                continue
            self.dependencies.add(path)
            with suppress(SourceError):
                return path, locator.read_bytes(path)
        return None

    def find_quietly(self, importer: str, module: str, level: int) -> str | None:
        """The same for an import that may not exist, so that missing it leaves nothing unresolved."""
        located = self.project.locator.find(importer, module, level)
        self.missing.update(located.missing)
        return located.path

    def text(self, path: str) -> str:
        """A file's text, for tests that spare parsing it. Empty if there is none."""
        if path.endswith(".py") and path not in self._texts:
            self.dependencies.add(path)
            try:
                self._texts[path] = self.project.locator.read(path)
            except SourceError:
                self.resolved, self._texts[path] = False, ""
        return self._texts.get(path, "")

    def decorators(self, path: str) -> frozenset[str]:
        if path.endswith(".py"):
            self.dependencies.add(path)
            with suppress(SourceError):
                return self.project.decorators(path)
            self.resolved = False
        return frozenset()

    def outline(self, path: str) -> Outline:
        if path not in self._outlines:
            self._outlines[path] = outline_of(self.text(path))
        return self._outlines[path]

    def tree(self, path: str) -> Tree | None:
        if path not in self._trees:
            self._trees[path] = self._load(path) if path.endswith(".py") else None
        return self._trees[path]

    def _load(self, path: str) -> Tree | None:
        self.dependencies.add(path)
        try:
            return self.project.imported_tree(path)
        except SourceError:
            self.resolved = False
            return None
