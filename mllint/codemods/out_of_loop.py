"""Hoisting code out of a loop."""

from __future__ import annotations

import libcst as cst

from mllint.codemods import blocks, purity
from mllint.codemods.cargo import Cargo, load, unload
from mllint.codemods.mutation import captured_reads, reachable_functions, writes_to
from mllint.codemods.names import new_variable
from mllint.codemods.patch import Patch, make_patch
from mllint.codemods.templates import fill
from mllint.codemods.variables import Read, free_reads, is_bound_before, loops_around
from mllint.diagnostics import Safety
from mllint.source.syntax import LOOPS
from mllint.source.tree import Tree


def hoist(
    tree: Tree,
    node: cst.CSTNode,
    loop: cst.CSTNode,
    *,
    name: str,
    wrap: str = "{0}",
    title: str = "",
    safety: Safety = Safety.UNSAFE,
) -> Patch | None:
    """Evaluates an expression, or a decorated definition, once before `loop`."""
    anchor = tree.statement(loop)
    if loop not in loops_around(tree, node) or blocks.is_elif(tree, anchor):
        return None
    region = loop if type(loop) in LOOPS else _expression_around(tree, loop, anchor)
    if region is None or tree.scope_of(anchor) is not tree.scope_of(tree.statement(node)):
        return None
    cargo = load(tree, node, lambda read: any(tree.contains(region, binding) for binding in read.bindings))
    if cargo is None or purity.is_volatile(tree, cargo.node):
        return None
    if changes_during(tree, captured_reads(tree, cargo.nodes), region, ignored=cargo.targets):
        return None
    value = None
    if type(cargo.node) is not cst.FunctionDef:
        if (value := fill(tree, anchor, wrap, {"0": cargo.node})) is None or purity.is_iterator(value.root):
            return None
    elif wrap != "{0}":
        return None
    if safety is Safety.SAFE and not _is_safe(tree, cargo, node, region, anchor):
        safety = Safety.UNSAFE
    name = cargo.targets[-1].value if cargo.statement else new_variable(tree, name, id(node))
    changes = unload(tree, cargo, anchor, value, name)
    return make_patch(safety, title or f"build `{name}` once, before the loop", changes, value.imports if value else ())


def changes_during(tree: Tree, reads: list[Read], region: cst.CSTNode, ignored: list[cst.Name]) -> bool:
    """Whether `region`, or a function that it can call, rebinds or changes something that is read."""
    running = {id(region), *map(id, reachable_functions(tree, [region]))}
    distinct = {(id(read.owner), _spelling(tree, read.node)): read for read in reads}
    for read in distinct.values():
        for write in writes_to(tree, read):
            parent = tree.parent(write)
            # A definition's own name is bound outside it.
            is_definition = type(parent) is cst.FunctionDef and parent.name is write
            around = [outer for outer in tree.ancestors(write) if not (is_definition and outer is parent)]
            for outer in around if write not in ignored else ():
                # A function that is running already is not run again by its own mention.
                if id(outer) in running and (outer is region or not tree.contains(outer, region)):
                    return True
    return False


def _spelling(tree: Tree, node: cst.Name) -> tuple[str, ...]:
    parts = [node.value]
    for outer in tree.ancestors(node):
        if type(outer) is not cst.Attribute:
            break
        parts.append(outer.attr.value)
    return tuple(parts)


def _expression_around(tree: Tree, comprehension: cst.CSTNode, statement: cst.CSTNode) -> cst.CSTNode | None:
    """The part of a statement that holds a comprehension, if it runs once for each run of the statement."""
    part = comprehension
    for outer in tree.ancestors(comprehension):
        if outer is statement:
            return None if isinstance(statement, cst.While | cst.With) else part
        if type(outer) is cst.Lambda:
            break
        part = outer
    return None


def _is_safe(tree: Tree, cargo: Cargo, node: cst.CSTNode, region: cst.CSTNode, anchor: cst.CSTNode) -> bool:
    if purity.is_conditional(tree, cargo.node, region):
        return False
    if any(purity.calls_unknown_code(tree, moved, trusted=node) for moved in cargo.nodes):
        return False
    crossed = [outer for outer in tree.ancestors(cargo.node) if tree.contains(region, outer)]
    loops = [loop for loop in loops_around(tree, cargo.node) if loop in crossed]
    if all(purity.surely_runs(tree, loop) for loop in loops) and not any(type(outer) is cst.With for outer in crossed):
        return True
    moved_names = {target.value for target in cargo.targets}
    reads = (read for moved in cargo.nodes for read in free_reads(tree, moved) if not read.is_deferred)
    own = (read for read in reads if read.owner is cargo.scope and read.node.value not in moved_names)
    return all(is_bound_before(tree, read, anchor) for read in own) and not any(
        purity.may_raise(tree, moved, trusted=node) for moved in cargo.nodes
    )
