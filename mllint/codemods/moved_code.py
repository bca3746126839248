"""The code that a hoist moves: an expression or definition, and the statements that it needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import libcst as cst

from mllint.codemods import blocks, text
from mllint.codemods.patch import Change
from mllint.codemods.templates import Filled
from mllint.codemods.variables import Read, assignment_of, comes_before, free_reads, is_movable, name_assigned
from mllint.source.positions import positions
from mllint.source.scope import COMPREHENSIONS, Scope
from mllint.source.tree import Tree


class MovedCode(NamedTuple):
    node: Any
    """The expression or function definition."""
    scope: Scope
    needs: list[Any]
    """The definitions and assignments that have to go first, in their order."""
    statement: Any
    """The statement of `node` when the whole of it moves; else None, and `node` gets a name."""

    @property
    def statements(self) -> list[Any]:
        return self.needs if self.statement is None else [*self.needs, self.statement]

    @property
    def nodes(self) -> list[cst.CSTNode]:
        return [*self.needs, self.statement or self.node]

    @property
    def targets(self) -> list[cst.Name]:
        return [target_of(statement) for statement in self.statements]


def can_be_shared(statement: cst.CSTNode) -> bool:
    """Whether a statement can move, and is not spelled as making a fresh container for each of its runs."""
    value = getattr(statement, "value", None)
    return is_movable(statement) and not isinstance(value, (cst.List, cst.Dict, cst.Set, *COMPREHENSIONS))


def target_of(statement: Any) -> Any:
    if type(statement) is cst.FunctionDef:
        return statement.name
    return statement.target if type(statement) is cst.AnnAssign else statement.targets[0].target


def code_to_move(tree: Tree, node: cst.CSTNode, must_move: Callable[[Read], bool]) -> MovedCode | None:
    """What has to move with `node`; None unless the variables for which `must_move` holds can all come along."""
    if type(node) is cst.Decorator:
        node = tree.parent(node) or node
    statement = tree.statement(node)
    scope = tree.scope_of(statement)
    if scope.is_class or not isinstance(node, cst.BaseExpression | cst.FunctionDef) or not is_movable(node):
        return None
    target = node.name if type(node) is cst.FunctionDef else name_assigned(tree, node)
    if target is not None and not _owns_its_name(tree, scope, target, node):
        target = None
    if target is None and type(node) is cst.FunctionDef:
        return None
    needs = needed_statements(tree, statement if target else node, must_move, can_be_shared, target)
    return None if needs is None else MovedCode(node, scope, needs, statement if target else None)


def needed_statements(
    tree: Tree,
    node: cst.CSTNode,
    must_move: Callable[[Read], bool],
    can_move: Callable[[cst.CSTNode], bool],
    own_target: cst.Name | None = None,
) -> list[Any] | None:
    """The statements that bind what `node` needs, directly or not, in their order."""
    scope = tree.scope_of(tree.statement(node))
    found = [node]
    for current in found:
        for read in filter(must_move, free_reads(tree, current)):
            bindings = [binding for binding in read.bindings if binding is not own_target]
            if not bindings and read.is_deferred:
                continue
            if len(bindings) != 1 or read.owner is not scope or tree.scope_of(bindings[0]) is not scope:
                return None
            parent = tree.parent(bindings[0])
            need = parent if type(parent) is cst.FunctionDef else assignment_of(tree, bindings[0])
            if need is None or not comes_before(tree, need, node) or not can_move(need):
                return None
            if need not in found:
                found.append(need)
    return sorted(found[1:], key=lambda need: text.start_of(tree, need))


def put_beside(
    tree: Tree,
    moved: MovedCode,
    anchor: cst.CSTNode,
    value: Filled | None,
    name: str,
    renames: Sequence[Change] = (),
    *,
    after: bool = False,
) -> list[Change]:
    """The changes that put the code beside `anchor`. `value` wraps its expression, and `name` is for it if needed."""
    indent = blocks.indent_of(tree, anchor)
    pieces = [blocks.carry(tree, need, indent, renames) for need in moved.needs]
    changes = blocks.remove(tree, moved.statements)
    if value is None:
        pieces.append(blocks.carry(tree, moved.statement, indent, renames))
    elif moved.statement is None:
        pieces.append(blocks.Piece(f"{name} = {value_code(tree, moved.node, value, indent, renames)}"))
        changes.append(text.replacement(tree, moved.node, name))
    else:
        wrapped = Change(*text.extent(tree, moved.node), value_code(tree, moved.node, value, indent, renames))
        outside = [change for change in renames if change.end <= wrapped.start]
        pieces.append(blocks.carry(tree, moved.statement, indent, [*outside, wrapped]))
    gone = [text.extent(tree, node) for node in moved.nodes]
    changes += [change for change in renames if not any(start <= change.start < end for start, end in gone)]
    return blocks.insert(tree, anchor, pieces, after=after) + changes


def value_code(tree: Tree, node: cst.CSTNode, value: Filled, indent: str, changes: Sequence[Change] = ()) -> str:
    """The filled template around `node`, as the value of an assignment at `indent`."""
    old_indent = text.indent_at(tree, text.start_of(tree, node))
    code = value.code(tree, {id(node): text.excerpt(tree, node, (old_indent, indent), changes)})
    return f"({code})" if type(value.root) is cst.GeneratorExp and not value.root.lpar else code


def renaming(tree: Tree, scope: Scope, new_names: Mapping[str, str]) -> list[Change]:
    """The changes that give variables of `scope` other names."""
    places = {
        (positions(tree).offsets(node), new)
        for old, new in new_names.items()
        if old != new
        for node in (*scope.bindings[old], *scope.uses(old))
    }
    return [Change(*place, new) for place, new in sorted(places)]


def _owns_its_name(tree: Tree, scope: Scope, target: cst.Name, node: cst.CSTNode) -> bool:
    """Whether a name is bound only by `target`, or else by a `def` that is there just to be wrapped by `node`."""
    others = [binding for binding in scope.bindings.get(target.value, ()) if binding is not target]
    if target.value not in scope.bindings or len(others) > 1:
        return False
    if not others:
        return True
    definition, statement = tree.parent(others[0]), tree.statement(node)
    siblings = blocks.statements_in(blocks.block_of(tree, statement))
    index = siblings.index(statement)
    is_wrapped = any(read.node.value == target.value for read in free_reads(tree, node))
    return type(definition) is cst.FunctionDef and is_wrapped and index > 0 and siblings[index - 1] is definition
