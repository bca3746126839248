"""The one engine behind every front end: from a file's text to its diagnostics, or to its fixed text."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from mllint.diagnostics import Diagnostic, Severity
from mllint.engine.comments import importers, unsuppressed
from mllint.engine.models import own_catalogue
from mllint.engine.placement import at_place_to_edit
from mllint.engine.registry import all_rules
from mllint.engine.results import CellsFixResult, FixedFile, FixResult, LintResult, in_order
from mllint.engine.run_rules import FAILURE_CODES, RUN_RULES, failure, source_failure, unused_suppression
from mllint.engine.selection import check_selectors, is_enabled, is_severe_enough, named_rules, specificity
from mllint.engine.settings import Settings, SettingsError
from mllint.engine.suppression import Suppressions
from mllint.source.decoding import decode, is_notebook
from mllint.source.document import Document
from mllint.source.errors import SourceError
from mllint.source.limits import out_of_stack
from mllint.source.locate import Locator
from mllint.source.parsing import check_syntax
from mllint.source.reach import Reach
from mllint.source.sources import SourceLines, Sources, sources_of_cells, sources_of_text
from mllint.source.stack import with_deep_stack

if TYPE_CHECKING:
    from mllint.engine.baseline import Baseline
    from mllint.engine.check import CheckResult
    from mllint.engine.fix_guard import Faults
    from mllint.engine.fixing import Settled, Splice
    from mllint.engine.rule import Rule
    from mllint.source.project import Project

_MOST_IMPORTERS_ASKED = 40


class Linter:
    """Checks files under one set of settings, keeping the first-party files it has parsed. Use it from one thread.

    `overlays` maps absolute paths to unsaved text; call `forget` when one changes. Bad settings raise SettingsError;
    whatever is wrong with a file is a diagnostic. Every diagnostic stands in the checked file: `Placement` moves those
    that belong in an imported one.
    """

    def __init__(self, settings: Settings, overlays: Mapping[str, str] | None = None) -> None:
        self.settings = settings
        self._overlays = {} if overlays is None else overlays
        self.locator = Locator(settings.src, self._overlays)
        self._catalogue = own_catalogue(settings)
        self._reach = Reach(self.locator, self._catalogue.own_packages if self._catalogue else frozenset())
        self._project: Project | None = None
        self.expected: set[str] = set()
        """Files that will be checked soon. Telling them only saves time."""
        self._baseline: Baseline | None = None
        self._enabled: dict[str, list[Rule]] = {}
        if named_rules(settings):
            check_selectors(settings, all_rules())
        if settings.baseline is not None:
            from mllint.engine import baseline

            self._baseline = baseline.Baseline.read(settings.baseline)

    def forget(self, path: str) -> None:
        """Take note that a file changed, appeared or vanished."""
        self.locator.clear()
        self._reach.clear()
        if self._project is not None:
            self._project.forget(os.path.abspath(path))

    def clear(self) -> None:
        self.locator.clear()
        self._reach.clear()
        self._project = None

    def lint_text(self, text: str, path: str) -> LintResult:
        """`text` is Python, or a notebook's JSON if `path` ends in `.ipynb`."""
        path = os.path.abspath(path)
        try:
            return self._lint(sources_of_text(text, path), path, trace_imports=True)
        except SourceError as error:
            return self.refuse(source_failure(error, path))

    def lint_cells(self, cell_sources: Sequence[str | None], path: str) -> LintResult:
        """A diagnostic's `cell` is the one-based index in `cell_sources`, where None is a cell that is not Python."""
        return self._lint(sources_of_cells(cell_sources), os.path.abspath(path), trace_imports=True)

    def lint_file(self, path: str, data: bytes | None = None) -> LintResult:
        """Check the file at an absolute path, or `data` in its place."""
        try:
            data = self.locator.read_bytes(path) if data is None else data
            return self._lint(sources_of_text(decode(data, path).text, path), path)
        except SourceError as error:
            return self.refuse(source_failure(error, path))

    def refuse(self, reason: Diagnostic) -> LintResult:
        """The result for a file that cannot be checked."""
        return LintResult(self._reportable([reason], {}, reason.path))

    def fix_text(self, text: str, path: str, *, unsafe: bool = False) -> FixResult:
        return self._fix_text(text, os.path.abspath(path), unsafe)[0]

    def fix_cells(self, cell_sources: Sequence[str | None], path: str, *, unsafe: bool = False) -> CellsFixResult:
        settled = self._settle(sources_of_cells(cell_sources), os.path.abspath(path), unsafe)
        cells = [settled.sources.get(number) for number in range(1, len(cell_sources) + 1)]
        return CellsFixResult(cells, settled.fixed, settled.diagnostics)

    def fix_file(self, path: str, data: bytes | None = None, *, unsafe: bool = False) -> FixedFile:
        """The fixed bytes of a file. Nothing is written."""
        from mllint.engine.writing import encode_fixed

        try:
            data = self.locator.read_bytes(path) if data is None else data
            decoded = decode(data, path)
        except SourceError as error:
            return FixedFile(data or b"", data or b"", [], self.refuse(source_failure(error, path)).diagnostics)
        result, passes = self._fix_text(decoded.text, path, unsafe)
        try:
            after = encode_fixed(data, decoded, result.text, passes, path) if result.fixed else data
        except SourceError as error:
            left = [*self.lint_file(path, data).diagnostics, source_failure(error, path)]
            return FixedFile(data, data, [], in_order(left))
        return FixedFile(data, after, result.fixed, result.diagnostics)

    def _fix_text(self, text: str, path: str, unsafe: bool) -> tuple[FixResult, list[list[Splice]]]:
        body = text.removeprefix("\ufeff")
        mark = text[: len(text) - len(body)]
        if not is_notebook(path):
            settled = self._settle({None: body}, path, unsafe)
            return FixResult(mark + settled.sources[None], settled.fixed, settled.diagnostics), settled.passes
        from mllint.source.notebook import read_cells, replace_sources

        try:
            cells = read_cells(body)
        except SourceError as error:
            return FixResult(text, [], self.refuse(source_failure(error, path)).diagnostics), []
        result = self.fix_cells([cell.source for cell in cells], path, unsafe=unsafe)
        return FixResult(mark + replace_sources(body, cells, result.cells), result.fixed, result.diagnostics), []

    def _settle(self, sources: Sources, path: str, unsafe: bool) -> Settled:
        from mllint.engine.fixing import settle

        try:
            settled = settle(
                sources,
                lambda current: self._lint(current, path).diagnostics,
                unsafe,
                lambda current: self._faults(current, path),
            )
        finally:
            if self._project is not None:  # other files must not see the text of a fix that is not written yet
                self._project.forget(path)
        return settled._replace(diagnostics=in_order(settled.diagnostics))

    def _faults(self, sources: Sources, path: str) -> Faults | None:
        """By every default rule too: `--select` says what to fix, not what a fix may break. None if unknown."""
        from mllint.engine.fix_guard import faults_of

        def analyse() -> Faults:
            document = Document(sources)
            asked = self._rules(path)
            rules = [
                rule._replace(yields_to=())  # or mending one finding would seem to bring the one that it hid
                for rule in all_rules()
                if rule.severity is not Severity.NOTE and (rule in asked or (rule.default and not rule.preview))
            ]
            checked = self._run_rules(document, path, rules)
            found = (candidate.diagnostic for candidate in checked.candidates if not candidate.withheld)
            return faults_of(self._parsed_files().tree(path, document.code), found)

        try:
            return with_deep_stack(analyse)
        except Exception:  # the check of this text says what went wrong
            self._project = None
            return None

    def _lint(self, sources: Sources, path: str, trace_imports: bool = False) -> LintResult:
        try:
            result = with_deep_stack(lambda: self._check(Document(sources), path, trace_imports))
        except SettingsError:
            raise
        except SourceError as error:
            result = LintResult([source_failure(error, path)])
        except Exception as error:
            self._project = None  # it may be half updated
            reason = failure("MLL903", f"the analysis failed with {type(error).__name__}: {error}", path)
            result = LintResult([source_failure(out_of_stack(), path) if isinstance(error, RecursionError) else reason])
        return result._replace(diagnostics=self._reportable(result.diagnostics, sources, path))

    def _check(self, document: Document, path: str, trace_imports: bool) -> LintResult:
        code = document.code
        suppressions = Suppressions("" if self.settings.disable_noqa else code)
        if suppressions.skips_file:
            return LintResult([])
        own = self._reach.scan(path, code)
        leads_to_ml = self._reach.leads_to_ml(own.files)
        analysed = own.uses_ml or leads_to_ml
        try:
            result, resolved = self._analyse(document, path, suppressions) if analysed else self._skim(code)
        except SourceError as error:
            result, resolved = LintResult([source_failure(error, path)]), False
        found, coverage = result.diagnostics, tuple(document.place_coverage(unit, path) for unit in result.coverage)
        unused = []
        if resolved and not document.broken and not any(diagnostic.code in FAILURE_CODES for diagnostic in found):
            unused = list(suppressions.unused(path, lambda selector: self._has_run(selector, path)))
        if trace_imports or (unused and not analysed):
            imports = self._reach.closure(path, own)
            unused = unused if analysed or imports.complete else []
            result = LintResult(found, result.dependencies.union(imports.files), result.missing.union(imports.missing))
        if unused and not is_notebook(path) and (path in self._overlays or os.path.isfile(path)):
            unused, consulted = self._unused_by_importers_too(path, code, suppressions)
            result = result._replace(dependencies=result.dependencies | consulted)
        broken = [source_failure(error, path, cell) for cell, error in document.broken]
        diagnostics = [*map(document.place, found + unused), *broken]
        return LintResult(
            diagnostics, result.dependencies, result.missing.union(own.missing), own.files, leads_to_ml, coverage
        )

    def _skim(self, code: str) -> tuple[LintResult, bool]:
        check_syntax(code)
        return LintResult([]), True

    def _analyse(self, document: Document, path: str, suppressions: Suppressions) -> tuple[LintResult, bool]:
        """The findings that no comment suppresses, and whether every import that mattered was read."""
        checked = self._run_rules(document, path, self._rules(path))
        shown = [found.diagnostic for found in checked.candidates if not found.withheld]
        kept = shown if self.settings.disable_noqa else unsuppressed(checked.candidates, suppressions)
        result = LintResult(kept, checked.dependencies - {path}, checked.missing, coverage=tuple(checked.coverage))
        return result, checked.imports_resolved

    def _rules(self, path: str) -> list[Rule]:
        settings, key = self.settings, path if self.settings.per_file_ignores else ""
        if key not in self._enabled:
            known = all_rules(preview=bool(settings.preview or settings.select or settings.extend_select))
            self._enabled = {
                key: [rule for rule in known if rule not in RUN_RULES and is_enabled(rule, settings, path)]
            }
        return self._enabled[key]

    def _run_rules(self, document: Document, path: str, rules: Sequence[Rule]) -> CheckResult:
        from mllint.engine.check import check_code

        project = self._parsed_files()
        return check_code(
            document.code,
            path,
            rules,
            project,
            cell_ends=document.cell_ends,
            preview=self.settings.preview,
            catalogue=self._catalogue,
        )

    def _parsed_files(self) -> Project:
        from mllint.source.project import Project

        if self._project is None:
            self._project = Project(self.locator, self.expected)
        return self._project

    def _unused_by_importers_too(
        self, path: str, code: str, suppressions: Suppressions
    ) -> tuple[list[Diagnostic], frozenset[str]]:
        """A comment may be there for a finding that only an importer causes. Also gives the files consulted."""

        def unused() -> list[Diagnostic]:
            return list(suppressions.unused(path, lambda selector: self._has_run(selector, path)))

        other = Linter(self.settings._replace(baseline=None), ChainMap({path: code}, dict(self._overlays)))
        consulted: set[str] = set()
        left = unused()
        for count, (file, document) in enumerate(importers(path, self.settings, other.locator)):
            consulted.add(file)
            if count == _MOST_IMPORTERS_ASKED:  # it cannot be told at a fair cost
                left = []
                break
            try:
                checked = other._run_rules(document, file, self._rules(path))
            except (SourceError, RecursionError):  # that file's own check says so
                continue
            consulted |= checked.dependencies - {path}
            for candidate in checked.candidates:
                if candidate.imported and (found := at_place_to_edit(candidate.diagnostic)).path == path:
                    suppressions.suppresses(found, candidate.imported[1])
            if not (left := unused()):
                break
        for file in consulted:
            self.locator.digests.setdefault(file, other.locator.digests.get(file))
        return left, frozenset(consulted)

    def _has_run(self, selector: str, path: str) -> bool:
        if not is_enabled(unused_suppression, self.settings, path):
            return False
        named = [rule for rule in all_rules() if specificity(selector, rule.code, rule.name) >= 0]
        named = [rule for rule in named if rule not in RUN_RULES]
        return bool(named) and all(is_enabled(rule, self.settings, path) for rule in named)

    def _reportable(self, diagnostics: list[Diagnostic], sources: Sources, path: str) -> list[Diagnostic]:
        if not diagnostics:
            return diagnostics
        off = {rule.code for rule in RUN_RULES if not is_enabled(rule, self.settings, path)}
        kept = in_order(d for d in diagnostics if d.code not in off and is_severe_enough(d.severity, self.settings))
        return kept if self._baseline is None else self._baseline.new_findings(kept, SourceLines(sources))
