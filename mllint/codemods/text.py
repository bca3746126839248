"""The original text of nodes and lines."""

from __future__ import annotations

import re
from collections.abc import Sequence

import libcst as cst

from mllint.codemods.patch import Change, apply
from mllint.source.positions import positions
from mllint.source.syntax import walk
from mllint.source.tree import Tree

LINE_END = re.compile(r"\r\n|\r|\n")
_INDENT = re.compile(r"(?:[ \t]*\f)*([ \t]*)")


def extent(tree: Tree, node: cst.CSTNode) -> tuple[int, int]:
    """Where a node starts and ends, with its own parentheses, decorators, annotation or default."""
    offsets = positions(tree).offsets
    start, end = offsets(node)
    if isinstance(node, cst.BaseExpression) and node.lpar:
        return offsets(node.lpar[0])[0], offsets(node.rpar[-1])[1]
    if isinstance(node, cst.FunctionDef | cst.ClassDef) and node.decorators:
        return offsets(node.decorators[0])[0], end
    if type(node) is cst.Param and (last := node.default or (node.annotation and node.annotation.annotation)):
        return start, end_of(tree, last)
    return start, end


def start_of(tree: Tree, node: cst.CSTNode) -> int:
    return extent(tree, node)[0]


def end_of(tree: Tree, node: cst.CSTNode) -> int:
    return extent(tree, node)[1]


def line_start(tree: Tree, offset: int) -> int:
    start = offset - positions(tree).locate(offset)[1] + 1
    return 1 if start == 0 and tree.text.startswith("\ufeff") else start


def line_end(tree: Tree, offset: int) -> int:
    match = LINE_END.search(tree.text, offset)
    return match.start() if match else len(tree.text)


def next_line(tree: Tree, offset: int) -> int:
    match = LINE_END.search(tree.text, offset)
    return match.end() if match else len(tree.text)


def previous_line(tree: Tree, start: int) -> int | None:
    return line_start(tree, start - 1) if start > line_start(tree, 0) else None


def line_text(tree: Tree, start: int) -> str:
    return tree.text[start : line_end(tree, start)]


def newline_at(tree: Tree, offset: int) -> str:
    match = LINE_END.search(tree.text, offset)
    return match.group() if match else tree.module.default_newline


def indent_at(tree: Tree, offset: int) -> str:
    match = _INDENT.match(tree.text, line_start(tree, offset))
    return match.group(1) if match else ""


def excerpt(tree: Tree, node: cst.CSTNode, indents: tuple[str, str] = ("", ""), changes: Sequence[Change] = ()) -> str:
    """A node's text with those `changes` that lie in it. Its later lines go from the first indent to the second."""
    start, end = extent(tree, node)
    inside = [change for change in changes if start <= change.start and change.end <= end]
    old, new = indents
    if old != new and LINE_END.search(tree.text, start, end):
        strings = (inner for inner in walk(node) if isinstance(inner, cst.BaseString))
        fixed = [positions(tree).offsets(string) for string in strings if type(string) is not cst.ConcatenatedString]
        fixed += [(change.start, change.end + 1) for change in inside if change.start < change.end]
        for match in LINE_END.finditer(tree.text, start, end):
            line = match.end()
            movable = line_text(tree, line).strip() and not any(first < line < stop for first, stop in fixed)
            if movable and tree.text.startswith(old, line):
                inside.append(Change(line, line + len(old), new))
    return apply(tree.text, inside, start, end)


def replacement(tree: Tree, node: cst.CSTNode, code: str) -> Change:
    return spaced(tree, Change(*extent(tree, node), code))


def spaced(tree: Tree, change: Change) -> Change:
    """Keeps new code from running into a keyword next to it, as it would in `return(x)`."""
    start, end, code = change
    if _is_word(tree.text[start - 1 : start]) and _is_word(code[:1]):
        code = " " + code
    if _is_word(code[-1:]) and _is_word(tree.text[end : end + 1]):
        code += " "
    return Change(start, end, code)


def _is_word(character: str) -> bool:
    return character.isalnum() or character == "_"
