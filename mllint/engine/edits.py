"""From nodes and patches to lines, columns and text edits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import libcst as cst

from mllint.codemods.patch import Change, Patch, in_order, overlap
from mllint.diagnostics import Edit, Fix
from mllint.source.positions import positions

if TYPE_CHECKING:
    from mllint.source.tree import Tree

_WHOLE_LINES = (cst.SimpleStatementLine, cst.Decorator)
_CLAUSES = (cst.BaseCompoundStatement, cst.Else, cst.ExceptHandler, cst.ExceptStarHandler, cst.Finally, cst.MatchCase)


def logical_lines(tree: Tree, node: cst.CSTNode) -> tuple[int, int]:
    """The first and last line of the simple statement, decorator or compound statement's header that holds `node`."""
    places = positions(tree)
    holder: Any = next(
        (outer for outer in (node, *tree.ancestors(node)) if isinstance(outer, _WHOLE_LINES + _CLAUSES)), node
    )
    span = places.span(holder)
    if type(holder) is cst.Match:
        return span.line, places.span(holder.whitespace_after_colon).end_line
    if isinstance(holder, _CLAUSES):
        body: Any = holder.body
        # A block's header is what follows the colon on its line.
        return span.line, places.span(body.header if type(body) is cst.IndentedBlock else body).end_line
    return span.line, span.end_line


def to_fix(patch: Patch | None, tree: Tree) -> Fix | None:
    """The patch as edits. Each import is an edit of its own, the same in every fix that needs it."""
    if patch is None or not patch.changes:
        return None
    changes = _joined(patch.changes)
    if patch.imports:
        from mllint.codemods.imports import add_import

        additions = [add_import(tree, needed, before=changes[0].start) for needed in sorted(set(patch.imports))]
        if None in additions:
            return None
        changes = in_order([*filter(None, additions), *changes])
    if overlap(changes):
        return None
    locate = positions(tree).locate
    edits = tuple(Edit(*locate(start), *locate(end), content) for start, end, content in changes)
    return Fix(patch.safety, patch.title, edits)


def _joined(changes: tuple[Change, ...]) -> list[Change]:
    """Changes that start at one place become one, so that their order cannot be lost."""
    joined: list[Change] = []
    for change in in_order(changes):
        if joined and joined[-1].start == joined[-1].end == change.start:
            change = change._replace(content=joined.pop().content + change.content)
        joined.append(change)
    return joined
