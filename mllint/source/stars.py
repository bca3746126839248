"""What a module's text alone says about its star imports and names, which spares parsing it."""

from __future__ import annotations

import builtins
import re
from functools import cached_property, lru_cache

BUILTINS = frozenset(vars(builtins))
_STAR_IMPORT = re.compile(r"\bfrom[ \t]+(\.*)[ \t]*([\w.]*)[ \t]+import[ \t]*\*")
_DEFINITION = re.compile(r"^(?:(?:async +)?def +(\w+)|class +(\w+)|(\w+) *[:=])", re.MULTILINE)
_IMPORTED = re.compile(r"^[ \t]*from +[\w.]+ +import *(\([^)]*\)|.*)", re.MULTILINE)


class Outline:
    def __init__(self, text: str) -> None:
        self._text = text
        self._shadowed: frozenset[str] | None = None

    @cached_property
    def star_imports(self) -> list[tuple[str, int]]:
        """Each one's module and level."""
        return [(module, len(dots)) for dots, module in _STAR_IMPORT.findall(self._text)] if "*" in self._text else []

    @cached_property
    def lower_case(self) -> str:
        return self._text.lower()

    def may_bind(self, name: str) -> bool:
        """Nearly every module mentions a builtin, so for those it takes a top-level definition or an import."""
        if name not in BUILTINS:
            return name in self._text
        if self._shadowed is None:
            defined = ("".join(groups) for groups in _DEFINITION.findall(self._text))
            imported = (part for listed in _IMPORTED.findall(self._text) for part in re.findall(r"\w+", listed))
            self._shadowed = BUILTINS.intersection((*defined, *imported))
        return name in self._shadowed


outline_of = lru_cache(maxsize=256)(Outline)
