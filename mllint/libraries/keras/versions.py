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
_FIRST_EAGER = {"keras": (2, 4), "tensorflow": (2, 0)}
_ONLY_IN_TENSORFLOW_1 = frozenset(f"tensorflow.{name}" for name in ("ConfigProto", "Session", "contrib", "placeholder"))
_ONLY_WITH_GRAPHS = frozenset(
    {"keras.backend.tensorflow_backend", "tensorflow.disable_eager_execution", "tensorflow.disable_v2_behavior"}
)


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


def is_shown_to_be_3(path: str, spellings: Set[str], imports: Imports) -> bool:
    """Without the guess that code which has no mark of either age is new."""
    return major_version(path, {*spellings, *_IN_BOTH}, imports) == 3


def runs_graphs(path: str, spellings: Set[str], imports: Imports) -> bool:
    """Whether TensorFlow 1, multi-backend Keras 2 or switched-off eager execution is shown."""
    if spellings & _ONLY_WITH_GRAPHS or (spellings & _ONLY_IN_TENSORFLOW_1 and "tensorflow.compat.v1" not in spellings):
        return True
    return not spellings & _ONLY_IN_3 and any(
        not operator.startswith(">") and (int(major), int(minor or 0)) < _FIRST_EAGER[package.lower()]
        for text in declarations(path, imports)
        for package, bounds in _REQUIREMENT.findall(text)
        if package.lower() == "tensorflow" or "tensorflow.keras" not in spellings
        for operator, major, minor in BOUND.findall(bounds)
        if operator != "^" and (minor or major == "1")
    )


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
