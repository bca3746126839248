"""Hoisting code out of a function, to module level."""

from __future__ import annotations

import libcst as cst

from mllint.codemods import blocks
from mllint.codemods.libraries import gives_iterator
from mllint.codemods.moved_code import MovedCode, code_to_move, put_beside, renaming
from mllint.codemods.names import means_something_globally, new_variable, reserve
from mllint.codemods.patch import Patch, at_best, make_patch
from mllint.codemods.references import captured_reads, reachable_functions
from mllint.codemods.templates import fill
from mllint.codemods.variables import Read, always_reaches, free_reads, is_settled, running_scope
from mllint.diagnostics import Safety
from mllint.queries.module import analysis_of
from mllint.queries.safety import moves
from mllint.source.syntax import evaluated, walk
from mllint.source.tree import Tree


def hoist_to_module(
    tree: Tree,
    node: cst.CSTNode,
    *,
    name: str,
    title: str = "",
    safety: Safety = Safety.UNSAFE,
    private: bool = False,
) -> Patch | None:
    """Evaluates an expression, or a decorated definition, once at module level.

    With `private` the new globals start with an underscore, so that `import *` does not hand them to other files.
    """
    moved = code_to_move(tree, node, lambda read: read.owner is not None and read.owner is not tree.scope)
    if moved is None or not moved.scope.is_function or gives_iterator(moved.node):
        return None
    if any(_is_mangled(tree, inner) for part in moved.nodes for inner in walk(part)):
        return None
    body = blocks.statements_in(tree.module)
    holder = blocks.statement_in(tree, tree.module, moved.node)
    index = _first_possible_place(tree, moved, body, body.index(holder))
    if index is None or any(_can_run(tree, statement, holder) for statement in body[body.index(holder) : index]):
        return None
    if (judged := moves.to_module(analysis_of(tree), node, moved.nodes)) is None:
        return None
    anchor = body[min(index, len(body) - 1)]
    value = None if type(moved.node) is cst.FunctionDef else fill(tree, anchor, "{0}", {"0": moved.node})

    prefix = "_" if private else ""
    new_names: dict[str, str] = {}
    for target in reversed(moved.targets):
        wanted = name if moved.statement is not None and not new_names else target.value
        if target.value not in new_names:
            new_names[target.value] = _global_name(tree, moved, target.value, wanted, prefix)
    name = new_names[moved.targets[-1].value] if moved.statement else new_variable(tree, prefix + name, id(node))
    renames = renaming(tree, moved.scope, new_names)
    changes = put_beside(tree, moved, anchor, value, name, renames, after=index == len(body))
    return make_patch(at_best(safety, judged), title or f"build `{name}` once, at module level", changes)


def _first_possible_place(tree: Tree, moved: MovedCode, body: list[cst.CSTNode], holder_index: int) -> int | None:
    """The index of the first top-level statement, from the holder on, before which all that is read is final."""
    place = holder_index
    for read in captured_reads(tree, moved.nodes):
        if read.owner is None:
            if not read.is_deferred:
                holders = (blocks.statement_in(tree, tree.module, star) for star in tree.star_imports)
                place = max([place, *(body.index(holder) + 1 for holder in holders)])
            continue
        writes = read.bindings
        if read.owner is not tree.scope:
            is_moved = all(write in moved.targets for write in writes)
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
    return place


def _is_always_bound(tree: Tree, read: Read) -> bool:
    holders = [blocks.statement_in(tree, tree.module, binding) for binding in read.bindings]
    return any(always_reaches(tree, holder, read.bindings) for holder in holders)


def _can_run(tree: Tree, statement: cst.CSTNode, holder: cst.CSTNode) -> bool:
    """Whether running a top-level statement can call into the definition `holder`."""
    if statement is holder:
        return not isinstance(holder, cst.FunctionDef | cst.ClassDef)
    names = [read.node for read in free_reads(tree, statement) if not read.is_deferred]
    calls = [node for node in evaluated(statement) if type(node) is cst.Call]
    return holder in reachable_functions(tree, [*names, *calls], classes=True)


def _is_mangled(tree: Tree, node: cst.CSTNode) -> bool:
    """A `__private` name means something else outside its class."""
    name = node.attr.value if type(node) is cst.Attribute else node.value if type(node) is cst.Name else ""
    return name.startswith("__") and not name.endswith("__") and tree.enclosing(node, cst.ClassDef) is not None


def _global_name(tree: Tree, moved: MovedCode, local: str, wanted: str, prefix: str) -> str:
    purpose = (id(moved.scope), local)
    if prefix and not local.startswith(prefix):
        return new_variable(tree, prefix + (local if len(local) > 2 else wanted), purpose)
    is_hidden = moved.scope.parent is not None and moved.scope.parent.owner(local) is not None
    if not is_hidden and not means_something_globally(tree, local) and reserve(tree, local, purpose):
        return local
    return new_variable(tree, prefix + wanted, purpose)
