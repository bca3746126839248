"""A check's result in the editor's terms: diagnostics and hovers."""

import inspect
import re
from collections.abc import Mapping

from lsprotocol import types
from pygls.uris import from_fs_path

from mllint.diagnostics import Diagnostic, Related, Severity
from mllint.frontends.lsp.buffers import Buffer, Buffers, Snapshot
from mllint.frontends.lsp.positions import Positions, width
from mllint.frontends.lsp.session import Checked
from mllint.source.lines import LineTable
from mllint.source.sources import read_lines

_SEVERITIES = {
    Severity.ERROR: types.DiagnosticSeverity.Error,
    Severity.WARNING: types.DiagnosticSeverity.Warning,
    Severity.NOTE: types.DiagnosticSeverity.Information,
}


class View:
    def __init__(self, checked: Checked, buffers: Buffers, others: Mapping[str, Snapshot]) -> None:
        """`others` holds the open documents by path: a step may be in a cell of one."""
        self.snapshot, self.outcome = checked
        self._snapshots = {**others, self.snapshot.path: self.snapshot}
        self._buffers = buffers
        self._positions: dict[str, Positions] = {}

    def positions(self, buffer: Buffer) -> Positions:
        if buffer.uri not in self._positions:
            self._positions[buffer.uri] = Positions(buffer.text or "", self._buffers.encoding)
        return self._positions[buffer.uri]

    def range(self, found: Diagnostic) -> types.Range:
        return self.positions(self.snapshot.buffer(found.cell)).range(found)

    def findings_in(self, uri: str) -> list[Diagnostic]:
        return [found for found in self.outcome.diagnostics if self.snapshot.buffer(found.cell).uri == uri]

    def publications(self) -> list[types.PublishDiagnosticsParams]:
        return [
            types.PublishDiagnosticsParams(uri, [self.diagnostic(found) for found in self.findings_in(uri)], version)
            for uri, version, text in self.snapshot.buffers
            if text is not None
        ]

    def diagnostic(self, found: Diagnostic) -> types.Diagnostic:
        related = [types.DiagnosticRelatedInformation(self._location(place), place.message) for place in found.related]
        return types.Diagnostic(
            self.range(found),
            found.message,
            severity=_SEVERITIES[found.severity],
            code=found.code,
            source="mllint",
            related_information=related or None,
        )

    def hover(self, uri: str, position: types.Position, *, markdown: bool) -> types.Hover | None:
        under = [
            found for found in self.findings_in(uri) if self.range(found).start <= position <= self.range(found).end
        ]
        if not under:
            return None
        docs = dict(self.outcome.docs)
        sections = {found.code: _explanation(found, docs.get(found.code, ""), markdown) for found in under}
        kind = types.MarkupKind.Markdown if markdown else types.MarkupKind.PlainText
        content = types.MarkupContent(kind, "\n\n---\n\n".join(sections.values()))
        return types.Hover(content, self.range(under[-1]))

    def _location(self, place: Related) -> types.Location:
        if place.path == self.snapshot.path or (place.cell and place.path in self._snapshots):
            buffer = self._snapshots[place.path].buffer(place.cell)
            positions = self.positions(buffer)
            offset = positions.offset(place.line, place.column)
            return types.Location(buffer.uri, positions.between(offset, offset))
        uri = from_fs_path(place.path)
        opened = self._buffers.opened(uri)
        line = LineTable(opened.source).line(place.line) if opened else read_lines(place.path).line(None, place.line)
        position = types.Position(place.line - 1, width(line[: place.column - 1], self._buffers.encoding))
        return types.Location(opened.uri if opened else uri, types.Range(position, position))


def _explanation(found: Diagnostic, doc: str, markdown: bool) -> str:
    title, doc = f"{found.code} {found.name}", inspect.cleandoc(doc)
    advice = found.message + (f"\n\nHelp: {found.help}" if found.help else "")
    if markdown:
        title, advice = f"**{title}**", "\n\n".join(map(_markdown, advice.split("\n\n")))
    else:
        doc = re.sub(r"^```.*\n?", "", doc, flags=re.MULTILINE)
    return f"{title} ({found.severity}): {advice}\n\n{doc}"


def _markdown(message: str) -> str:
    """A message's `code` spans stay, and nothing else in it is markup."""
    return re.sub(r"(`[^`]*`)|([][\\*_<>])", lambda found: found[1] or f"\\{found[2]}", message)
