"""One revision's findings on one project, from the result cache where it can be."""

import hashlib
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import corpus
from benchmarks.yardstick import YardstickError, trees
from benchmarks.yardstick.revisions import Revision
from benchmarks.yardstick.sets import Finding, Place, Project

ABOUT_THE_RUN = "MLL9"  # unreadable files, syntax errors and crashes: compared, but never labelled
CRASH = "MLL903"


class Job(NamedTuple):
    project: Project
    rules: tuple[str, ...] = ()  # codes or prefixes; none means all
    files: tuple[str, ...] = ()  # none means the project's own paths


@dataclass
class Linter:
    folder: Path
    clones: Path | None
    preview: bool
    timeout: float

    def findings(self, revision: Revision, job: Job) -> list[Finding]:
        flags = ["--preview"] if self.preview and revision.has_preview else []
        for wider in dict.fromkeys([job, job._replace(rules=()), job._replace(files=()), Job(job.project)]):
            if (file := self._result(revision, wider, flags)).exists():
                return _narrowed(_read(file, job.project), job.rules, job.files if wider.files != job.files else ())
        file = self._result(revision, job, flags)
        report = self._lint(revision, job, flags)
        with corpus.building(file.parent) as scratch:
            (scratch / file.name).write_bytes(report)
        return _narrowed(_read(file, job.project), job.rules, ())

    def _result(self, revision: Revision, job: Job, flags: list[str]) -> Path:
        key = hashlib.sha256(repr((job.rules, job.files, flags)).encode()).hexdigest()[:12]
        return self.folder / "results" / revision.site.name / f"{trees.tree_name(job.project)}-{key}" / "report.json"

    def _lint(self, revision: Revision, job: Job, flags: list[str]) -> bytes:
        tree = trees.tree(job.project, self.folder, self.clones)
        (tree / ".git").mkdir(exist_ok=True)  # marks the project's root, wherever the corpus lies
        arguments = ["--isolated", "--no-cache", "--no-respect-gitignore", "--exit-zero", "-j1", "--format=json"]
        if job.rules:
            arguments.append(f"--select={','.join(job.rules)},{CRASH}")
        paths = job.files or job.project.paths
        try:
            done = revision.run(*arguments, *flags, "--", *paths, cwd=tree, timeout=self.timeout)
        except subprocess.TimeoutExpired:
            raise YardstickError(f"{revision.name} did not finish in {self.timeout:g} s") from None
        if done.returncode:
            raise YardstickError(f"{revision.name} exited {done.returncode}: {os.fsdecode(done.stderr).strip()}")
        return done.stdout


def is_selected(code: str, rules: tuple[str, ...]) -> bool:
    return not rules or code.startswith(rules)


def _narrowed(findings: list[Finding], rules: tuple[str, ...], files: tuple[str, ...]) -> list[Finding]:
    return [
        found
        for found in findings
        if (is_selected(found.code, rules) or found.code == CRASH) and (not files or found.place.path in files)
    ]


def _read(file: Path, project: Project) -> list[Finding]:
    return [
        Finding(
            project.source,
            _place(item),
            item["code"],
            item["severity"],
            tuple(map(_place, item["related"])),
            item["message"],
            item["column"],
        )
        for item in json.loads(file.read_bytes())
    ]


def _place(item: dict[str, Any]) -> Place:
    return Place(item["path"], item["cell"], item["line"])
