"""Checks or fixes many files: the cache first, then this process or workers."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from mllint.diagnostics import Coverage, Diagnostic
from mllint.engine.results import FixedFile, LintResult, best_coverage, in_order, is_fixable
from mllint.engine.run_rules import source_failure
from mllint.engine.settings import Settings, SettingsFinder
from mllint.source.decoding import is_notebook
from mllint.source.errors import SourceError

if TYPE_CHECKING:
    from mllint.engine.cache import Cache
    from mllint.engine.jobs import Job, Outcome, Performer

_BYTES_KEPT_PARSED = 2_000_000
_BYTES_PER_WORKER = 100_000  # with less to do, a worker costs more than it saves
_NOTEBOOK_WEIGHT_LIMIT = 20_000  # the rest of a large notebook is output
_FIX_ROUNDS = 4


class RunResult(NamedTuple):
    diagnostics: list[Diagnostic]
    """Each in the file whose check gave it; see `Placement`."""
    fixed: list[Diagnostic]
    changes: dict[str, FixedFile]
    """For a dry run, the files that fixing would change."""
    coverage: Sequence[Coverage] = ()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Runner:
    """`jobs=None` starts as many workers as the cores and the amount of code justify."""

    def __init__(
        self,
        finder: SettingsFinder,
        *,
        jobs: int | None = 1,
        cache: Cache | None = None,
        progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        self._finder, self._jobs, self._cache, self._progress = finder, jobs, cache, progress
        self._performer: Performer | None = None
        self.fixed: list[Diagnostic] = []
        """The fixes that have reached the disk so far."""

    def lint(self, files: Sequence[str]) -> RunResult:
        results = self._lint(files)
        return RunResult(_findings(results), [], {}, _coverage(results))

    def dry_run(self, files: Sequence[str]) -> RunResult:
        """What `fix` would do, writing nothing."""
        results = self._lint(files)
        changes = self._plan_fixes(results, files)
        results.update(
            (path, results[path]._replace(diagnostics=change.diagnostics)) for path, change in changes.items()
        )
        changes = {path: change for path, change in changes.items() if change.after != change.before}
        return RunResult(
            _findings(results),
            [fixed for change in changes.values() for fixed in change.fixed],
            changes,
            _coverage(results),
        )

    def fix(self, files: Sequence[str]) -> RunResult:
        """Each round plans every fix before it writes any, so the outcome does not depend on the order of files."""
        results = self._lint(files)
        failures: list[Diagnostic] = []
        pending = list(files)
        for _ in range(_FIX_ROUNDS):
            written = set()
            for path, change in self._plan_fixes(results, pending).items():
                # A broken cell is reported by the check that follows; these say why a fix was not made.
                failures += (found for found in change.diagnostics if found.code in ("MLL901", "MLL903"))
                if change.after == change.before and change.before:  # its help says why a fix was dropped
                    results[path] = results[path]._replace(diagnostics=change.diagnostics)
                elif change.after != change.before and self._write(path, change, failures):
                    written.add(path)
            if not written:
                break
            self._performer = None
            if self._cache is not None:
                self._cache.refresh()
            affected = [path for path in files if path in written or not written.isdisjoint(results[path].dependencies)]
            results.update(self._lint(affected))
            refused = {failure.path for failure in failures}
            pending = [path for path in affected if path not in refused]
        return RunResult(in_order(dict.fromkeys(_findings(results) + failures)), self.fixed, {}, _coverage(results))

    def _write(self, path: str, change: FixedFile, failures: list[Diagnostic]) -> bool:
        from mllint.engine.writing import interrupts_deferred, replace_file

        try:
            with interrupts_deferred():
                replace_file(path, change.before, change.after)
                self.fixed += change.fixed
        except SourceError as error:
            failures.append(source_failure(error, path))
            return False
        return True

    def _settings(self, path: str) -> Settings:
        return self._finder.for_folder(os.path.dirname(path))

    def _lint(self, files: Sequence[str]) -> dict[str, LintResult]:
        cache = self._cache
        results = {path: hit for path in files if cache and (hit := cache.get(path, self._settings(path)))}
        try:
            for job, outcome in self._perform([path for path in files if path not in results], fix=False):
                assert not isinstance(outcome, FixedFile)
                results[job.path] = outcome.result
                if cache is not None:
                    cache.put(job.path, job.settings, *outcome)
        finally:
            if cache is not None:
                cache.save()
        return results

    def _plan_fixes(self, results: dict[str, LintResult], files: Sequence[str]) -> dict[str, FixedFile]:
        fixable = [
            path
            for path in files
            if any(is_fixable(found, self._settings(path).unsafe_fixes) for found in results[path].diagnostics)
        ]
        planned = {job.path: outcome for job, outcome in self._perform(fixable, fix=True)}
        return {path: outcome for path, outcome in sorted(planned.items()) if isinstance(outcome, FixedFile)}

    def _perform(self, files: Sequence[str], fix: bool) -> Iterator[tuple[Job, Outcome]]:
        if not files:
            return
        from mllint.engine.jobs import Job, Performer

        performer = self._performer = self._performer or Performer()
        jobs = [Job(path, self._settings(path), _weight(path), fix) for path in sorted(files)]
        for settings in dict.fromkeys(job.settings for job in jobs):
            performer.linter(settings)  # a mistake in any settings stops the run before it starts
        total, done = sum(job.size for job in jobs), 0
        workers = min(self._jobs or min(usable_cores(), total // _BYTES_PER_WORKER), len(jobs))
        for job in jobs if total <= _BYTES_KEPT_PARSED else ():
            performer.linter(job.settings).expected.add(job.path)
        outcomes = ((job, performer.perform(job)) for job in jobs)
        if workers > 1:
            from mllint.engine.workers import run_in_workers

            outcomes = run_in_workers(jobs, workers, performer)
        try:
            for job, outcome in outcomes:
                done += job.size
                self._progress(done, total)
                yield job, outcome
        finally:
            outcomes.close()


def _weight(path: str) -> int:
    try:
        size = os.path.getsize(path)
    except (OSError, ValueError):
        return 0
    return min(size, _NOTEBOOK_WEIGHT_LIMIT) if is_notebook(path) else size


def _findings(results: dict[str, LintResult]) -> list[Diagnostic]:
    return in_order(found for result in results.values() for found in result.diagnostics)


def _coverage(results: dict[str, LintResult]) -> list[Coverage]:
    return best_coverage(unit for result in results.values() for unit in result.coverage)
