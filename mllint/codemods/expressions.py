"""Codemods that rewrite an expression where it stands."""

from __future__ import annotations

from typing import Any

import libcst as cst

from mllint.codemods import text
from mllint.codemods.patch import Change, Patch, apply, make_patch
from mllint.codemods.precedence import needs_parentheses
from mllint.codemods.templates import Filled, Part, are_visible, fill
from mllint.codemods.variables import is_store
from mllint.diagnostics import Safety
from mllint.source.positions import positions
from mllint.source.syntax import label, root, walk
from mllint.source.tree import Tree


def rewrite(
    tree: Tree, node: cst.CSTNode, template: str, *, title: str = "", safety: Safety = Safety.UNSAFE, **parts: Part
) -> Patch | None:
    """Replaces an expression by a template, in which `{0}` is the expression itself."""
    if not isinstance(node, cst.BaseExpression) or type(node) is cst.StarredElement or is_store(tree, node):
        return None
    filled = fill(tree, node, template, {"0": node, **parts}, in_place=node)
    if filled is None or not are_visible(tree, node, parts):
        return None
    if needs_parentheses(filled.root, tree, node):
        filled = filled._replace(pieces=["(", *filled.pieces, ")"])
    changes = _edit_around(tree, node, filled)
    if changes is None or not _fits_in_string(tree, node, changes):
        return None
    result = " ".join(filled.code(tree).split())
    return make_patch(
        safety, title or (f"use `{result}`" if len(result) <= 60 else "rewrite the expression"), changes, filled.imports
    )


def as_list(
    tree: Tree, node: cst.CSTNode, template: str = "{0}", *, title: str = "", safety: Safety = Safety.UNSAFE
) -> Patch | None:
    """Puts an expression in `template`, as a list. A tuple or a generator expression gets square brackets."""
    if not isinstance(node, cst.Tuple | cst.GeneratorExp):
        return rewrite(tree, node, template.replace("{0}", "list({0})"), title=title, safety=safety)
    filled = fill(tree, node, template, {"0": "_mllint_list_"})
    if filled is None:
        return None
    before, after = filled.code(tree).split("_mllint_list_")
    start, end = text.extent(tree, node)
    inner_start, inner_end = (start, end) if not node.lpar else (start + 1, end - 1)
    if len(node.lpar) > 1 or not _fits_in_string(tree, node, [Change(start, end, before + after)]):
        return None
    changes = [Change(start, inner_start, f"{before}["), Change(inner_end, end, f"]{after}")]
    return make_patch(safety, title or "make it a list", changes, filled.imports)


def replace_call(
    tree: Tree, call: cst.Call, template: str, *, title: str = "", safety: Safety = Safety.UNSAFE, **parts: Part
) -> Patch | None:
    """Gives a call another callee; `{0}` is the present one."""
    return rewrite(tree, call.func, template, title=title, safety=safety, **parts)


def rename_method(
    tree: Tree, call: cst.Call, new_name: str, *, title: str = "", safety: Safety = Safety.UNSAFE
) -> Patch | None:
    if type(call.func) is not cst.Attribute:
        return None
    end = positions(tree).offsets(call.func)[1]
    return make_patch(safety, title or f"call `{new_name}`", [Change(end - len(call.func.attr.value), end, new_name)])


def add_keyword(
    tree: Tree,
    call: cst.Call,
    name: str,
    template: str,
    *,
    title: str = "",
    safety: Safety = Safety.UNSAFE,
    **parts: Part,
) -> Patch | None:
    """Adds a last argument; None if the call has it, or may have it in `**kwargs`."""
    if any(arg.star == "**" or (arg.keyword and arg.keyword.value == name) for arg in call.args):
        return None
    filled = fill(tree, call, template, {"0": call, **parts})
    if filled is None or not are_visible(tree, call, parts):
        return None
    code = filled.code(tree)
    if isinstance(filled.root, cst.Tuple | cst.GeneratorExp | cst.NamedExpr | cst.Yield) and not filled.root.lpar:
        code = f"({code})"
    changes = insert_argument(tree, call, len(call.args), f"{name}={code}")
    if not _fits_in_string(tree, call, changes):
        return None
    return make_patch(safety, title or f"pass `{name}={code}`", changes, filled.imports)


def assign_result(
    tree: Tree, call: cst.CSTNode, target_node: cst.CSTNode, *, title: str = "", safety: Safety = Safety.UNSAFE
) -> Patch | None:
    """`x.to(d)` becomes `x = x.to(d)`."""
    if type(tree.parent(call)) is not cst.Expr or not _is_assignable(tree, call, target_node):
        return None
    start, target = text.start_of(tree, call), text.excerpt(tree, target_node)
    if text.LINE_END.search(target):
        target = f"({target})"
    return make_patch(
        safety, title or f"assign the result to `{label(target_node)}`", [Change(start, start, f"{target} = ")]
    )


def insert_argument(tree: Tree, call: cst.Call, index: int, code: str) -> list[Change]:
    """Makes `code` the argument at `index`, on a line of its own if the one before it has one."""
    if not call.args:
        end = positions(tree).offsets(call)[1] - 1
        return [Change(end, end, code)]
    first = call.args[0].value
    if type(first) is cst.GeneratorExp and not first.lpar:
        start, end = text.extent(tree, first)
        before, after = (f"{code}, ", "") if index == 0 else ("", f", {code}")
        return [Change(start, start, f"{before}("), Change(end, end, f"){after}")]
    if index == 0:
        start = text.start_of(tree, call.args[0])
        return [Change(start, start, f"{code}, ")]
    return [insert_item_after(tree, call.args[index - 1], code)]


def insert_item_after(tree: Tree, item: cst.Arg | cst.Param, code: str) -> Change:
    start, end = text.extent(tree, item)
    line_end = text.line_end(tree, end)
    starts_line = not tree.text[text.line_start(tree, start) : start].strip()
    if starts_line and tree.text[end:line_end].partition("#")[0].strip() == ",":
        return Change(line_end, line_end, f"{text.newline_at(tree, end)}{text.indent_at(tree, start)}{code},")
    return Change(end, end, f", {code}")


def remove_argument(tree: Tree, call: cst.Call, argument: cst.Arg) -> Change:
    start, end = text.extent(tree, argument)
    index = call.args.index(argument)
    if index:
        previous_end = text.end_of(tree, call.args[index - 1])
        comment_follows = "#" in text.line_text(tree, end) and text.line_end(tree, previous_end) < start
        if "#" not in tree.text[previous_end:start] and not comment_follows:
            return Change(previous_end, end, "")
    if isinstance(argument.comma, cst.Comma):
        end = positions(tree).offsets(argument.comma)[1]
    return Change(start, end, "")


def _edit_around(tree: Tree, node: cst.CSTNode, filled: Filled) -> list[Change] | None:
    """Leaves alone the text of `node`, or of the parts inside it, so that other fixes can edit there too."""
    cursor, end = text.extent(tree, node)
    changes, pending = [], ""
    for piece in filled.pieces:
        if isinstance(piece, str):
            pending += piece
        elif cursor <= (place := text.extent(tree, piece))[0] and place[1] <= end:
            changes.append(Change(cursor, place[0], pending))
            cursor, pending = place[1], ""
        else:
            pending += text.excerpt(tree, piece)
    changes.append(Change(cursor, end, pending))
    if _drops_comment(tree, node, filled):
        return None
    start = changes[0].start
    whole = apply(tree.text, changes, start, end)
    padded = text.spaced(tree, Change(start, end, whole)).content
    if padded.startswith(" "):
        changes[0] = changes[0]._replace(content=" " + changes[0].content)
    if padded.endswith(" "):
        changes[-1] = changes[-1]._replace(content=changes[-1].content + " ")
    return [change for change in changes if change.content != tree.text[change.start : change.end]]


def _drops_comment(tree: Tree, node: cst.CSTNode, filled: Filled) -> bool:
    start, end = text.extent(tree, node)
    if "#" not in tree.text[start:end]:
        return False
    kept = [text.extent(tree, piece) for piece in filled.pieces if not isinstance(piece, str)]
    kept += [positions(tree).offsets(s) for s in walk(node) if isinstance(s, cst.SimpleString | cst.FormattedString)]
    marks = (offset for offset in range(start, end) if tree.text[offset] == "#")
    return any(not any(first <= mark < stop for first, stop in kept) for mark in marks)


def _fits_in_string(tree: Tree, node: cst.CSTNode, changes: list[Change]) -> bool:
    """Before Python 3.12 an f-string cannot hold its own quotes, and `{x=}` prints the code itself."""
    code = "".join(change.content for change in changes)
    for outer in tree.ancestors(node):
        if type(outer) is cst.FormattedStringExpression and outer.equal:
            return False
        if type(outer) is cst.FormattedString and any(mark in code for mark in (outer.end, "\\", "\n", "\r", "{")):
            return False
    return True


def _is_assignable(tree: Tree, call: cst.CSTNode, target: cst.CSTNode) -> bool:
    scope = tree.scope_of(call)
    if type(target) is not cst.Name:
        if type(root(target)) is not cst.Name or any(type(node) is cst.Call for node in walk(target)):
            return False
        # A property or method of that name cannot be assigned.
        members = (
            inner.bindings.get(target.attr.value, ())
            for inner in tree.scope.descendants()
            if inner.is_class and type(target) is cst.Attribute
        )
        return not any(len(found) == 1 and type(tree.parent(found[0])) is cst.FunctionDef for found in members)
    name = target.value
    if name in scope.declared:
        return True
    if scope.owner(name) is not scope:
        return False
    # Rebinding a loop variable or parameter that is not read again would only hide the mistake.
    binders: list[Any] = [tree.statement(binding) for binding in scope.bindings[name]]
    if all(isinstance(binder, cst.For | cst.FunctionDef) for binder in binders):
        end, loop = text.end_of(tree, call), tree.enclosing(call, cst.For, cst.While)
        is_carried = loop is not None and not any(tree.contains(loop, binding) for binding in scope.bindings[name])
        return is_carried or any(text.start_of(tree, use) >= end for use in scope.uses(name))
    return True
