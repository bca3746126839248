"""Finds and reads first-party modules by looking at the file system alone: nothing is imported."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from mllint.source.decoding import decode, digest, read_bytes
from mllint.source.ecosystem import FRAMEWORKS
from mllint.source.errors import SourceError

if TYPE_CHECKING:
    from mllint.source.neighbours import Neighbours

_ROOT_MARKERS = ("pyproject.toml", "mllint.toml", "setup.py", "setup.cfg", ".git", ".hg")
_INSTALL_FOLDERS = ("site-packages", "dist-packages")
_WELL_KNOWN = FRAMEWORKS | sys.stdlib_module_names | {"numpy", "pandas", "scipy", "sklearn"}


class Located(NamedTuple):
    path: str | None
    """The `.py` or `__init__.py` file, or the directory of a namespace package."""
    missing: tuple[str, ...]
    """Paths probed in vain: if one appears, the answer may change."""


class Locator:
    """`src` lists extra import roots. `overlays` maps absolute paths to unsaved text, and is read live, not copied."""

    def __init__(self, src: Sequence[str] = (), overlays: Mapping[str, str] | None = None) -> None:
        self._src = tuple(os.path.abspath(folder) for folder in src)
        self._overlays: Mapping[str, str] = {} if overlays is None else overlays
        self._roots: dict[str, tuple[str, ...]] = {}
        self._project_roots: dict[str, str | None] = {}
        self._found: dict[tuple[str, str, int], Located] = {}
        self._children: dict[tuple[str, str], Located] = {}
        self.neighbours: dict[str, Neighbours] = {}
        self.digests: dict[str, str | None] = {}
        """What each file held when it was read: empty if unreadable, None if two reads disagreed."""

    def clear(self) -> None:
        for memo in (self._roots, self._project_roots, self._found, self._children, self.neighbours):
            memo.clear()

    def read(self, path: str) -> str:
        text = self._overlays.get(path)
        return decode(self.read_bytes(path), path).text if text is None else text.removeprefix("\ufeff")

    def read_bytes(self, path: str) -> bytes:
        try:
            data = read_bytes(path)
        except SourceError:
            self._remember(path, "")
            raise
        self._remember(path, digest(data))
        return data

    def _remember(self, path: str, seen: str) -> None:
        self.digests[path] = seen if self.digests.get(path, seen) == seen else None

    def roots(self, importer: str) -> tuple[str, ...]:
        """Where the absolute imports of `importer` are looked up, in order."""
        folder = os.path.dirname(importer)
        if folder not in self._roots:
            self._roots[folder] = self._find_roots(folder)
        return self._roots[folder]

    def find(self, importer: str, module: str, level: int = 0) -> Located:
        """The module that `from <level dots><module> import ...` means in the file `importer`."""
        key = (os.path.dirname(importer), module, level)
        if key not in self._found:
            parts = module.split(".") if module else []
            self._found[key] = self._relative(importer, parts, level) if level else self._absolute(importer, parts)
        return self._found[key]

    def _find_roots(self, folder: str) -> tuple[str, ...]:
        in_package = self._is_package(folder)
        roots = [] if in_package else [folder]
        above = folder if in_package else os.path.dirname(folder)  # a folder of a package may lack `__init__.py`
        if self._is_package(above):
            while self._is_package(above) and above != os.path.dirname(above):
                above = os.path.dirname(above)
            roots.append(above)
        project = self.project_root(folder)
        if project is not None:
            roots += [project, os.path.join(project, "src")]
        return tuple(dict.fromkeys([*roots, *self._src, folder]))

    def project_root(self, folder: str) -> str | None:
        if folder not in self._project_roots:
            parent = os.path.dirname(folder)
            if any(os.path.exists(os.path.join(folder, marker)) for marker in _ROOT_MARKERS):
                self._project_roots[folder] = folder
            else:
                self._project_roots[folder] = None if parent == folder else self.project_root(parent)
        return self._project_roots[folder]

    def _is_package(self, folder: str) -> bool:
        return self._is_file(os.path.join(folder, "__init__.py"))

    def _is_file(self, path: str) -> bool:
        return path in self._overlays or os.path.isfile(path)

    def _relative(self, importer: str, parts: list[str], level: int) -> Located:
        folder = importer
        for _ in range(level):
            folder = os.path.dirname(folder)
        if parts:
            return self._descend(folder, parts)
        initializer = os.path.join(folder, "__init__.py")
        return Located(initializer, ()) if self._is_file(initializer) else Located(folder, (initializer,))

    def _absolute(self, importer: str, parts: list[str]) -> Located:
        missing: list[str] = []
        namespace = None
        for root in self.roots(importer) if parts else ():
            if not self._may_provide(root, parts[0], importer):
                continue
            top = self._child(root, parts[0])
            is_regular = top.path is not None and top.path.endswith(".py")
            if not is_regular and parts[0] in _WELL_KNOWN:  # an installed package beats a bare folder of its name
                missing += top.missing
                continue
            found = self._descend(root, parts)
            missing += found.missing
            if found.path is not None and (is_regular or found.path.endswith(".py")):
                return Located(found.path, tuple(missing))
            namespace = namespace or found.path
        if namespace is None and parts and (checkout := self._checkout_of(importer, parts[0])) is not None:
            found = self._descend(checkout, parts[1:]) if parts[1:] else self._child(checkout, "__init__")
            return Located(found.path, (*missing, *found.missing))
        return Located(namespace, tuple(missing))

    def _checkout_of(self, importer: str, package: str) -> str | None:
        """A repository that is itself the package, in a folder named after it, such as `speech-main`."""
        root = self.project_root(os.path.dirname(importer))
        is_named = root is not None and package in re.split(r"\W+", os.path.basename(root))
        return root if root and is_named and package not in _WELL_KNOWN and self._is_package(root) else None

    def _may_provide(self, root: str, name: str, importer: str) -> bool:
        if os.path.basename(root) in _INSTALL_FOLDERS:
            return importer.startswith(os.path.join(root, name, ""))
        # Inside a package, `import torch` does not mean the sibling `torch.py`.
        return name not in _WELL_KNOWN or not self._is_package(root)

    def _descend(self, folder: str, parts: list[str]) -> Located:
        missing: list[str] = []
        for index, name in enumerate(parts, 1):
            child = self._child(folder, name)
            missing += child.missing
            folder = os.path.join(folder, name)
            if child.path is None or (index < len(parts) and child.path == folder + ".py"):
                return Located(None, tuple(missing))
        return Located(child.path, tuple(missing))

    def _child(self, folder: str, name: str) -> Located:
        if (folder, name) not in self._children:
            self._children[folder, name] = self._probe(os.path.join(folder, name))
        return self._children[folder, name]

    def _probe(self, base: str) -> Located:
        initializer, module = os.path.join(base, "__init__.py"), base + ".py"
        if self._is_file(initializer):
            return Located(initializer, ())
        if self._is_file(module):
            return Located(module, (initializer,))
        if os.path.isdir(base):
            return Located(base, (initializer, module))
        return Located(None, (base, module))
