"""Hoisting code out of a function, to module level."""

from __future__ import annotations

import libcst as cst

from mllint.codemods import blocks, purity
from mllint.codemods.cargo import Cargo, load, renaming, unload
from mllint.codemods.mutation import captured_reads, is_settled, reachable_functions, writes_to
from mllint.codemods.names import means_something_globally, new_variable, reserve
from mllint.codemods.patch import Patch, make_patch
from mllint.codemods.templates import fill
from mllint.codemods.variables import Read, always_reaches, free_reads, running_scope
from mllint.diagnostics import Safety
from mllint.source.syntax import walk
from mllint.source.tree import Tree


def hoist_to_module(
    tree: Tree, node: cst.CSTNode, *, name: str, title: str = "", safety: Safety = Safety.UNSAFE
) -> Patch | None:
    """Evaluates an expression, or a decorated definition, once at module level."""
    cargo = load(tree, node, lambda read: read.owner is not None and read.owner is not tree.scope)
    if cargo is None or not cargo.scope.is_function or purity.is_volatile(tree, cargo.node):
        return None
    if purity.is_iterator(cargo.node) or any(
        _is_mangled(tree, inner) for moved in cargo.nodes for inner in walk(moved)
    ):
        return None
    body = blocks.statements_in(tree.module)
    holder = blocks.statement_in(tree, tree.module, cargo.node)
    index = _first_possible_place(tree, cargo, body, body.index(holder))
    if index is None or any(_can_run(tree, statement, holder) for statement in body[body.index(holder) : index]):
        return None
    anchor = body[min(index, len(body) - 1)]
    value = None if type(cargo.node) is cst.FunctionDef else fill(tree, anchor, "{0}", {"0": cargo.node})
    if purity.is_conditional(tree, cargo.node, holder) or any(
        purity.may_raise(tree, moved, trusted=node) for moved in cargo.nodes
    ):
        safety = Safety.UNSAFE

    new_names: dict[str, str] = {}
    for target in reversed(cargo.targets):
        is_main = cargo.statement is not None and not new_names
        if target.value not in new_names:
            new_names[target.value] = _global_name(tree, cargo, target.value, name if is_main else target.value)
    name = new_names[cargo.targets[-1].value] if cargo.statement else new_variable(tree, name, id(node))
    changes = unload(tree, cargo, anchor, value, name, renaming(tree, cargo.scope, new_names), after=index == len(body))
    return make_patch(safety, title or f"build `{name}` once, at module level", changes)


def _first_possible_place(tree: Tree, cargo: Cargo, body: list[cst.CSTNode], holder_index: int) -> int | None:
    """The index of the first top-level statement, from the holder on, before which all that is read is final."""
    place = holder_index
    for read in captured_reads(tree, cargo.nodes):
        if read.owner is None:
            if not read.is_deferred:
                holders = (blocks.statement_in(tree, tree.module, star) for star in tree.star_imports)
                place = max([place, *(body.index(holder) + 1 for holder in holders)])
            continue
        writes = writes_to(tree, read)
        if read.owner is not tree.scope:
            is_moved = all(write in cargo.targets for write in writes)
            is_declared = any(read.node.value in inner.declared for inner in read.owner.descendants())
            if not is_moved or is_declared:
                return None
            continue
        last = max(body.index(blocks.statement_in(tree, tree.module, write)) for write in writes)
        is_top_level = all(running_scope(tree.scope_of(write)) is tree.scope for write in writes)
        if not is_settled(tree, read) and not (is_top_level and last < holder_index):
            return None
        if not read.is_deferred:
            if not _is_always_bound(tree, read):
                return None
            place = max(place, last + 1)
    return place if not _are_changed(tree, cargo) else None


def _are_changed(tree: Tree, cargo: Cargo) -> bool:
    """Whether the function changes a value that all of its calls would now share."""
    uses = (use for target in cargo.targets for use in cargo.scope.uses(target.value))
    return any(write not in cargo.targets for use in uses for write in writes_to(tree, Read(use, cargo.scope)))


def _is_always_bound(tree: Tree, read: Read) -> bool:
    holders = [blocks.statement_in(tree, tree.module, binding) for binding in read.bindings]
    return any(always_reaches(tree, holder, read.bindings) for holder in holders)


def _can_run(tree: Tree, statement: cst.CSTNode, holder: cst.CSTNode) -> bool:
    """Whether running a top-level statement can call into the definition `holder`."""
    if statement is holder:
        return not isinstance(holder, cst.FunctionDef | cst.ClassDef)
    names = [read.node for read in free_reads(tree, statement) if not read.is_deferred]
    calls = [node for node in purity.evaluated(statement) if type(node) is cst.Call]
    return holder in reachable_functions(tree, [*names, *calls], classes=True)


def _is_mangled(tree: Tree, node: cst.CSTNode) -> bool:
    """A `__private` name means something else outside its class."""
    name = node.attr.value if type(node) is cst.Attribute else node.value if type(node) is cst.Name else ""
    return name.startswith("__") and not name.endswith("__") and tree.enclosing(node, cst.ClassDef) is not None


def _global_name(tree: Tree, cargo: Cargo, local: str, wanted: str) -> str:
    purpose = (id(cargo.scope), local)
    is_hidden = cargo.scope.parent is not None and cargo.scope.parent.owner(local) is not None
    if not is_hidden and not means_something_globally(tree, local) and reserve(tree, local, purpose):
        return local
    return new_variable(tree, wanted, purpose)
