"""Whether `__init__` has everything that code from another method reads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import libcst as cst

from mllint.codemods import text
from mllint.codemods.classes import attribute_of, family, lineage, members
from mllint.codemods.constructor import Constructor, attribute_writes, ready_after
from mllint.codemods.expressions import remove_argument
from mllint.codemods.moved_code import renaming
from mllint.codemods.names import new_variable
from mllint.codemods.patch import Change
from mllint.codemods.references import captured_reads
from mllint.codemods.variables import Read, free_reads, is_settled, method_of_self, self_name
from mllint.source.syntax import dotted, walk
from mllint.source.tree import Tree


def inputs_ready_after(
    tree: Tree,
    constructor: Constructor,
    method: cst.FunctionDef,
    nodes: list[cst.CSTNode],
    dropped: Sequence[Change] = (),
) -> int | None:
    """How many statements of `__init__` must run before the nodes can; None if their inputs are unset or rebound."""
    own_scope = tree.scopes[id(method)]
    new_scope = tree.scopes[id(constructor.function)] if constructor.function else None
    direct = {id(read.node) for node in nodes for read in free_reads(tree, node)}
    ready = 0
    for read in captured_reads(tree, nodes):
        name, is_direct = read.node.value, id(read.node) in direct
        if is_direct and any(change.start <= text.start_of(tree, read.node) < change.end for change in dropped):
            continue
        if method_of_self(tree, read):
            count = _attribute_ready_after(tree, constructor, method, read, is_direct and not read.is_deferred)
            if count is None:
                return None
            ready = max(ready, count)
        elif read.owner is not own_scope:
            is_hidden = name in (new_scope.bindings if new_scope else ("args", "kwargs"))
            if (is_direct and is_hidden) or not is_settled(tree, read):
                return None
    return ready


def device_keywords(
    tree: Tree, constructor: Constructor, method: cst.FunctionDef, nodes: list[cst.CSTNode]
) -> list[Change]:
    """Drops `device=self.device`: a buffer follows its module, which has no device yet in `__init__`."""
    if ready_after(tree, constructor, "device") is not None:
        return []
    return [
        remove_argument(tree, call, argument)
        for node in nodes
        for call in walk(node)
        if type(call) is cst.Call
        for argument in call.args
        if argument.keyword and argument.keyword.value == "device"
        if dotted(argument.value) == f"{self_name(method)}.device"
    ]


def local_renames(tree: Tree, constructor: Constructor, method: cst.FunctionDef, names: Iterable[str]) -> list[Change]:
    """Keeps a method's locals apart from the variables of `__init__`, and gives `self` its name there."""
    scopes = tree.scopes[id(constructor.function)].descendants() if constructor.function else []
    used = {name for scope in scopes for name in (*scope.bindings, *scope.reads)}
    new_names = {name: new_variable(tree, name, (id(method), name)) for name in names if name in used}
    return renaming(tree, tree.scopes[id(method)], {**new_names, self_name(method) or "": constructor.self_name})


def _attribute_ready_after(
    tree: Tree, constructor: Constructor, method: cst.FunctionDef, read: Read, is_needed_at_once: bool
) -> int | None:
    name = attribute_of(tree, read.node)
    everything = len(constructor.statements)
    if name is None:
        return everything
    access: Any = tree.parent(read.node)
    found = members(tree, family(tree, constructor.class_node), name)
    if method in found:
        return None
    if any(type(member) is cst.FunctionDef for member in found):
        # A property that calls something may be on its own way into `__init__`.
        is_property = any(
            "property" in (dotted(decorator.decorator) or "")
            and any(type(node) is cst.Call and dotted(node.func) != "len" for node in walk(member.body))
            for member in found
            if type(member) is cst.FunctionDef
            for decorator in member.decorators
        )
        return None if is_property or len(found) > 1 else 0
    writes = attribute_writes(tree, constructor, name)
    is_inherited_call = type(tree.parent(access)) is cst.Call and not writes
    if is_inherited_call and any(node.bases for node in lineage(tree, constructor.class_node)):
        return everything
    return ready_after(tree, constructor, name, must_be_set=is_needed_at_once)
