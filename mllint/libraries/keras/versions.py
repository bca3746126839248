"""Keras 2 or Keras 3, which differ in what a layer tracks."""

from __future__ import annotations

import re
from collections.abc import Set
from typing import TYPE_CHECKING

from mllint.libraries.shared.requirements import BOUND, declarations

if TYPE_CHECKING:
    from mllint.source.project import Imports

_ONLY_IN_2 = frozenset({"tf_keras", "tensorflow.python.keras", "tensorflow.compat.v1", "keras.engine"})
_ONLY_IN_3 = frozenset({"keras.ops", "keras.random", "keras.src", "keras.Variable", "keras.config"})
_IN_BOTH = frozenset({"tensorflow.keras", "keras.backend"})
"""How code of either age is written."""
_REQUIREMENT = re.compile(
    r"""(?im)(?:^|[\s"'\[,])(keras|tensorflow)(?:[-_](?:gpu|cpu|macos))?(?:\[[\w,-]*\])?\s*(?:=\s*["'])?"""
    r"((?:\s*,?\s*(?:[<>=~^]=?)\s*\d[\d.*]*|\d[\d.*]*(?=[\"']))+)"
)
_FIRST_WITH_KERAS_3 = {"keras": (3, 0), "tensorflow": (2, 16)}


def major_version(path: str, spellings: Set[str], imports: Imports) -> int | None:
    """By what the file imports, then by what its project requires. None when neither tells."""
    if spellings & _ONLY_IN_2:
        return 2
    if spellings & _ONLY_IN_3:
        return 3
    declared = {version for text in declarations(path, imports) for version in _declared(text)}
    if declared:
        return declared.pop() if len(declared) == 1 else None
    return None if spellings & _IN_BOTH else 3


def _declared(text: str) -> set[int]:
    versions = set()
    for package, bounds in _REQUIREMENT.findall(text):
        first = _FIRST_WITH_KERAS_3[package.lower()]
        for operator, major, minor in BOUND.findall(bounds):
            bound = (int(major), int(minor or 0))
            if bound >= first and not operator.startswith("<"):
                versions.add(3)
            elif (bound < first and not operator.startswith(">")) or (bound, operator) == (first, "<"):
                versions.add(2)
    return versions
