"""What a rule pack may import. All of it stays stable between releases; docs/rule-packs.md describes it."""

from importlib import import_module
from typing import TYPE_CHECKING

from mllint import codemods
from mllint.codemods.patch import Patch
from mllint.diagnostics import Safety, Severity
from mllint.domain.conditions import Condition, Relation
from mllint.domain.context import Activation, Loop, Place, Site
from mllint.domain.events import Call, Read, Write
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.rows import Action, Trait
from mllint.domain.values import Container, Instance, Transformed, Value
from mllint.engine.finding import Finding, Premise
from mllint.engine.rule import rule
from mllint.queries import flow
from mllint.queries.module import Module
from mllint.source import syntax

__all__ = [
    "Action", "Activation", "Call", "Condition", "Container", "Finding", "Instance", "Loop", "Module", "Op", "Patch",
    "Place", "Premise", "Read", "Relation", "Role", "Safety", "Severity", "Site", "Trait", "Transformed", "Value",
    "Write", "codemods", "flow", "rule", "syntax",
]  # fmt: skip

if not TYPE_CHECKING:
    _STABLE = __all__
    del __all__  # `import *` then asks below, and still gets the earlier names

    def __getattr__(name):
        """Names that earlier releases exported load on first use."""
        if name == "__all__":
            return [*_STABLE, *import_module("mllint.compat").HOMES]
        if name.startswith("__"):
            raise AttributeError(name)
        return import_module("mllint.compat").released(name)
