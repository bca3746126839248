"""The one Python text that the analysis sees, and the way back from it to what the user wrote."""

from bisect import bisect_right
from typing import NamedTuple

from mllint.diagnostics import Coverage, Diagnostic, Edit, Fix, Related
from mllint.source.errors import SourceError
from mllint.source.limits import MAX_CODE_CHARACTERS, too_long
from mllint.source.lines import LineTable, unify_line_ends
from mllint.source.masked import Masked, source_column
from mllint.source.parsing import check_syntax
from mllint.source.script_cells import cell_ends, has_cells, last_code_line
from mllint.source.sources import Sources


class _Part(NamedTuple):
    cell: int | None
    first_line: int
    masked: Masked
    source: str


class Document:
    def __init__(self, sources: Sources) -> None:
        self.code = ""
        self.cell_ends: frozenset[int] = frozenset()
        self.broken: list[tuple[int, SourceError]] = []
        """Cells left out of `code`, and why."""
        self._parts: list[_Part] = []
        if sum(map(len, sources.values())) > MAX_CODE_CHARACTERS:
            raise too_long()
        if None in sources:
            self._read_script(sources[None])
        else:
            self._join_cells(sources)
        self._first_lines = [part.first_line for part in self._parts]

    def _read_script(self, text: str) -> None:
        self.code = text
        unified = unify_line_ends(text)
        if not has_cells(unified):
            return
        lines = unified.split("\n")
        try:
            check_syntax(text)
        except SourceError:
            from mllint.source.magics import mask_script

            self._parts = [_Part(None, 1, mask_script(text), text)]
            lines = self._parts[0].masked.lines
            self.code = "\n".join(lines)
        self.cell_ends = cell_ends(lines)

    def _join_cells(self, sources: Sources) -> None:
        from mllint.source.magics import mask_cell

        lines: list[str] = []
        for cell, source in sources.items():
            try:
                masked = mask_cell(source)
            except SourceError as error:
                self.broken.append((cell or 0, error))
                continue
            if masked is not None:
                self._parts.append(_Part(cell, len(lines) + 1, masked, source))
                lines += masked.lines
                self.cell_ends |= {last_code_line(lines, len(lines))} - {0}
                lines.append("")  # so that the end of one cell and the start of the next are different places
        self.code = "\n".join(lines) + "\n"

    def place(self, diagnostic: Diagnostic) -> Diagnostic:
        """The same diagnostic in terms of the sources. A fix that has no meaning there is dropped."""
        if not self._parts:
            return diagnostic
        part = self._part(diagnostic.line)
        line, column = _position(part, diagnostic.line, diagnostic.column)
        end_line, end_column = _position(part, diagnostic.end_line, diagnostic.end_column)
        return diagnostic._replace(
            cell=part.cell,
            line=line,
            column=column,
            end_line=end_line,
            end_column=end_column,
            related=tuple(self._related(r) if r.path == diagnostic.path else r for r in diagnostic.related),
            fix=diagnostic.fix and self._fix(diagnostic.fix),
        )

    def place_coverage(self, unit: Coverage, path: str) -> Coverage:
        """`path` is this document's."""

        def placed(place: Related) -> Related:
            return self._related(place) if self._parts and place.path == path else place

        gaps = tuple(gap._replace(place=placed(gap.place)) for gap in unit.gaps)
        return unit._replace(place=placed(unit.place), gaps=gaps)

    def _part(self, line: int) -> _Part:
        return self._parts[max(bisect_right(self._first_lines, line) - 1, 0)]

    def _related(self, related: Related) -> Related:
        part = self._part(related.line)
        line, column = _position(part, related.line, related.column)
        return related.moved(cell=part.cell, line=line, column=column)

    def _fix(self, fix: Fix) -> Fix | None:
        edits = [self._edit(edit) for edit in fix.edits]
        return None if None in edits else fix._replace(edits=tuple(filter(None, edits)))

    def _edit(self, edit: Edit) -> Edit | None:
        part = self._part(edit.line)
        masked, count = part.masked, len(part.masked.lines)
        first, last = edit.line - part.first_line, edit.end_line - part.first_line
        if part is not self._part(edit.end_line):
            return None
        inserts = (edit.line, edit.column) == (edit.end_line, edit.end_column)
        inserts_lines = inserts and edit.column == 1 and edit.content.endswith("\n")
        touched = range(first, last if edit.end_column == 1 else last + 1)
        within_line = first == last and "\n" not in edit.content
        if not within_line and any(offset == 0 and line in (*touched, first) for line, offset, _ in masked.cuts):
            return None
        if masked.opaque.intersection(touched) or (not within_line and _any_cut(masked, touched)):
            return None
        if inserts_lines and first < masked.header:
            first = last = masked.header
        content = edit.content
        if first >= count and content:
            content = "\n" + content.removesuffix("\n")
        start = _position(part, part.first_line + first, edit.column)
        end = _position(part, part.first_line + last, edit.end_column)
        return Edit(*start, *end, content, part.cell)


def _any_cut(masked: Masked, lines: range) -> bool:
    return any(line in lines for line, _, _ in masked.cuts)


def _position(part: _Part, line: int, column: int) -> tuple[int, int]:
    index = line - part.first_line
    if index >= len(part.masked.lines):
        return LineTable(part.source).position(len(part.source))
    return index + 1, source_column(part.masked, index, column)
