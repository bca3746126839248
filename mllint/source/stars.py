"""What a module's text alone says about `from module import *`, which spares parsing each module behind one."""

from __future__ import annotations

import builtins
import re

BUILTINS = frozenset(vars(builtins))
_STAR_IMPORT = re.compile(r"\bfrom[ \t]+(\.*)[ \t]*([\w.]*)[ \t]+import[ \t]*\*")
_DEFINITION = re.compile(r"^(?:(?:async +)?def +(\w+)|class +(\w+)|(\w+) *[:=])", re.MULTILINE)
_IMPORTED = re.compile(r"^[ \t]*from +[\w.]+ +import *(\([^)]*\)|.*)", re.MULTILINE)


class Outline:
    def __init__(self, text: str) -> None:
        self._text = text
        self._shadowed: frozenset[str] | None = None
        self.star_imports = [(module, len(dots)) for dots, module in _STAR_IMPORT.findall(text)] if "*" in text else []
        """Each one's module and level."""

    def may_bind(self, name: str) -> bool:
        """Nearly every module mentions a builtin, so for those it takes a top-level definition or an import."""
        if name not in BUILTINS:
            return name in self._text
        if self._shadowed is None:
            defined = ("".join(groups) for groups in _DEFINITION.findall(self._text))
            imported = (part for listed in _IMPORTED.findall(self._text) for part in re.findall(r"\w+", listed))
            self._shadowed = BUILTINS.intersection((*defined, *imported))
        return name in self._shadowed
