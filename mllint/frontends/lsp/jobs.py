"""What the server asks of the engine, and the loop that answers in the worker process."""

import gc
import itertools
import os
import pickle
import signal
import sys
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

from mllint.diagnostics import Diagnostic
from mllint.engine.discovery import is_excluded
from mllint.engine.linter import Linter
from mllint.engine.placement import Placement, belongs_elsewhere
from mllint.engine.registry import find_rule
from mllint.engine.run_rules import failure
from mllint.engine.settings import SETTINGS_FILES, Settings, SettingsError, SettingsFinder, find_settings
from mllint.source import spacing
from mllint.source.errors import SourceError
from mllint.source.sources import SourceLines

HEADER_BYTES = 8
_JOBS_PER_FULL_COLLECTION = 16


class Job(NamedTuple):
    path: str
    texts: tuple[str | None, ...]
    """A file's one text, or a notebook's cells with None for those that are not Python."""
    is_notebook: bool
    fix: bool = False


class Outcome(NamedTuple):
    diagnostics: tuple[Diagnostic, ...] = ()
    inputs: frozenset[str] = frozenset()
    """Paths whose change, appearance or removal could alter the diagnostics."""
    docs: tuple[tuple[str, str], ...] = ()
    """The code and explanation of each rule that reported."""
    fixed_texts: tuple[str | None, ...] = ()
    settings_error: str | None = None
    elsewhere: tuple[Diagnostic, ...] = ()
    """What this document causes in the files that it imports."""


def frame(message: object) -> bytes:
    body = pickle.dumps(message)
    return len(body).to_bytes(HEADER_BYTES) + body


class Engine:
    def __init__(self) -> None:
        self._overlays: dict[str, str] = {}
        self._linters: dict[str | None, Linter] = {}

    def update(self, changes: dict[str, str | None]) -> None:
        """Take each path's unsaved text, or with None, read it from the disk again."""
        for path, text in changes.items():
            if text is None:
                self._overlays.pop(path, None)
            else:
                self._overlays[path] = text
        for file, linter in list(self._linters.items()):
            if linter.settings.baseline in changes:
                del self._linters[file]
            else:
                for path in changes:
                    linter.forget(path)

    def run(self, job: Job) -> Outcome:
        inputs = _settings_files(job.path)
        try:
            settings = find_settings(job.path)
            inputs.update([settings.baseline] if settings.baseline else [])
            is_installed = "site-packages" in PurePath(job.path).parts  # reached by "go to definition"
            if is_installed or is_excluded(job.path, settings):
                return Outcome(inputs=frozenset(inputs))
            outcome = (_fix if job.fix else _lint)(self._linter(settings), job)
        except SettingsError as error:
            reason = failure("MLL901", f"not checked: {error}", job.path)._replace(help="correct the settings")
            outcome = Outcome((reason,), settings_error=str(error))
        return outcome._replace(inputs=outcome.inputs | inputs)

    def _linter(self, settings: Settings) -> Linter:
        linter = self._linters.get(settings.file)
        if linter is None or linter.settings != settings:
            linter = self._linters[settings.file] = Linter(settings, self._overlays)
        return linter


def _settings_files(path: str) -> set[str]:
    return {str(folder / name) for folder in PurePath(path).parents for name in SETTINGS_FILES}


def _lint(linter: Linter, job: Job) -> Outcome:
    linter.forget(job.path)
    if job.is_notebook:
        result = linter.lint_cells(job.texts, job.path)
    else:
        result = linter.lint_text(job.texts[0] or "", job.path)
    rules = filter(None, map(find_rule, {found.code for found in result.diagnostics}))
    docs = tuple((rule.code, rule.doc) for rule in rules)
    reached = {found.related[0].path for found in result.diagnostics if belongs_elsewhere(found)}
    inputs = result.dependencies.union(result.missing, *map(_settings_files, reached))
    wanted = Placement(SettingsFinder(), (), partial(_lines, linter)).wanted(result.diagnostics)
    own = tuple(found for found in wanted if not belongs_elsewhere(found))
    return Outcome(own, inputs, docs, elsewhere=tuple(filter(belongs_elsewhere, wanted)))


def _lines(linter: Linter, path: str) -> SourceLines:
    try:
        return SourceLines({None: linter.locator.read(path)})
    except SourceError:
        return SourceLines({})


def _fix(linter: Linter, job: Job) -> Outcome:
    if job.is_notebook:
        return Outcome(fixed_texts=tuple(linter.fix_cells(job.texts, job.path).cells))
    return Outcome(fixed_texts=(linter.fix_text(job.texts[0] or "", job.path).text,))


def answer_jobs() -> None:
    """Until the server closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a rule's print() must not end up in an answer
    engine = Engine()
    spacing.allow_sharing()
    gc.disable()  # collecting takes about as long as parsing, so it waits until the answer is out
    for count in itertools.count(1):
        header = sys.stdin.buffer.read(HEADER_BYTES)
        if not header:
            return
        changes, job = pickle.loads(sys.stdin.buffer.read(int.from_bytes(header)))
        engine.update(changes)
        answers.write(frame(engine.run(job)))
        answers.flush()
        gc.collect(0 if count % _JOBS_PER_FULL_COLLECTION else 2)
