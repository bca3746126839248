"""Hoisting code out of a loop."""

from __future__ import annotations

import libcst as cst

from mllint.codemods import blocks
from mllint.codemods.libraries import gives_iterator
from mllint.codemods.moved_code import code_to_move, put_beside
from mllint.codemods.names import new_variable
from mllint.codemods.patch import Patch, at_best, make_patch
from mllint.codemods.references import captured_reads, is_rebound_in
from mllint.codemods.templates import fill
from mllint.codemods.variables import loops_around
from mllint.diagnostics import Safety
from mllint.queries.module import analysis_of
from mllint.queries.safety import moves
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
    moved = code_to_move(tree, node, lambda read: is_rebound_in(tree, [read], region))
    if moved is None or is_rebound_in(tree, captured_reads(tree, moved.nodes), region, ignored=moved.targets):
        return None
    value = None
    if type(moved.node) is not cst.FunctionDef:
        if (value := fill(tree, anchor, wrap, {"0": moved.node})) is None or gives_iterator(value.root):
            return None
    elif wrap != "{0}":
        return None
    if (judged := moves.out_of_loop(analysis_of(tree), node, loop, moved.nodes)) is None:
        return None
    name = moved.targets[-1].value if moved.statement else new_variable(tree, name, id(node))
    changes = put_beside(tree, moved, anchor, value, name)
    return make_patch(
        at_best(safety, judged),
        title or f"build `{name}` once, before the loop",
        changes,
        value.imports if value else (),
    )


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
