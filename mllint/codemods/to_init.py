"""Codemods that build a value once, in `__init__`."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import libcst as cst

from mllint.codemods import blocks, text
from mllint.codemods.classes import family, members
from mllint.codemods.constructor import Constructor, add_statements, body_indent, choose_place, constructor_of
from mllint.codemods.init_inputs import device_keywords, inputs_ready_after, local_renames
from mllint.codemods.libraries import gives_iterator
from mllint.codemods.moved_code import can_be_shared, needed_statements, target_of, value_code
from mllint.codemods.names import new_attribute
from mllint.codemods.patch import Change, Patch, at_best, make_patch
from mllint.codemods.templates import fill
from mllint.codemods.variables import is_movable, loops_around, method_of_self, running_scope, self_name
from mllint.diagnostics import Safety
from mllint.queries.module import analysis_of
from mllint.queries.safety import moves
from mllint.source.syntax import dotted, parameters, walk
from mllint.source.tree import Tree

_PROPERTIES = frozenset({"property", "cached_property", "lazy_property"})
_STRAIGHT_LINE = (cst.Assign, cst.AnnAssign, cst.AugAssign, cst.Expr, cst.Pass)


def move_to_init(
    tree: Tree,
    node: cst.CSTNode,
    *,
    name: str,
    wrap: str = "{0}",
    buffer: bool = False,
    title: str = "",
    safety: Safety = Safety.UNSAFE,
) -> Patch | None:
    """Replaces an expression in a method by an attribute that `__init__` builds."""
    scope = running_scope(tree.scope_of(node))
    method = scope.node
    if type(method) is not cst.FunctionDef or not isinstance(node, cst.BaseExpression):
        return None
    constructor = constructor_of(tree, method)
    if constructor is None or loops_around(tree, node) or not is_movable(node):
        return None
    needs = needed_statements(
        tree,
        node,
        lambda read: (
            read.owner is not None and tree.contains(method, read.owner.node) and not method_of_self(tree, read)
        ),
        is_movable,
    )
    if needs is None or (kept := _still_needed(tree, method, node, needs)) is None:
        return None
    nodes = [*needs, node]
    dropped = device_keywords(tree, constructor, method, nodes) if buffer else []
    ready = inputs_ready_after(tree, constructor, method, nodes, dropped)
    place = None if ready is None else choose_place(tree, constructor, ready, method)
    value = fill(tree, constructor.statements[-1] if constructor.function else method, wrap, {"0": node})
    if place is None or value is None or gives_iterator(value.root):
        return None
    if (judged := moves.to_init(analysis_of(tree), method, nodes)) is None:
        return None

    edits = _merged(dropped, local_renames(tree, constructor, method, [target_of(need).value for need in needs]))
    indent = body_indent(tree, constructor)
    name = new_attribute(tree, name, constructor.class_node, id(node))
    pieces = [blocks.carry(tree, need, indent, edits) for need in needs]
    code = value_code(tree, node, value, indent, edits)
    pieces.append(blocks.Piece(_setting(tree, constructor, name, code, value.root, buffer)))
    changes = [
        *add_statements(tree, constructor, place, pieces),
        *blocks.remove(tree, [need for need in needs if need not in kept]),
        text.replacement(tree, node, f"{self_name(method)}.{name}"),
    ]
    return make_patch(
        at_best(safety, judged), title or f"build `self.{name}` once, in `__init__`", changes, value.imports
    )


def property_to_init(
    tree: Tree,
    function_def: cst.FunctionDef,
    *,
    buffer: bool = False,
    title: str = "",
    safety: Safety = Safety.UNSAFE,
) -> Patch | None:
    """Replaces a straight-line property by an attribute of the same name that `__init__` builds."""
    constructor, name = constructor_of(tree, function_def), function_def.name.value
    if constructor is None or not _is_plain_property(tree, constructor, function_def):
        return None
    *steps, result = (s for s in blocks.statements_in(function_def.body) if not blocks.is_docstring(tree, s))
    if type(result) is not cst.Return or result.value is None or not all(isinstance(s, _STRAIGHT_LINE) for s in steps):
        return None
    nodes = [*steps, result.value]
    dropped = device_keywords(tree, constructor, function_def, nodes) if buffer else []
    ready = inputs_ready_after(tree, constructor, function_def, nodes, dropped)
    place = None if ready is None else choose_place(tree, constructor, ready, function_def)
    value = fill(tree, function_def, "{0}", {"0": result.value})
    if place is None or value is None or gives_iterator(value.root):
        return None
    if not all(is_movable(node) for node in nodes):
        return None
    if (judged := moves.to_init(analysis_of(tree), function_def, nodes)) is None:
        return None

    local_names = [local for local in tree.scopes[id(function_def)].bindings if local != self_name(function_def)]
    edits = _merged(dropped, local_renames(tree, constructor, function_def, local_names))
    indent = body_indent(tree, constructor)
    pieces = [blocks.carry(tree, step, indent, edits) for step in steps]
    code = _setting(tree, constructor, name, value_code(tree, result.value, value, indent, edits), value.root, buffer)
    pieces.append(blocks.Piece(code + blocks.comment_after(tree, result), blocks.comments_above(tree, result)))
    pieces[0] = pieces[0]._replace(comments=(*_loose_comments(tree, function_def, pieces), *pieces[0].comments))
    changes = add_statements(tree, constructor, place, pieces, replaced=function_def)
    return make_patch(at_best(safety, judged), title or f"build `self.{name}` once, in `__init__`", changes)


def _setting(tree: Tree, constructor: Constructor, name: str, code: str, root: cst.CSTNode, buffer: bool) -> str:
    if not buffer:
        return f"{constructor.self_name}.{name} = {code}"
    quote = "'" if tree.text.count("'") > tree.text.count('"') else '"'
    code = f"({code})" if type(root) is cst.Tuple and not root.lpar else code
    return f"{constructor.self_name}.register_buffer({quote}{name}{quote}, {code}, persistent=False)"


def _merged(dropped: list[Change], renames: list[Change]) -> list[Change]:
    return dropped + [change for change in renames if not any(d.start <= change.start < d.end for d in dropped)]


def _still_needed(tree: Tree, method: cst.FunctionDef, node: cst.CSTNode, needs: list[Any]) -> list[Any] | None:
    """The statements that the method keeps a copy of; None if a copy would not be the same value."""
    scope = tree.scopes[id(method)]
    gone, kept = [node], []
    for need in reversed(needs):
        uses = scope.uses(target_of(need).value)
        if all(any(tree.contains(moved, use) for moved in (*gone, need)) for use in uses):
            gone.append(need)
        elif can_be_shared(need) and not any(type(inner) is cst.Call for inner in walk(need)):
            kept.append(need)
        else:
            return None
    return kept


def _is_plain_property(tree: Tree, constructor: Constructor, function: cst.FunctionDef) -> bool:
    """Whether nothing sets, overrides or further decorates a property."""
    marks = [(dotted(decorator.decorator) or "").rpartition(".")[2] for decorator in function.decorators]
    if len(marks) != 1 or marks[0] not in _PROPERTIES or function.asynchronous or len(parameters(function)) != 1:
        return False
    name, classes = function.name.value, family(tree, constructor.class_node)
    for store in tree.attribute_stores.get(name, ()):
        holder = tree.enclosing(store, cst.ClassDef)
        if dotted(store.value) != "self" or holder in classes:
            return False
    scope = tree.scopes[id(constructor.class_node)]
    has_code = any(not blocks.is_docstring(tree, s) for s in blocks.statements_in(function.body))
    return has_code and members(tree, classes, name) == [function] and name not in scope.reads


def _loose_comments(tree: Tree, function: cst.FunctionDef, pieces: Sequence[blocks.Piece]) -> list[str]:
    """A property's docstring as comments, and its comments that no piece took along."""
    comments = list(blocks.comments_above(tree, function))
    first = blocks.statements_in(function.body)[0]
    if blocks.is_docstring(tree, first):
        comments += [f"# {line}".rstrip() for line in inspect.cleandoc(str(first.value.evaluated_value)).splitlines()]
    start, end = text.extent(tree, function)
    strings = [text.extent(tree, n) for n in walk(function) if isinstance(n, cst.SimpleString | cst.FormattedString)]
    carried = "\n".join(line for piece in pieces for line in (*piece.comments, piece.code))
    while (start := tree.text.find("#", start, text.line_end(tree, end))) >= 0:
        if any(opening <= start < closing for opening, closing in strings):
            start += 1
            continue
        comment = text.line_text(tree, start)
        comments += [comment] if comment not in carried else []
        start += len(comment)
    return comments
