"""Code actions: a finding's fix, suppressing it, and all the safe fixes at once."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate

from lsprotocol import types

from mllint.diagnostics import Diagnostic, Safety
from mllint.engine.run_rules import RUN_RULES
from mllint.frontends.lsp.abilities import Abilities
from mllint.frontends.lsp.buffers import Buffer
from mllint.frontends.lsp.positions import Positions
from mllint.frontends.lsp.view import View
from mllint.source.lexing import blank_strings_and_comments, comments
from mllint.source.lines import first_line_end, split_lines, unify_line_ends

QUICK_FIX = "quickfix"
FIX_ALL = "source.fixAll.mllint"
# On save, VS Code asks once for this kind. It asks each cell for the other, and drops an edit that reaches a second.
FIX_NOTEBOOK = f"notebook.{FIX_ALL}"

_OPEN_LINE_END = re.compile(r"(?<![\\\r])\n|(?<!\\)\r|\Z")
_NOQA_CODES = re.compile(r"#[ \t]*noqa[ \t]*:[ \t]*[A-Z]+[0-9]+(?:[, \t]+[A-Z]+[0-9]+\b)*", re.IGNORECASE)


def is_requested(kind: str, only: Sequence[str] | None) -> bool:
    """Kinds nest: asking for `source.fixAll` asks for `source.fixAll.mllint`."""
    return not only or any(not wanted or f"{kind}.".startswith(f"{wanted}.") for wanted in only)


def has_safe_fix(found: Diagnostic) -> bool:
    return found.fix is not None and found.fix.safety is Safety.SAFE


class Actions:
    def __init__(self, view: View, abilities: Abilities) -> None:
        self._view, self._abilities = view, abilities

    def selected(self, uri: str, selection: types.Range) -> list[Diagnostic]:
        """The findings on the selected lines: editors that only send the cursor would otherwise need exact aim."""
        ranges = ((found, self._view.range(found)) for found in self._view.findings_in(uri))
        return [f for f, at in ranges if at.start.line <= selection.end.line and selection.start.line <= at.end.line]

    def quick_fixes(self, found: Diagnostic) -> Iterator[types.CodeAction]:
        view, diagnostics = self._view, [self._view.diagnostic(found)]
        if found.fix is not None:
            buffers = (view.snapshot.buffer(edit.cell) for edit in found.fix.edits)
            edits = [
                (buffer, types.TextEdit(view.positions(buffer).range(edit), _with_line_ends(edit.content, buffer)))
                for buffer, edit in zip(buffers, found.fix.edits, strict=True)
            ]
            title = f"{found.code}: {found.fix.title}{'' if has_safe_fix(found) else ' (unsafe)'}"
            preferred = has_safe_fix(found) if self._abilities.preferred_actions else None
            yield types.CodeAction(title, QUICK_FIX, diagnostics, preferred, edit=self._edit(edits))
        if all(found.code != rule.code for rule in RUN_RULES):
            buffer = view.snapshot.buffer(found.cell)
            edit = self._edit([(buffer, _suppression(view.positions(buffer), found))])
            yield types.CodeAction(f"{found.code}: Suppress on this line", QUICK_FIX, diagnostics, edit=edit)

    def fix_all(self, kind: str, fixed_texts: Sequence[str | None]) -> Iterator[types.CodeAction]:
        edits = [
            (buffer, edit)
            for buffer, fixed in zip(self._view.snapshot.buffers, fixed_texts, strict=False)
            if fixed is not None and fixed != buffer.text
            for edit in _differences(self._view.positions(buffer), fixed)
        ]
        if edits:
            yield types.CodeAction("mllint: Apply all safe fixes", kind, edit=self._edit(edits))

    def _edit(self, edits: Iterable[tuple[Buffer, types.TextEdit]]) -> types.WorkspaceEdit:
        by_buffer: dict[Buffer, list[types.TextEdit]] = {}
        for buffer, edit in edits:
            by_buffer.setdefault(buffer, []).append(edit)
        if not self._abilities.versioned_edits:
            return types.WorkspaceEdit(changes={buffer.uri: edits for buffer, edits in by_buffer.items()})
        return types.WorkspaceEdit(
            document_changes=[
                types.TextDocumentEdit(types.OptionalVersionedTextDocumentIdentifier(buffer.uri, buffer.version), edits)
                for buffer, edits in by_buffer.items()
            ]
        )


def _with_line_ends(content: str, buffer: Buffer) -> str:
    return unify_line_ends(content).replace("\n", first_line_end(buffer.text or ""))


def _suppression(positions: Positions, found: Diagnostic) -> types.TextEdit:
    """A comment cannot follow a backslash or stand in a string, so it may go on a later line of the statement."""
    text = positions.text
    line_end = _OPEN_LINE_END.search(blank_strings_and_comments(text), positions.offset(found.line, found.column))
    end = line_end.start() if line_end else len(text)
    comment = next((comment for comment in comments(text) if comment.end() == end), None)
    listed = comment and _NOQA_CODES.search(text, comment.start(), end)
    if listed:  # flake8 reads only the first `noqa` of a line
        return types.TextEdit(positions.between(listed.end(), listed.end()), f", {found.code}")
    return types.TextEdit(positions.between(len(text[:end].rstrip(" \t")), end), f"  # noqa: {found.code}")


def _differences(positions: Positions, fixed: str) -> Iterator[types.TextEdit]:
    """Only the lines that differ, so that the cursor, folds and marks stay where they are."""
    old, new = split_lines(positions.text), split_lines(fixed)
    starts = [0, *accumulate(map(len, old))]
    for change, first, last, new_first, new_last in SequenceMatcher(None, old, new).get_opcodes():
        if change != "equal":
            yield types.TextEdit(positions.between(starts[first], starts[last]), "".join(new[new_first:new_last]))
