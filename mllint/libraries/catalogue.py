"""Finds what the models say of a qualified name. A library's folder is read on its first use."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from importlib import import_module

from mllint.domain import operations
from mllint.domain.kinds import ARRAY_LIBRARIES
from mllint.domain.rows import Row
from mllint.libraries.model_file import ModelError, ModelFile

FOLDER = os.path.dirname(__file__)


@cache
def built_in_packages() -> frozenset[str]:
    folders = (name for name in os.listdir(FOLDER) if os.path.isfile(os.path.join(FOLDER, name, "model.toml")))
    return frozenset(folders) - {"python", "shared"}


@cache
def built_in(folder: str) -> list[ModelFile]:
    """A library's model, then the names that were generated from its source."""
    if os.path.isfile(os.path.join(FOLDER, folder, "hooks.py")):
        import_module(f"{__package__}.{folder}.hooks")
    paths = (os.path.join(FOLDER, folder, name) for name in ("model.toml", "names.toml"))
    return [ModelFile(path) for path in paths if os.path.isfile(path)]


def matching(name: str, keys: Iterable[str]) -> str | None:
    """The first pattern that fits. A wildcard stays within one part of the name."""
    dots = name.count(".")
    fitting = (key for key in keys if key.count(".") == dots and fnmatchcase(name, key))
    return next(fitting, None)


class Catalogue:
    """The built-in models, under the users' own. Those are checked whole at once, and raise ModelError."""

    def __init__(self, paths: Sequence[str] = ()) -> None:
        self._canonical: dict[str, str] = {}
        self._rows: dict[str, Row | None] = {}
        self._conventions: dict[str, Row] = {}
        self._own = [ModelFile(path) for path in paths]
        self.own_packages = frozenset(package for file in self._own for package in file.packages)
        for file in self._own:
            self.check(file)

    def check(self, file: ModelFile) -> None:
        for library in set(file.arrays.values()) - ARRAY_LIBRARIES:
            raise ModelError(f"{file.path}: arrays `{library}`: use one of {', '.join(sorted(ARRAY_LIBRARIES))}")
        for name in file.methods:
            file.method_row(name)
        for name, (section, _) in file.entries.items():
            if "." not in name:
                raise ModelError(
                    f'{file.path}: {section} `{name}`: give the qualified name in quotes, as "package.name"'
                )
            row = file.row(name, self.base_class)
            for part in (row, *row.members.values()):
                for made in (part.returns, part.value):
                    if isinstance(made, str) and "." in made and self.base_class(made) is None:
                        raise ModelError(f"{file.path}: {section} `{part.name}`: no model has the class `{made}`")

    def has_model(self, package: str) -> bool:
        return package in built_in_packages() or package in self.own_packages

    def files(self, name: str) -> list[ModelFile]:
        """The models that describe a name's package."""
        package = name.partition(".")[0]
        folder = "python" if package in sys.stdlib_module_names else package if package in built_in_packages() else None
        files = built_in(folder) if folder else []
        return [file for file in self._own if package in file.packages] + files if self._own else files

    def canonical(self, name: str) -> str:
        if name not in self._canonical:
            keys = (
                (file, name if name in file.aliases else matching(name, file.alias_patterns))
                for file in self.files(name)
            )
            target = next((file.aliases[key] for file, key in keys if key), name)
            self._canonical[name] = target[:-1] + name.rpartition(".")[2] if target.endswith(".*") else target
        return self._canonical[name]

    def resolve(self, path: str) -> str:
        """The canonical name behind any import path."""
        name = ""
        for part in path.split("."):
            name = self.canonical(f"{name}.{part}" if name else part)
        return name

    def base_class(self, path: str) -> Row | None:
        row = self.row(self.resolve(path))
        return row if row and row.is_class else None

    def row(self, name: str) -> Row | None:
        if name not in self._rows:
            self._rows[name] = None  # a class that is its own base has none
            row = self._find(name)
            self._rows[name] = row and self._with_signatures(name, row)
        return self._rows[name]

    def _find(self, name: str) -> Row | None:
        for file in self.files(name):
            if key := name if name in file.entries else matching(name, file.entry_patterns):
                return file.row(key, self.base_class)
        owner, _, member = name.rpartition(".")
        row = self.row(owner) if "." in owner else None
        return row and row.members.get(member)

    def _with_signatures(self, name: str, row: Row) -> Row:
        signature = next((file.signatures[name] for file in self.files(name) if name in file.signatures), None)
        members = {key: self._with_signatures(f"{name}.{key}", member) for key, member in row.members.items()}
        return row._replace(members=members, parameters=tuple(signature.split()) if signature else row.parameters)

    def convention(self, method: str) -> Row | None:
        """What a method of this name is taken to do when nothing more is known."""
        if method not in self._conventions:
            file = next((file for file in (*self._own, *built_in("shared")) if method in file.methods), None)
            if file is None:
                return None
            self._conventions[method] = file.method_row(method)
        return self._conventions[method]

    def class_called(self, names: Iterable[str]) -> Row | None:
        """The class that an unknown object is taken to have when it goes by one of these names."""
        files = (*self._own, *built_in("shared"))
        return next((self.row(f.receivers[name]) for name in names for f in files if name in f.receivers), None)

    def array_library(self, namespace: str) -> str | None:
        """The array library behind a module of array functions."""
        return next((file.arrays[namespace] for file in self.files(namespace) if namespace in file.arrays), None)

    def exports(self, name: str) -> bool:
        namespace, _, last = name.rpartition(".")
        is_operation = operations.SYNONYMS.get(last, last) in operations.EFFECTS and self.array_library(namespace)
        is_named = any(name in file.entries or name in file.signatures for file in self.files(name))
        return bool(is_operation or is_named or self.array_library(name))

    def is_pure(self, name: str) -> bool:
        return any(name.startswith(file.pure) for file in self.files(name))


BUILT_IN = Catalogue()
