"""What the library models say of the names in a file."""

from __future__ import annotations

import libcst as cst

from mllint.codemods.imports import qualified
from mllint.domain.rows import Row, Trait
from mllint.libraries.catalogue import BUILT_IN
from mllint.source.tree import Tree


def row_of(tree: Tree, node: cst.CSTNode) -> Row | None:
    name = ""
    for part in (qualified(tree, node) or "").split("."):
        name = BUILT_IN.canonical(f"{name}.{part}" if name else part)
    return BUILT_IN.row(name)


def has(tree: Tree, node: cst.CSTNode, trait: Trait) -> bool:
    row = row_of(tree, node)
    return row is not None and trait in row.traits


def takes_no_arguments(tree: Tree, base: cst.CSTNode) -> bool:
    """Whether a base class's own constructor is known to take none. Its subclasses' may."""
    row = row_of(tree, base)
    constructor = row.members.get("__init__") if row else None
    if row is None or constructor is None:
        return qualified(tree, base) == "object"
    return Trait.TAKES_NO_ARGUMENTS in constructor.traits and constructor.name == f"{row.name}.__init__"


def gives_iterator(node: cst.CSTNode) -> bool:
    """Whether an expression is spelled as one that is empty after its first use."""
    callee = node.func if type(node) is cst.Call else None
    if type(callee) is cst.Attribute:
        row = BUILT_IN.convention(callee.attr.value)
        return row is not None and Trait.GIVES_ITERATOR in row.traits
    is_built_in = type(callee) is cst.Name and callee.value in ("enumerate", "filter", "iter", "map", "zip")
    return is_built_in or type(node) is cst.GeneratorExp
