"""Analyses one text and runs the rules on it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import libcst as cst

from mllint.diagnostics import Diagnostic, Related, Severity
from mllint.domain.context import Site
from mllint.engine import edits
from mllint.engine.finding import Finding
from mllint.engine.rule import Rule
from mllint.engine.verdict import Verdict, decide
from mllint.queries import purpose
from mllint.queries.module import Module
from mllint.source.project import Imports, Project


class CheckResult(NamedTuple):
    diagnostics: list[Diagnostic]
    """Before suppression, with absolute paths."""
    withheld: list[Diagnostic]
    """What `--preview` would add. A comment that suppresses one of these is not unused."""
    dependencies: frozenset[str]
    """The other files whose text was used."""
    missing: frozenset[str]
    """Paths where an import was looked for in vain."""
    imports_resolved: bool
    statement_lines: dict[int, tuple[int, int]]
    """For each diagnostic's line, the first and last line of its statement."""


class _Report(NamedTuple):
    finding: Finding
    severity: Severity
    verdict: Verdict


def check_code(
    code: str,
    path: str,
    rules: Sequence[Rule],
    project: Project,
    *,
    cell_ends: frozenset[int] = frozenset(),
    preview: bool = False,
) -> CheckResult:
    """Raises SourceError when `code` does not parse. `cell_ends` holds the last line of each notebook cell."""
    imports = Imports(project)
    module = Module(project.tree(path, code), imports, cell_ends)
    rules = [rule for rule in rules if not rule.needs or not rule.needs.isdisjoint(module.libraries)]
    diagnostics: list[Diagnostic] = []
    reports: dict[str, list[_Report]] = {}
    for rule in rules:
        try:
            reports[rule.code] = _reportable(module, rule, rule.check(module))
        except Exception as error:
            diagnostics.append(_crash(path, rule, error))

    def is_shown(report: _Report) -> bool:
        return preview or report.verdict is not Verdict.PREVIEW

    withheld: list[Diagnostic] = []
    statement_lines = {}
    for rule in rules:
        better = [report for code in rule.yields_to for report in reports.get(code, ()) if is_shown(report)]
        for report in reports.get(rule.code, ()):
            if not any(_gives_way(module, report, other) for other in better):
                diagnostic = _diagnostic(module, rule, report.severity, report.finding)
                (diagnostics if is_shown(report) else withheld).append(diagnostic)
                statement_lines[diagnostic.line] = edits.logical_lines(module.tree, _anchor(report.finding.at))
    dependencies = frozenset(imports.dependencies - {path})
    missing = frozenset(imports.missing)
    return CheckResult(diagnostics, withheld, dependencies, missing, imports.resolved, statement_lines)


def _reportable(module: Module, rule: Rule, findings: Iterable[Finding]) -> list[_Report]:
    """One finding for each place and subject, in this file: the one with the best evidence."""
    kept: list[_Report] = []
    seen: set[object] = set()
    decided = [(decide(module, rule, found), found) for found in findings]
    for verdict, found in sorted(decided, key=lambda pair: pair[0].value):
        if verdict is Verdict.SILENCE:
            break
        severity, message = (rule.severity, found.message) if found.is_proved else (Severity.NOTE, found.conditional)
        found = replace(found, message=message, related=found.path)
        finding = found if module.owns(found.at) else _at_caller(module, found)
        if finding is None or (severity is not Severity.ERROR and purpose.is_test(finding.at)):
            continue
        marks = {id(finding.at.node), *([("subject", finding.subject)] if finding.subject is not None else [])}
        if not marks & seen:
            kept.append(_Report(finding, severity, verdict))
        seen |= marks
    return kept


def _gives_way(module: Module, report: _Report, better: _Report) -> bool:
    """A note that rests on an unseen caller does not hide an error or a warning."""
    outweighs = better.finding.is_proved or better.severity.is_at_least(report.severity)
    return outweighs and _same_mistake(module, report.finding, better.finding)


def _at_caller(module: Module, finding: Finding) -> Finding | None:
    """An imported file's own faults are reported when it is checked. This file answers for those it causes."""
    if finding.cause is None or not module.owns(finding.cause):
        return None
    caller = next((a.call for a in finding.at.stack() if module.owns(a.call) and not a.is_entry), finding.cause)
    return replace(finding, at=caller, related=[(finding.at, "it happens here"), *finding.related], fix=None)


def _same_mistake(module: Module, finding: Finding, other: Finding) -> bool:
    if finding.subject is not None and finding.subject == other.subject:
        return True
    return module.tree.statement(finding.at.node) is module.tree.statement(other.at.node)


def _anchor(site: Site) -> cst.CSTNode:
    node = site.node
    if type(node) is cst.For:
        return node.target
    if type(node) is cst.While:
        return node.test
    return node.name if isinstance(node, cst.FunctionDef | cst.ClassDef) else node


def _related(site: Site, message: str) -> Related:
    span = edits.positions(site.tree).span(_anchor(site))
    return Related(site.tree.path, span.line, span.column, message)


def _diagnostic(module: Module, rule: Rule, severity: Severity, finding: Finding) -> Diagnostic:
    span = edits.positions(module.tree).span(_anchor(finding.at))
    related = tuple(_related(site, message) for site, message in finding.related if site.node is not finding.at.node)
    fix = edits.to_fix(finding.fix() if callable(finding.fix) else finding.fix, module.tree)
    heading = (rule.code, rule.name, severity, finding.message, finding.help)
    return Diagnostic(*heading, module.tree.path, *span, related=related, fix=fix)


def _crash(path: str, rule: Rule, error: Exception) -> Diagnostic:
    message = f"rule {rule.code} ({rule.name}) failed on this file: {type(error).__name__}: {error}"
    advice = f"report this with the file if you can; `--extend-ignore {rule.code}` avoids it"
    return Diagnostic("MLL903", "internal-error", Severity.ERROR, message, advice, path, 1, 1, 1, 1)
