"""Classes and their relatives in one file."""

from __future__ import annotations

from typing import Any

import libcst as cst

from mllint.codemods.variables import Read, read_of, self_reads
from mllint.source.tree import Tree


def class_of(tree: Tree, method: cst.CSTNode) -> Any:
    """The class whose body defines `method`, or None."""
    scope = tree.scope_of(method)
    return scope.node if scope.is_class else None


def lineage(tree: Tree, class_node: cst.ClassDef) -> list[cst.ClassDef]:
    """A class, and then its ancestors."""
    found = [class_node]
    for current in found:
        for base in current.bases:
            name = base.value.value if type(base.value) is cst.Subscript else base.value
            for binding in read_of(tree, name).bindings if type(name) is cst.Name else ():
                parent = tree.parent(binding)
                if type(parent) is cst.ClassDef and parent not in found:
                    found.append(parent)
    return found


def subclasses(tree: Tree, class_node: cst.ClassDef) -> list[cst.ClassDef]:
    classes = (scope.node for scope in tree.scopes.values() if type(scope.node) is cst.ClassDef)
    return [other for other in classes if other is not class_node and class_node in lineage(tree, other)]


def family(tree: Tree, class_node: cst.ClassDef) -> list[cst.ClassDef]:
    """The classes whose methods can run on an instance of this one."""
    return [*lineage(tree, class_node), *subclasses(tree, class_node)]


def members(tree: Tree, classes: list[cst.ClassDef], name: str) -> list[cst.CSTNode]:
    """The statements that bind `name` in the bodies of the classes."""
    return [tree.statement(binding) for node in classes for binding in tree.scopes[id(node)].bindings.get(name, ())]


def instance_reads(tree: Tree, classes: list[cst.ClassDef]) -> list[Read]:
    """Every `self` in the methods of the classes."""
    functions = (scope.node for node in classes for scope in tree.scopes[id(node)].children)
    return [read for function in functions if type(function) is cst.FunctionDef for read in self_reads(tree, function)]


def attribute_of(tree: Tree, name: cst.CSTNode) -> str | None:
    """`x` in `name.x`."""
    parent = tree.parent(name)
    return parent.attr.value if type(parent) is cst.Attribute else None
