"""Applies fixes to text, pass after pass, until none is left."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from mllint.diagnostics import Diagnostic, Edit
from mllint.engine.results import is_fixable
from mllint.engine.run_rules import failure
from mllint.source.document import Document
from mllint.source.errors import SourceError
from mllint.source.lines import LINE_END, LineTable, first_line_end
from mllint.source.parsing import check_syntax
from mllint.source.sources import Sources

if TYPE_CHECKING:
    from mllint.engine.fix_guard import Faults

MAX_PASSES = 100
_ASSIGNED_NAME = re.compile(r"(?:^|[\r\n])[ \t]*(?:\w+\.)?(\w+) = ")
_NAME = re.compile(r"\w+")


class Splice(NamedTuple):
    """An edit, by offsets."""

    cell: int | None
    start: int
    end: int
    content: str


class Settled(NamedTuple):
    sources: Sources
    fixed: list[Diagnostic]
    diagnostics: list[Diagnostic]
    """What is left, at its place in the new sources."""
    passes: list[list[Splice]]


class _Guard:
    """Lets through the fixes that bring no new error, warning or undefined name."""

    def __init__(self, faults: Callable[[Sources], Faults | None]) -> None:
        self._faults = faults
        self._known: dict[tuple[str, ...], Faults | None] = {}
        self._refused: dict[object, str] = {}

    def refusal(self, sources: Sources, found: Diagnostic) -> str:
        return self._refused.get(_fix_identity(sources, found), "") if self._refused and found.fix else ""

    def harmless(self, sources: Sources, candidates: list[Diagnostic]) -> list[Diagnostic]:
        """Some that are harmless together, and none only if each is harmful alone. The rest wait for a later pass."""
        while waiting := [found for found in candidates if not self.refusal(sources, found)]:
            group = _compatible(sources, waiting)[0]
            while group and (harm := self._harm(sources, group)):
                if len(group) == 1:
                    self._refused[_fix_identity(sources, group[0])] = harm
                    break
                group = group[: len(group) // 2]
            else:
                return group
        return []

    def _harm(self, sources: Sources, group: list[Diagnostic]) -> str:
        before = self._faults_of(sources)
        splices = _compatible(sources, group)[1]
        if before is None or not _keeps_syntax(sources, splices):  # `settle` reports broken syntax as our fault
            return ""
        after = self._faults_of(apply_splices(sources, splices))
        # One fix alone may need several passes, so its own finding may remain.
        return "code that cannot be checked" if after is None else after.new_since(before, group * (len(group) > 1))

    def _faults_of(self, sources: Sources) -> Faults | None:
        key = tuple(sources.values())
        if key not in self._known:
            self._known[key] = self._faults(sources)
        return self._known[key]


def _fix_identity(sources: Sources, found: Diagnostic) -> object:
    """Stays the same while other fixes move the finding."""
    lines = LineTable(sources[found.cell])
    line = lines.line(found.line)
    same_above = sum(lines.line(number) == line for number in range(1, found.line))
    return (
        found.code,
        found.cell,
        line,
        same_above,
        found.column,
        found.fix and tuple(e.content for e in found.fix.edits),
    )


def settle(
    sources: Sources,
    lint: Callable[[Sources], list[Diagnostic]],
    unsafe: bool,
    faults: Callable[[Sources], Faults | None] = lambda sources: None,
) -> Settled:
    """Fixes that overlap wait for a later pass. If fixing never ends, nothing is changed.

    A fix that adds to the `faults` of the text is dropped, and its finding's help says so.
    """
    original = Settled(sources, [], lint(sources), [])
    state, guard = original, _Guard(faults)
    for _ in range(MAX_PASSES):
        candidates = [diagnostic for diagnostic in state.diagnostics if is_fixable(diagnostic, unsafe)]
        chosen, splices = _compatible(state.sources, guard.harmless(state.sources, candidates))
        faulty: list[Diagnostic] = []
        if chosen and not _keeps_syntax(state.sources, splices):
            faulty = [
                one for one in candidates if not _keeps_syntax(state.sources, _compatible(state.sources, [one])[1])
            ]
            sound = [one for one in candidates if one not in faulty]
            chosen, splices = _compatible(
                state.sources, next(filter(None, (guard.harmless(state.sources, [one]) for one in sound)), [])
            )
        if not chosen:
            left = [_without_fix(one, guard.refusal(state.sources, one)) for one in state.diagnostics]
            return state._replace(diagnostics=left + [_fault(one, "would break the syntax") for one in faulty])
        sources = apply_splices(state.sources, splices)
        state = Settled(sources, state.fixed + chosen, lint(sources), [*state.passes, splices])
    codes = {diagnostic.code for diagnostic in state.diagnostics if is_fixable(diagnostic, unsafe)}
    if len(state.diagnostics) < len(original.diagnostics) or not codes:
        return state
    culprit = next((one for one in original.diagnostics if one.code in codes), original.diagnostics[0])
    return original._replace(
        diagnostics=[*original.diagnostics, _fault(culprit, f"does not end in {MAX_PASSES} passes")]
    )


def apply_splices(sources: Sources, splices: Iterable[Splice]) -> Sources:
    """`splices` do not overlap, and are in the order of the text."""
    pieces: dict[int | None, list[str]] = {cell: [] for cell in sources}
    done = dict.fromkeys(sources, 0)
    for cell, start, end, content in splices:
        pieces[cell] += (sources[cell][done[cell] : start], content)
        done[cell] = end
    return {cell: "".join(pieces[cell]) + source[done[cell] :] for cell, source in sources.items()}


def _compatible(sources: Sources, candidates: Sequence[Diagnostic]) -> tuple[list[Diagnostic], list[Splice]]:
    """The fixes that can be applied together. An edit that several share, such as an import, is made once."""
    tables = {cell: LineTable(source) for cell, source in sources.items()}
    chosen: list[Diagnostic] = []
    accepted: dict[Splice, None] = {}
    old_names = set(_NAME.findall("\n".join(sources.values()))) if len(candidates) > 1 else set()
    new_names: set[str] = set()
    for diagnostic in candidates:
        edits = diagnostic.fix.edits if diagnostic.fix else ()
        splices = [_splice(edit, tables[edit.cell]) for edit in edits]
        splices = [s for s in splices if sources[s.cell][s.start : s.end] != s.content]
        own = [splice for splice in splices if splice not in accepted]
        # Two fixes may have picked the same unused name. The second picks again in the next pass.
        names = {name for splice in own for name in _ASSIGNED_NAME.findall(splice.content)} - old_names
        if splices and new_names.isdisjoint(names) and not any(_collide(a, b) for a in own for b in accepted):
            chosen.append(diagnostic)
            accepted.update(dict.fromkeys(own))
            new_names |= names
    return chosen, sorted(accepted, key=lambda splice: (splice.cell or 0, splice.start, splice.end))


def _splice(edit: Edit, table: LineTable) -> Splice:
    start, end = table.offset(edit.line, edit.column), table.offset(edit.end_line, edit.end_column)
    nearby = LINE_END.search(table.text, start)
    line_end = nearby.group() if nearby else first_line_end(table.text)
    return Splice(edit.cell, start, max(start, end), LINE_END.sub(line_end, edit.content))


def _collide(one: Splice, other: Splice) -> bool:
    """Touching counts: the order of two insertions at one place can matter."""
    return one.cell == other.cell and one.start <= other.end and other.start <= one.end


def _keeps_syntax(sources: Sources, splices: Sequence[Splice]) -> bool:
    changed = apply_splices(sources, splices)
    try:
        document = Document({cell: changed[cell] for cell in {splice.cell for splice in splices}})
        check_syntax(document.code)
    except SourceError:
        return False
    return not document.broken


def _without_fix(found: Diagnostic, harm: str) -> Diagnostic:
    return (
        found._replace(fix=None, help=f"{found.help} (not fixed: the edit would bring {harm})".lstrip())
        if harm
        else found
    )


def _fault(diagnostic: Diagnostic, reason: str) -> Diagnostic:
    message = f"the fix of {diagnostic.code} {reason}, so it was not applied"
    return failure("MLL903", message, diagnostic.path, diagnostic.line, diagnostic.column, diagnostic.cell)
