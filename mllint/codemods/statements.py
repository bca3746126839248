"""Codemods that add a statement or move one."""

from __future__ import annotations

from typing import Any

import libcst as cst

from mllint.codemods import blocks, text
from mllint.codemods.patch import Change, Patch, make_patch
from mllint.codemods.templates import Part, are_visible, fill
from mllint.codemods.variables import Read, free_reads, is_store, read_of
from mllint.diagnostics import Safety
from mllint.source.syntax import label, walk
from mllint.source.tree import Tree

_EXITS = (cst.Return, cst.Raise, cst.Break, cst.Continue)
_BRANCHING = (cst.If, cst.Match, cst.Try, cst.TryStar)


def insert_before(
    tree: Tree, node: cst.CSTNode, template: str, *, title: str = "", safety: Safety = Safety.UNSAFE, **parts: Part
) -> Patch | None:
    """Adds a statement before the one that holds `node`."""
    return _insert(tree, node, template, parts, title, safety, after=False)


def insert_after(
    tree: Tree, node: cst.CSTNode, template: str, *, title: str = "", safety: Safety = Safety.UNSAFE, **parts: Part
) -> Patch | None:
    """Adds a statement after the one that holds `node`."""
    return _insert(tree, node, template, parts, title, safety, after=True)


def move_before(
    tree: Tree, node: cst.CSTNode, anchor: cst.CSTNode, *, title: str = "", safety: Safety = Safety.UNSAFE
) -> Patch | None:
    """Moves the statement that holds `node`, and an `if` that holds nothing else, before that of `anchor`."""
    return _move(tree, node, anchor, title, safety, after=False)


def move_after(
    tree: Tree, node: cst.CSTNode, anchor: cst.CSTNode, *, title: str = "", safety: Safety = Safety.UNSAFE
) -> Patch | None:
    """Moves the statement that holds `node`, and an `if` that holds nothing else, after that of `anchor`."""
    return _move(tree, node, anchor, title, safety, after=True)


def _insert(
    tree: Tree, node: cst.CSTNode, template: str, parts: dict[str, Part], title: str, safety: Safety, *, after: bool
) -> Patch | None:
    anchor = _anchor(tree, node, after)
    if anchor is None:
        return None
    if "{0}" in template:
        parts = {"0": node, **parts}
    filled = fill(tree, anchor, template, parts)
    if filled is None or not are_visible(tree, anchor, parts):
        return None
    reads = [read for part in parts.values() if not isinstance(part, str) for read in free_reads(tree, part)]
    if not all(_can_be_bound(tree, read, anchor, after) for read in reads):
        return None
    code = filled.code(tree)
    changes = blocks.insert(tree, anchor, [blocks.Piece(code)], after=after)
    return make_patch(safety, title or f"add `{' '.join(code.split())}`", changes, filled.imports)


def _move(
    tree: Tree, node: cst.CSTNode, target: cst.CSTNode, title: str, safety: Safety, *, after: bool
) -> Patch | None:
    statement, anchor = tree.statement(node), _anchor(tree, target, after)
    if anchor is None or statement is anchor or not isinstance(statement, cst.BaseSmallStatement):
        return None
    statement = _with_its_condition(tree, statement)
    if tree.scope_of(statement) is not tree.scope_of(anchor) or tree.contains(statement, anchor):
        return None
    if any(isinstance(inner, (*_EXITS, cst.Yield)) for inner in walk(statement)):
        return None
    branches = (outer for outer in tree.ancestors(statement) if isinstance(tree.parent(outer), _BRANCHING))
    if not all(tree.contains(branch, anchor) for branch in branches):
        return None  # it would leave the test or the handler that it relies on
    siblings = blocks.statements_in(blocks.block_of(tree, anchor))
    if statement in siblings and siblings.index(statement) - siblings.index(anchor) == (1 if after else -1):
        return None
    if not _keeps_its_values(tree, statement, anchor, after):
        return None
    piece = blocks.carry(tree, statement, blocks.indent_of(tree, anchor))
    changes = [*blocks.insert(tree, anchor, [piece], after=after), *blocks.remove(tree, [statement])]
    added, removed = changes[0], changes[-1]
    if removed.start < added.start < removed.end:  # the last line of a loop moves to just after the loop
        changes = [Change(removed.start, added.start, added.content.lstrip("\r\n"))]
    return make_patch(
        safety, title or f"move `{label(node)}` {'after' if after else 'before'} `{label(target)}`", changes
    )


def _anchor(tree: Tree, node: cst.CSTNode, after: bool) -> cst.CSTNode | None:
    """The statement of `node`, if a neighbour on that side would run just before or after it."""
    statement = tree.statement(node.body[-1 if after else 0] if type(node) is cst.SimpleStatementLine else node)
    if statement is tree.module or blocks.is_elif(tree, statement):
        return None
    is_blocked = isinstance(statement, _EXITS) if after else blocks.is_docstring(tree, statement)
    return None if is_blocked else statement


def _with_its_condition(tree: Tree, statement: cst.CSTNode) -> cst.CSTNode:
    while True:
        block = blocks.block_of(tree, statement)
        holder: Any = tree.parent(block)
        if type(holder) is not cst.If or holder.orelse or blocks.is_elif(tree, holder):
            return statement
        if len(blocks.statements_in(block)) > 1:
            return statement
        statement = holder


def _place(tree: Tree, anchor: cst.CSTNode, after: bool) -> int:
    return text.extent(tree, anchor)[after]


def _can_be_bound(tree: Tree, read: Read, anchor: cst.CSTNode, after: bool) -> bool:
    if read.owner is not tree.scope_of(anchor):
        return True
    place = _place(tree, anchor, after)
    return any(tree.scope_of(name) is not read.owner or text.start_of(tree, name) < place for name in read.bindings)


def _keeps_its_values(tree: Tree, statement: cst.CSTNode, anchor: cst.CSTNode, after: bool) -> bool:
    """Whether the move crosses no binding of what the statement reads, and no use of what it binds."""
    first, last = sorted((text.start_of(tree, statement), _place(tree, anchor, after)))
    crossed: list[cst.Name] = []
    for read in free_reads(tree, statement):
        if not _can_be_bound(tree, read, anchor, after):
            return False
        crossed += read.bindings
    for name in walk(statement):
        if type(name) is cst.Name and is_store(tree, name) and (owner := read_of(tree, name).owner):
            crossed += [*owner.uses(name.value), *owner.bindings[name.value]]
    return not any(first <= text.start_of(tree, name) < last for name in crossed if not tree.contains(statement, name))
