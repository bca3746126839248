"""Since Lightning 2.2, `fit` no longer calls `train()` on the model."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from mllint.libraries.shared.requirements import BOUND, declarations

if TYPE_CHECKING:
    from mllint.source.project import Imports
    from mllint.source.tree import Tree

_REQUIREMENT = re.compile(
    r"""(?im)(?:^|[\s"'\[,])(?:pytorch[-_])?lightning(?:\[[\w,-]*\])?\s*(?:=\s*["'])?"""
    r"((?:\s*,?\s*(?:[<>=~^]=?)\s*\d[\d.*]*|\d[\d.*]*(?=[\"']))+)"
)
_NEW_IMPORT = re.compile(r"(?m)^\s*(?:import|from) lightning\b")
_FIRST = (2, 2)


def keeps_modes(tree: Tree, imports: Imports) -> bool:
    """By what the project requires, then by the package's newer name."""
    bounds = [
        (operator, (int(major), int(minor or 0)))
        for text in declarations(tree.path, imports)
        for required in _REQUIREMENT.findall(text)
        for operator, major, minor in BOUND.findall(required)
    ]
    for operator, bound in bounds:
        if (bound < _FIRST and not operator.startswith(">")) or (bound, operator) == (_FIRST, "<"):
            return False
    has_new_name = _NEW_IMPORT.search(tree.text) is not None
    return has_new_name or any(bound >= _FIRST and "<" not in operator for operator, bound in bounds)
