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
    dependencies: frozenset[str]
    """The other files whose text was used."""
    missing: frozenset[str]
    """Paths where an import was looked for in vain."""
    imports_resolved: bool
    statement_lines: dict[int, tuple[int, int]]
    """For each diagnostic's line, the first and last line of its statement."""


def check_code(
    code: str, path: str, rules: Sequence[Rule], project: Project, *, cell_ends: frozenset[int] = frozenset()
) -> CheckResult:
    """Raises SourceError when `code` does not parse. `cell_ends` holds the last line of each notebook cell."""
    imports = Imports(project)
    module = Module(project.tree(path, code), imports, cell_ends)
    diagnostics: list[Diagnostic] = []
    findings: dict[str, list[Finding]] = {}
    for rule in rules:
        try:
            findings[rule.code] = _reportable(module, rule, rule.check(module))
        except Exception as error:
            diagnostics.append(_crash(path, rule, error))

    statement_lines = {}
    for rule in rules:
        better = [finding for code in rule.yields_to for finding in findings.get(code, ())]
        for finding in findings.get(rule.code, ()):
            if not any(_same_mistake(module, finding, other) for other in better):
                diagnostics.append(_diagnostic(module, rule, finding))
                statement_lines[diagnostics[-1].line] = edits.logical_lines(module.tree, _anchor(finding.at))
    dependencies = frozenset(imports.dependencies - {path})
    return CheckResult(diagnostics, dependencies, frozenset(imports.missing), imports.resolved, statement_lines)


def _reportable(module: Module, rule: Rule, findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each place and subject, in this file."""
    kept: list[Finding] = []
    seen: set[object] = set()
    for found in findings:
        if decide(module, rule, found) is not Verdict.FINDING:
            continue
        found = replace(found, related=found.path)
        finding = found if module.owns(found.at) else _at_caller(module, found)
        if finding is None or (rule.severity is not Severity.ERROR and purpose.is_test(finding.at)):
            continue
        marks = {id(finding.at.node), *([("subject", finding.subject)] if finding.subject is not None else [])}
        if not marks & seen:
            kept.append(finding)
        seen |= marks
    return kept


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


def _diagnostic(module: Module, rule: Rule, finding: Finding) -> Diagnostic:
    span = edits.positions(module.tree).span(_anchor(finding.at))
    related = tuple(_related(site, message) for site, message in finding.related if site.node is not finding.at.node)
    fix = edits.to_fix(finding.fix() if callable(finding.fix) else finding.fix, module.tree)
    heading = (rule.code, rule.name, rule.severity, finding.message, finding.help)
    return Diagnostic(*heading, module.tree.path, *span, related=related, fix=fix)


def _crash(path: str, rule: Rule, error: Exception) -> Diagnostic:
    message = f"rule {rule.code} ({rule.name}) failed on this file: {type(error).__name__}: {error}"
    advice = f"report this with the file if you can; `--extend-ignore {rule.code}` avoids it"
    return Diagnostic("MLL903", "internal-error", Severity.ERROR, message, advice, path, 1, 1, 1, 1)
