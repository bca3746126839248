"""The names that code refers to, directly or through the definitions that it mentions."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import libcst as cst

from mllint.codemods.classes import attribute_of, class_of, family, members
from mllint.codemods.variables import (
    Read,
    assignment_of,
    free_reads,
    method_of_self,
    self_reads,
)
from mllint.source.syntax import walk
from mllint.source.tree import Tree


def captured_reads(tree: Tree, nodes: list[cst.CSTNode]) -> list[Read]:
    """What the nodes read from outside themselves, directly or in the functions that they can call."""
    reads = [read for node in nodes for read in free_reads(tree, node)]
    for function in reachable_functions(tree, nodes):
        reads += [read._replace(is_deferred=True) for read in _reads_of(tree, function)]
    return reads


def reachable_functions(tree: Tree, nodes: Iterable[cst.CSTNode], *, classes: bool = False) -> list[cst.CSTNode]:
    """The definitions and lambdas of this file that the nodes mention, and those that these mention."""
    found: list[cst.CSTNode] = []
    seen: set[int] = set()
    looked_up: set[tuple[int, str, str | None, bool]] = set()
    pending = [(node, True) for node in nodes]
    while pending:
        node, runs = pending.pop()
        for read in _reads_of(tree, node):
            # In the value of an earlier assignment a call is over, and only a function that it returned lives on.
            is_over = not runs and not read.is_deferred and type(tree.parent(read.node)) is cst.Call
            key = (id(read.owner), read.node.value, attribute_of(tree, read.node), is_over)
            if key in looked_up:
                continue
            looked_up.add(key)
            for source in _sources(tree, read):
                if id(source) in seen or (type(source) is cst.ClassDef and not classes):
                    continue
                if isinstance(source, cst.FunctionDef | cst.ClassDef):
                    if is_over and not classes and not any(s.is_function for s in tree.scopes[id(source)].children):
                        continue
                    found.append(source)
                else:
                    found += [inner for inner in walk(source) if type(inner) is cst.Lambda]
                seen.add(id(source))
                pending.append((source, isinstance(source, cst.FunctionDef | cst.ClassDef)))
    return found


def is_rebound_in(tree: Tree, reads: list[Read], region: cst.CSTNode, ignored: Collection[cst.Name] = ()) -> bool:
    """Whether `region` binds one of the variables that are read."""
    bindings = {id(binding): binding for read in reads for binding in read.bindings}
    return any(tree.contains(region, binding) for binding in bindings.values() if binding not in ignored)


def _reads_of(tree: Tree, node: cst.CSTNode) -> list[Read]:
    return free_reads(tree, node) + (self_reads(tree, node) if type(node) is cst.FunctionDef else [])


def _sources(tree: Tree, read: Read) -> list[cst.CSTNode]:
    """The definitions and assigned values that a variable, or an attribute of `self`, can hold."""
    if method := method_of_self(tree, read):
        name = attribute_of(tree, read.node)
        if name is None:
            return []
        statements = members(tree, family(tree, class_of(tree, method)), name)
        statements += filter(None, (assignment_of(tree, store) for store in tree.attribute_stores.get(name, ())))
    else:
        statements = [tree.statement(name) for name in read.bindings if type(tree.parent(name)) is not cst.Param]
    sources: list[Any] = [s.value if isinstance(s, cst.Assign | cst.AnnAssign) else s for s in statements]
    return [source for source in sources if isinstance(source, cst.BaseExpression | cst.FunctionDef | cst.ClassDef)]
