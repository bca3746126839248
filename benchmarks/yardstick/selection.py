"""The part of a set that a run asks for, and the lint jobs that cover it."""

from typing import NamedTuple

from benchmarks.yardstick.linting import Job, is_selected
from benchmarks.yardstick.sets import Bug, Label, LabelledSet, Project


class Plan(NamedTuple):
    name: str
    projects: list[Job]
    labels: list[Label]
    bugs: dict[Bug, Job]

    @property
    def jobs(self) -> list[Job]:
        return [*self.projects, *self.bugs.values()]


class Selection(NamedTuple):
    rules: tuple[str, ...]
    sources: frozenset[str]
    labelled: bool
    findings: bool
    bugs: bool

    def plan(self, stored: LabelledSet) -> Plan:
        projects = [project for project in stored.projects if self.findings and self._has(project)]
        sources = {project.source for project in projects}
        labels = [
            label
            for label in stored.labels
            if label.finding.source in sources and is_selected(label.finding.code, self.rules)
        ]
        jobs = [Job(project, self.rules, _files(project, labels) if self.labelled else ()) for project in projects]
        bugs = {
            bug: Job(bug.project, (bug.code,), (bug.place.path, *bug.callers) if self.labelled else ())
            for bug in stored.bugs
            if self.bugs and self._has(bug.project) and is_selected(bug.code, self.rules)
        }
        return Plan(stored.name, [job for job in jobs if job.files or not self.labelled], labels, bugs)

    def _has(self, project: Project) -> bool:
        return not self.sources or project.source in self.sources


def _files(project: Project, labels: list[Label]) -> tuple[str, ...]:
    findings = [label.finding for label in labels if label.finding.source == project.source]
    return tuple(sorted({place.path for found in findings for place in (found.place, *found.related)}))
