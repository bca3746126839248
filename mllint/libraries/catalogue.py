"""Finds what the models say of a qualified name. A library's folder is read on its first use."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from importlib import import_module

from mllint.domain import operations
from mllint.domain.rows import Row
from mllint.libraries.model_file import ModelFile

_FOLDER = os.path.dirname(__file__)
_WILDCARD = re.compile(r"[*\[]")


@cache
def built_in_packages() -> frozenset[str]:
    folders = (name for name in os.listdir(_FOLDER) if os.path.isfile(os.path.join(_FOLDER, name, "model.toml")))
    return frozenset(folders) - {"python", "shared"}


@cache
def _built_in(folder: str) -> ModelFile:
    if os.path.isfile(os.path.join(_FOLDER, folder, "hooks.py")):
        import_module(f"{__package__}.{folder}.hooks")
    return ModelFile(os.path.join(_FOLDER, folder, "model.toml"))


def _matching(name: str, keys: Iterable[str]) -> str | None:
    """The first pattern that fits. A wildcard stays within one part of the name."""
    dots = name.count(".")
    return next(
        (key for key in keys if key.count(".") == dots and _WILDCARD.search(key) and fnmatchcase(name, key)), None
    )


class Catalogue:
    def __init__(self) -> None:
        self._canonical: dict[str, str] = {}
        self._rows: dict[str, Row | None] = {}
        self._conventions: dict[str, Row] = {}

    def has_model(self, package: str) -> bool:
        return package in built_in_packages()

    def files(self, name: str) -> list[ModelFile]:
        """The models that describe a name's package."""
        package = name.partition(".")[0]
        if package in sys.stdlib_module_names:
            return [_built_in("python")]
        return [_built_in(package)] if package in built_in_packages() else []

    def canonical(self, name: str) -> str:
        if name not in self._canonical:
            keys = (
                (file, name if name in file.aliases else _matching(name, file.aliases)) for file in self.files(name)
            )
            self._canonical[name] = next((file.aliases[key] for file, key in keys if key), name)
        return self._canonical[name]

    def row(self, name: str) -> Row | None:
        if name not in self._rows:
            self._rows[name] = None  # a class that is its own base has none
            self._rows[name] = self._find(name)
        return self._rows[name]

    def _find(self, name: str) -> Row | None:
        for file in self.files(name):
            if key := name if name in file.entries else _matching(name, file.entries):
                return file.row(key, self.row)
        owner, _, member = name.rpartition(".")
        row = self.row(owner) if "." in owner else None
        return row and row.members.get(member)

    def convention(self, method: str) -> Row | None:
        """What a method of this name is taken to do when nothing more is known."""
        shared = _built_in("shared")
        if method in shared.methods and method not in self._conventions:
            self._conventions[method] = shared.method_row(method)
        return self._conventions.get(method)

    def array_library(self, namespace: str) -> str | None:
        """The array library behind a module of array functions."""
        return next((file.arrays[namespace] for file in self.files(namespace) if namespace in file.arrays), None)

    def exports(self, name: str) -> bool:
        namespace, _, last = name.rpartition(".")
        is_operation = operations.SYNONYMS.get(last, last) in operations.EFFECTS and self.array_library(namespace)
        is_named = any(name in file.entries for file in self.files(name))
        return bool(is_operation or is_named or self.array_library(name))

    def is_pure(self, name: str) -> bool:
        return any(name.startswith(file.pure) for file in self.files(name))


BUILT_IN = Catalogue()
