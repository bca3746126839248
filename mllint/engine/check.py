"""Analyses one text and runs the rules on it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import libcst as cst

from mllint.diagnostics import Coverage, Diagnostic, Gap, Related, Severity
from mllint.domain.context import Site
from mllint.engine import edits
from mllint.engine.finding import Finding
from mllint.engine.rule import Rule
from mllint.engine.run_rules import failure
from mllint.engine.verdict import Verdict, decide
from mllint.libraries.catalogue import BUILT_IN, Catalogue
from mllint.queries import coverage, purpose
from mllint.queries.module import Module
from mllint.source.positions import positions
from mllint.source.project import Imports, Project

Lines = tuple[int, int]
"""The first and last line of a statement."""


class Candidate(NamedTuple):
    """A finding before suppression, with the statements on which a comment counts."""

    diagnostic: Diagnostic
    """In the checked file. If the place to edit is in another, that is the first of `related`."""
    statement: Lines
    withheld: bool = False
    """Only `--preview` would report it. A comment that suppresses it is still not unused."""
    other_ends: Sequence[Lines] = ()
    """Where else its path ends in the checked file."""
    imported: tuple[str, Lines] | None = None
    """The text of the other file that holds the place to edit, and the statement there."""


class CheckResult(NamedTuple):
    candidates: list[Candidate]
    dependencies: frozenset[str]
    """The other files whose text was used."""
    missing: frozenset[str]
    """Paths where an import was looked for in vain."""
    imports_resolved: bool
    coverage: list[Coverage]


class _Report(NamedTuple):
    finding: Finding
    severity: Severity
    verdict: Verdict
    anchor: Site
    """In the checked file: the finding's own place, or the call that leads to it."""


def check_code(
    code: str,
    path: str,
    rules: Sequence[Rule],
    project: Project,
    *,
    cell_ends: frozenset[int] = frozenset(),
    preview: bool = False,
    catalogue: Catalogue | None = None,
) -> CheckResult:
    """Raises SourceError when `code` does not parse. `cell_ends` holds the last line of each notebook cell."""
    imports = Imports(project)
    module = Module(project.tree(path, code), imports, cell_ends, catalogue or BUILT_IN)
    rules = [rule for rule in rules if not rule.needs or not rule.needs.isdisjoint(module.libraries)]
    candidates: list[Candidate] = []
    reports: dict[str, list[_Report]] = {}
    for rule in rules:
        try:
            reports[rule.code] = _reportable(module, rule, rule.check(module))
        except Exception as error:
            candidates.append(Candidate(_crash(path, rule, error), (1, 1)))

    def is_shown(report: _Report) -> bool:
        return preview or report.verdict is not Verdict.PREVIEW

    for rule in rules:
        better = [report for code in rule.yields_to for report in reports.get(code, ()) if is_shown(report)]
        for report in reports.get(rule.code, ()):
            if not any(_gives_way(report, other) for other in better):
                candidates.append(_candidate(module, rule, report, withheld=not is_shown(report)))
    try:
        units = _coverage(module)
    except Exception as error:  # the findings stand without it
        reason = f"working out the coverage failed with {type(error).__name__}: {error}"
        candidates.append(Candidate(failure("MLL903", reason, path), (1, 1)))
        units = []
    dependencies, missing = frozenset(imports.dependencies - {path}), frozenset(imports.missing)
    return CheckResult(candidates, dependencies, missing, imports.resolved, units)


def _coverage(module: Module) -> list[Coverage]:
    return [
        Coverage(
            unit.kind,
            _step(unit.at, ""),
            unit.recognised,
            tuple(Gap(lost.reason, _step(lost.at, lost.message), lost.help) for lost in unit.lost),
        )
        for unit in coverage.units(module)
        if not purpose.is_test(unit.at)
    ]


def _reportable(module: Module, rule: Rule, findings: Iterable[Finding]) -> list[_Report]:
    """One finding for each place and subject: the one with the best evidence."""
    kept: list[_Report] = []
    seen: set[object] = set()
    decided = [(decide(module, rule, found), found) for found in findings]
    for verdict, found in sorted(decided, key=lambda pair: pair[0].value):
        if verdict is Verdict.SILENCE:
            break
        severity, message = (rule.severity, found.message) if found.is_proved else (Severity.NOTE, found.conditional)
        anchor = found.at if module.owns(found.at) else _caller(module, found)
        if anchor is None or (severity is not Severity.ERROR and purpose.is_test(anchor)):
            continue
        marks = {(id(found.at.node), id(anchor.node)), *([("subject", found.subject)] * (found.subject is not None))}
        if not marks & seen:
            kept.append(_Report(replace(found, message=message), severity, verdict, anchor))
        seen |= marks
    return kept


def _caller(module: Module, finding: Finding) -> Site | None:
    """An imported file's own faults are reported when it is checked. This file answers for those it causes."""
    if finding.cause is None or not module.owns(finding.cause):
        return None
    return next((a.call for a in finding.at.stack() if module.owns(a.call) and not a.is_entry), finding.cause)


def _gives_way(report: _Report, better: _Report) -> bool:
    """A note that rests on an unseen caller does not hide an error or a warning."""
    if not better.finding.is_proved and not better.severity.is_at_least(report.severity):
        return False
    mine, theirs = report.finding, better.finding
    if mine.subject is not None and mine.subject == theirs.subject:
        return True
    return mine.at.tree.statement(mine.at.node) is theirs.at.tree.statement(theirs.at.node)


def _marked_node(site: Site) -> cst.CSTNode:
    node = site.node
    if type(node) is cst.For:
        return node.target
    if type(node) is cst.While:
        return node.test
    return node.name if isinstance(node, cst.FunctionDef | cst.ClassDef) else node


def _statement(site: Site) -> Lines:
    return edits.logical_lines(site.tree, _marked_node(site))


def _step(site: Site, message: str) -> Related:
    line, column, end_line, end_column = positions(site.tree).span(_marked_node(site))
    width = end_column - (column if end_line == line else 1)
    return Related(site.tree.path, line, column, message).having(extra_lines=end_line - line, width=width)


def _path(finding: Finding, anchor: Site) -> list[Related]:
    """One step for each place, the finding's own aside. A place keeps its first text, unless it is the harm's."""
    steps = finding.path
    if anchor is not finding.at and all(site.node is not anchor.node for site, _ in steps):
        called = next((a.name for a in finding.at.stack() if a.call is anchor), None)
        before_harm = len(steps) - (finding.harm is not None)
        position = next((i for i, (site, _) in enumerate(steps[:before_harm]) if site.time > anchor.time), before_harm)
        steps.insert(position, (anchor, f"`{called}` is reached from here" if called else "this leads to it"))
    by_node: dict[int, tuple[Site, str]] = {}
    for step in steps:
        if step is finding.harm:
            by_node.pop(id(step[0].node), None)
        by_node.setdefault(id(step[0].node), step)
    return list(dict.fromkeys(_step(*step) for step in by_node.values() if step[0].node is not finding.at.node))


def _candidate(module: Module, rule: Rule, report: _Report, *, withheld: bool) -> Candidate:
    finding, anchor = report.finding, report.anchor
    related, ends, fix, imported = _path(finding, anchor), [finding.harm[0]] if finding.harm else [], None, None
    if anchor is finding.at:
        fix = edits.to_fix(finding.fix() if callable(finding.fix) else finding.fix, module.tree)
    else:  # No fix: one caller cannot show that an edit suits the others, and that file was not asked for.
        related.insert(0, _step(finding.at, "it happens here").having(is_place_to_edit=True))
        ends += (site for site, _ in finding.path)
        imported = finding.at.tree.text, _statement(finding.at)
    span = positions(module.tree).span(_marked_node(anchor))
    heading = (rule.code, rule.name, report.severity, finding.message, finding.help)
    diagnostic = Diagnostic(*heading, module.tree.path, *span, related=tuple(related), fix=fix)
    other_ends = [_statement(site) for site in ends if module.owns(site)]
    return Candidate(diagnostic, _statement(anchor), withheld, other_ends, imported)


def _crash(path: str, rule: Rule, error: Exception) -> Diagnostic:
    message = f"rule {rule.code} ({rule.name}) failed on this file: {type(error).__name__}: {error}"
    advice = f"report this with the file if you can; `--extend-ignore {rule.code}` avoids it"
    return Diagnostic("MLL903", "internal-error", Severity.ERROR, message, advice, path, 1, 1, 1, 1)
