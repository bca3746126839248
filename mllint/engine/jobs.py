"""One file's worth of work, done the same way in this process and in a worker."""

from typing import NamedTuple

from mllint.engine.linter import Linter
from mllint.engine.results import FixedFile, LintResult
from mllint.engine.settings import Settings


class Job(NamedTuple):
    path: str
    settings: Settings
    size: int
    fix: bool = False


class Checked(NamedTuple):
    result: LintResult
    digests: dict[str, str | None]


Outcome = Checked | FixedFile


class Performer:
    def __init__(self) -> None:
        self._linters: dict[Settings, Linter] = {}

    def linter(self, settings: Settings) -> Linter:
        if settings not in self._linters:
            self._linters[settings] = Linter(settings)
        return self._linters[settings]

    def perform(self, job: Job) -> Outcome:
        linter = self.linter(job.settings)
        if job.fix:
            return linter.fix_file(job.path, unsafe=job.settings.unsafe_fixes)
        result = linter.lint_file(job.path)
        files = [job.path, *sorted(result.dependencies)]
        return Checked(result, {file: linter.locator.digests.get(file) for file in files})
