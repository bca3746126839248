"""Putting statements into blocks and taking them out, whatever the layout."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import libcst as cst

from mllint.codemods import text
from mllint.codemods.patch import Change, in_order
from mllint.source.tree import Tree

_CELL_MARK = re.compile(r"#\s*(%%|In\[|COMMAND -)")


class Piece(NamedTuple):
    """A statement to insert. The first line of `code` has no indent yet, and later ones have theirs."""

    code: str
    comments: tuple[str, ...] = ()
    is_definition: bool = False


def block_of(tree: Tree, statement: cst.CSTNode) -> Any:
    parent = tree.parent(statement)
    return tree.parent(parent) if type(parent) is cst.SimpleStatementLine else parent


def statements_in(block: Any) -> list[Any]:
    """The small and compound statements of a block."""
    return [item for line in block.body for item in (line.body if type(line) is cst.SimpleStatementLine else (line,))]


def statement_in(tree: Tree, block: cst.CSTNode, node: cst.CSTNode) -> Any:
    """The statement of `block` that is or holds `node`, or None."""
    statements = (outer for outer in (node, *tree.ancestors(node)) if type(outer) is not cst.SimpleStatementLine)
    return next((statement for statement in statements if block_of(tree, statement) is block), None)


def is_elif(tree: Tree, statement: cst.CSTNode) -> bool:
    return type(statement) is cst.If and type(tree.parent(statement)) is cst.If


def is_docstring(tree: Tree, statement: cst.CSTNode) -> bool:
    if type(statement) is cst.SimpleStatementLine:
        statement = statement.body[0]
    if type(statement) is not cst.Expr or not isinstance(statement.value, cst.SimpleString | cst.ConcatenatedString):
        return False
    block = block_of(tree, statement)
    return statements_in(block)[0] is statement and (block is tree.module or id(tree.parent(block)) in tree.scopes)


def indent_of(tree: Tree, statement: cst.CSTNode) -> str:
    """The indent that a statement has, or would have on a line of its own."""
    line: Any = _line_of(tree, statement)
    if type(line) is cst.SimpleStatementSuite:
        clause: Any = tree.parent(line)
        return text.indent_at(tree, text.start_of(tree, clause)) + tree.module.default_indent
    return text.indent_at(tree, text.start_of(tree, line))


def comments_above(tree: Tree, statement: cst.CSTNode) -> tuple[str, ...]:
    """The comment lines that touch a statement from above."""
    comments: list[str] = []
    for empty in reversed(getattr(_line_of(tree, statement), "leading_lines", ())):
        if empty.comment is None or _CELL_MARK.match(empty.comment.value):
            break
        comments.insert(0, empty.comment.value)
    return tuple(comments)


def top_of(tree: Tree, statement: cst.CSTNode) -> int:
    """Where the first line of a statement starts, counting its comments."""
    start = text.line_start(tree, text.start_of(tree, _line_of(tree, statement)))
    for _ in comments_above(tree, statement):
        start = text.previous_line(tree, start) or 0
    return start


def carry(tree: Tree, statement: cst.CSTNode, indent: str, changes: Sequence[Change] = ()) -> Piece:
    """A statement and its comments, ready for a block of another indent."""
    code = text.excerpt(tree, statement, (indent_of(tree, statement), indent), changes)
    if not _has_own_line(tree, statement):
        return Piece(code)
    comment = comment_after(tree, statement)
    return Piece(code + comment, comments_above(tree, statement), type(statement) is cst.FunctionDef)


def comment_after(tree: Tree, statement: cst.CSTNode) -> str:
    """The comment at the end of a statement's last line, with the space before it."""
    rest = text.line_text(tree, text.end_of(tree, _line_of(tree, statement)))
    return re.sub(r"^\s*;", "", rest) if "#" in rest else ""


def insert(tree: Tree, anchor: cst.CSTNode, pieces: Sequence[Piece], *, after: bool = False) -> list[Change]:
    """Puts statements before or after `anchor`."""
    line: Any = _line_of(tree, anchor)
    newline, indent = text.newline_at(tree, text.start_of(tree, anchor)), indent_of(tree, anchor)
    block = block_of(tree, anchor)
    gap = newline * (2 if block is tree.module else 1)
    code = ""
    for index, piece in enumerate(pieces):
        if index:
            code += newline + (gap if piece.is_definition or pieces[index - 1].is_definition else "")
        code += newline.join(indent + part for part in (*piece.comments, piece.code))

    changes = []
    neighbours = [anchor] if line is anchor else list(line.body)
    index = neighbours.index(anchor) + after
    if type(line) is cst.SimpleStatementSuite:
        first = text.start_of(tree, neighbours[0])
        colon_end = len(tree.text[:first].rstrip("\\ \t\f\r\n"))
        if index == 0:
            return [Change(colon_end, first, newline + code + newline + indent)]
        changes.append(Change(colon_end, first, newline + indent))
    if 0 < index < len(neighbours):
        start, end = text.end_of(tree, neighbours[index - 1]), text.start_of(tree, neighbours[index])
        return [*changes, Change(start, end, newline + code + newline + indent)]

    is_set_apart = isinstance(anchor, cst.FunctionDef | cst.ClassDef) or pieces[0 if after else -1].is_definition
    if after:
        end = text.line_end(tree, text.end_of(tree, line))
        return [*changes, Change(end, end, newline + (gap if is_set_apart else "") + code)]
    start = top_of(tree, anchor)
    if pieces[0].is_definition and statements_in(block)[0] is not anchor and _blank_above(tree, start) == start:
        code = gap + code
    return [Change(start, start, code + newline + (gap if is_set_apart else ""))]


def remove(tree: Tree, statements: Sequence[cst.CSTNode]) -> list[Change]:
    """Takes statements out, with the comments that `carry` takes along. An emptied block gets `pass`."""
    changes: list[Change] = []
    for statement in statements:
        siblings = statements_in(block_of(tree, statement))
        kept = [index for index, sibling in enumerate(siblings) if sibling not in statements]
        index = siblings.index(statement)
        if kept or index:
            is_leading, is_trailing = bool(kept) and index < kept[0], not kept or index > kept[-1]
            changes.append(_removal(tree, statement, statements, is_leading, is_trailing))
        elif _has_own_line(tree, statement):
            end = text.line_end(tree, text.end_of(tree, statement))
            changes.append(Change(top_of(tree, statement), end, indent_of(tree, statement) + "pass"))
        else:
            changes.append(Change(*text.extent(tree, statement), "pass"))
    merged: list[Change] = []
    for change in in_order(changes):
        if merged and change.start < merged[-1].end:
            last = merged.pop()
            change = Change(last.start, max(last.end, change.end), last.content + change.content)
        merged.append(change)
    return merged


def _removal(
    tree: Tree, statement: cst.CSTNode, removed: Sequence[cst.CSTNode], is_leading: bool, is_trailing: bool
) -> Change:
    line: Any = _line_of(tree, statement)
    if not _has_own_line(tree, statement):
        index = line.body.index(statement)
        start, end = text.extent(tree, statement)
        if any(later not in removed for later in line.body[index + 1 :]):
            return Change(start, text.start_of(tree, line.body[index + 1]), "")
        holds_pass = statements_in(block_of(tree, statement))[0] is line.body[0] and not is_leading
        if holds_pass or any(other not in removed for other in line.body):
            return Change(text.end_of(tree, line.body[index - 1]), end, "")
        # The whole line goes, but its comments belong to no one statement and stay.
        start, end = text.extent(tree, line)
        if comment := comment_after(tree, statement):
            return Change(start, text.line_end(tree, end) - len(comment.lstrip()), "")
        return Change(text.line_start(tree, start), text.next_line(tree, end), "")
    start, end = top_of(tree, statement), text.next_line(tree, text.end_of(tree, statement))
    if is_leading:
        return Change(start, _blank_below(tree, end), "")
    if is_trailing or type(statement) is cst.FunctionDef or _blank_below(tree, end) > end:
        start = _blank_above(tree, start)
    return Change(start, end, "")


def _line_of(tree: Tree, statement: cst.CSTNode) -> cst.CSTNode:
    return (tree.parent(statement) or statement) if isinstance(statement, cst.BaseSmallStatement) else statement


def _has_own_line(tree: Tree, statement: cst.CSTNode) -> bool:
    line: Any = _line_of(tree, statement)
    return line is statement or (type(line) is cst.SimpleStatementLine and len(line.body) == 1)


def _blank_above(tree: Tree, start: int) -> int:
    while (above := text.previous_line(tree, start)) is not None and not text.line_text(tree, above).strip():
        start = above
    return start


def _blank_below(tree: Tree, start: int) -> int:
    while start < len(tree.text) and not text.line_text(tree, start).strip():
        start = text.next_line(tree, start)
    return start
