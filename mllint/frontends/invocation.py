"""One run of the command: gather the files, check or fix them, and print the outcome."""

import os
import sys
from functools import cache
from typing import NamedTuple, TextIO

from mllint.diagnostics import Diagnostic
from mllint.engine.discovery import discover, is_excluded
from mllint.engine.placement import Placement
from mllint.engine.results import best_coverage, in_order
from mllint.engine.run_rules import FAILURE_CODES
from mllint.engine.runner import Runner, RunResult
from mllint.engine.settings import SettingsError, SettingsFinder
from mllint.frontends import console
from mllint.report import display_path, for_display, renderer, summary
from mllint.report.terminal import counted, printable
from mllint.source.sources import SourceLines, read_lines


class Options(NamedTuple):
    """The flags that are not settings."""

    paths: tuple[str, ...]
    stdin_display_name: str | None
    write_baseline: str | None
    fix: bool
    diff: bool
    coverage: bool
    format: str | None
    output_file: str | None
    show_source: bool
    statistics: bool
    show_count: bool
    quiet: bool
    exit_zero: bool
    jobs: int | None
    no_cache: bool
    cache_dir: str | None


class Invocation:
    def __init__(self, options: Options, finder: SettingsFinder) -> None:
        self._options, self._finder = options, finder
        self._files: list[str] = []
        self._contents: dict[str, bytes] = {}
        """What is reported on in place of the disk: standard input, or files as `--diff` would leave them."""
        self._lines = cache(self._read_lines)
        self._runner: Runner | None = None

    def run(self) -> int:
        options = self._options
        run = self._run_on_stdin() if options.paths == ("-",) else self._run_on_files()
        if options.coverage:
            return self._print_coverage(run)
        self._contents.update((path, change.after) for path, change in run.changes.items())
        placement = Placement(self._finder, self._files, self._lines)
        run = run._replace(diagnostics=placement.gather(run.diagnostics))
        if options.write_baseline:
            self._write_baseline(options.write_baseline, run.diagnostics, placement.callers)
            run = run._replace(diagnostics=[found for found in run.diagnostics if not self._is_acceptable(found)])
        if options.diff:
            self._print_diff(run)
        self._print_report(run)
        open_findings = run.diagnostics + (run.fixed if options.diff else [])
        return 1 if not options.exit_zero and any(map(self._fails_the_run, open_findings)) else 0

    def _fails_the_run(self, found: Diagnostic) -> bool:
        """A file that could not be checked is an error, so it fails the run at every level."""
        return found.severity.is_at_least(self._finder.for_folder(os.path.dirname(found.path)).fail_on)

    def _run_on_files(self) -> RunResult:
        options = self._options
        self._files, failures = discover(options.paths or ["."], self._finder)
        if not self._files:
            from mllint.engine.linter import Linter

            linter = Linter(self._finder.for_path("."))  # nothing else would notice a misspelt rule
            if not linter.settings.force_exclude:
                self._say("mllint: no Python files or notebooks to check\n")
        progress = console.ProgressBar(console.is_terminal(sys.stderr) and not options.quiet)
        file_cache = None
        if not options.no_cache:
            from mllint.engine.cache import Cache

            file_cache = Cache(options.cache_dir)
        runner = self._runner = Runner(self._finder, jobs=options.jobs, cache=file_cache, progress=progress.update)
        try:
            try:
                run = (runner.dry_run if options.diff else runner.fix if options.fix else runner.lint)(self._files)
            finally:
                progress.clear()
        except KeyboardInterrupt:
            if runner.fixed:
                self._say(summary.fixes_made(runner.fixed))
            raise
        return run._replace(diagnostics=in_order(run.diagnostics + failures))

    def _run_on_stdin(self) -> RunResult:
        from mllint.engine.linter import Linter

        options = self._options
        if sys.stdin is None:
            raise SettingsError("standard input is closed")
        path = os.path.abspath(options.stdin_display_name or "stdin")
        settings = self._finder.for_folder(os.path.dirname(path))
        linter = Linter(settings)
        data = self._contents[path] = sys.stdin.buffer.read()
        run = RunResult([], [], {})
        if not (settings.force_exclude and is_excluded(path, settings)):
            self._files = [path]
            if options.fix or options.diff:
                change = linter.fix_file(path, data, unsafe=settings.unsafe_fixes)
                self._contents[path] = change.after
                run = RunResult(
                    change.diagnostics, change.fixed, {path: change} if options.diff and change.fixed else {}
                )
            else:
                result = linter.lint_file(path, data)
                run = RunResult(result.diagnostics, [], {}, best_coverage(result.coverage))
        if options.fix and not options.diff:  # a filter must give its input back even when it changes nothing
            console.write(sys.stdout, self._contents[path])
        return run

    def _read_lines(self, path: str) -> SourceLines:
        return read_lines(path, self._contents.get(os.path.abspath(path)))

    def _is_acceptable(self, found: Diagnostic) -> bool:
        """A baseline must not hide a mistyped path, or a fault of ours."""
        return found.code != "MLL903" and (found.path in self._contents or os.path.isfile(found.path))

    def _write_baseline(self, file: str, diagnostics: list[Diagnostic], callers: dict[Diagnostic, str]) -> None:
        from mllint.engine.baseline import write_baseline

        accepted = [found for found in diagnostics if self._is_acceptable(found)]
        write_baseline(os.path.abspath(file), self._files, accepted, self._lines, callers)
        self._say(f"Recorded {counted(len(accepted), 'finding')} in {printable(file)}.\n")

    def _print_coverage(self, run: RunResult) -> int:
        """In place of the findings. A file that could not be checked is still reported, and still fails the run."""
        from mllint.report import coverage

        options = self._options
        report = (coverage.render_json if options.format == "json" else coverage.render_text)(run.coverage)
        if options.output_file:
            console.write_file(options.output_file, report)
        else:
            console.write(sys.stdout, report)
        failures = [found for found in run.diagnostics if found.code in FAILURE_CODES]
        console.write(sys.stderr, renderer("text")(for_display(failures)))
        self._say(summary.understood(run.coverage))
        return 1 if failures and not options.exit_zero else 0

    def _print_diff(self, run: RunResult) -> None:
        from mllint.report import diff

        changes = [(display_path(path), change.before, change.after) for path, change in run.changes.items()]
        if self._options.output_file:
            console.write_file(self._options.output_file, b"".join(diff.patch(*change) for change in changes))
        elif console.is_terminal(sys.stdout):
            colour = console.wants_colour(True)
            console.write(sys.stdout, "".join(diff.for_reading(*change, colour=colour) for change in changes))
        else:
            console.write(sys.stdout, b"".join(diff.patch(*change) for change in changes))

    def _print_report(self, run: RunResult) -> None:
        options = self._options
        stdout_is_taken = options.diff or (options.fix and options.paths == ("-",))
        stream: TextIO = sys.stderr if stdout_is_taken else sys.stdout
        file = None if options.diff else options.output_file
        on_terminal = not file and console.is_terminal(stream)
        name = options.format or ("full" if on_terminal else "text")
        report = self._render(name, for_display(run.diagnostics), not file and console.wants_colour(on_terminal))
        if file:
            console.write_file(file, report)
        else:
            console.write(stream, report)
        figures = stream if file or name in ("text", "full") else sys.stderr
        if options.statistics:
            from mllint.report.text import render_statistics

            console.write(figures, render_statistics(run.diagnostics))
        if options.show_count:
            console.write(figures, f"{len(run.diagnostics)}\n")
        if run.fixed:
            self._say(summary.fixes_made(run.fixed, "Would fix" if options.diff else "Fixed"))
        if name == "full" and self._files and not options.write_baseline and not (options.diff and run.fixed):
            self._say(summary.findings_left(run.diagnostics, len(self._files), run.coverage))

    def _render(self, name: str, diagnostics: list[Diagnostic], colour: bool) -> str:
        if name != "full" and not (name == "text" and self._options.show_source):
            return renderer(name)(diagnostics)
        from mllint.report import full

        if name == "text":
            return full.render_with_source(diagnostics, self._lines)
        return full.render(diagnostics, self._lines, colour=colour)

    def _say(self, message: str) -> None:
        if not self._options.quiet:
            console.write(sys.stderr, message)
