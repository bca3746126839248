"""The stored data. A set is a folder with `projects.txt`, `findings.tsv` and `bugs.tsv`, each optional.

projects.txt  One project a line: `owner/name COMMIT` (GitHub), `GIT_URL COMMIT` or `name==version` (a wheel).
findings.tsv  The columns of LABEL_COLUMNS. A place is `path:line` or `path#cellN:line`; `|` separates several.
              `label` is one of VERDICTS, and `cluster` names one pattern of one rule in one project.
bugs.tsv      Real bugs: the commit before the fix, the `linted_paths`, the `place` up to line `last`, and the rule's
              `code`. `callers` are other files to lint to reach it, and `knowable` is whether the code shows it.
"""

import csv
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, TypeVar

from benchmarks.yardstick import YardstickError

DEFAULT_FOLDER = Path(__file__).parent.parent / "real"
VERDICTS = ("true", "trivial", "false")
LABEL_COLUMNS = ("source", "place", "code", "severity", "label", "cluster", "related")
FOUNDING_CODES = re.compile(r"MLL(1..|20[1-8]|30[12]|40[12]|50[1-4])")
Row = TypeVar("Row")


class Project(NamedTuple):
    source: str
    commit: str = ""
    paths: tuple[str, ...] = (".",)


class Place(NamedTuple):
    path: str
    cell: int | None
    line: int

    def __str__(self) -> str:
        return self.path + ("" if self.cell is None else f"#cell{self.cell}") + f":{self.line}"

    @staticmethod
    def parse(text: str) -> "Place":
        if not (match := re.fullmatch(r"(.+?)(?:#cell(\d+))?:(\d+)", text)):
            raise ValueError(f"`{text}` is not a place such as train.py:12 or demo.ipynb#cell3:12")
        return Place(match[1], int(match[2]) if match[2] else None, int(match[3]))


class Finding(NamedTuple):
    source: str
    place: Place
    code: str
    severity: str
    related: tuple[Place, ...] = ()
    message: str = ""
    column: int = 0

    @property
    def is_note(self) -> bool:
        return self.severity == "note"


class Label(NamedTuple):
    finding: Finding
    verdict: str
    cluster: str


class Bug(NamedTuple):
    project: Project
    place: Place
    last: int
    code: str
    knowable: bool
    callers: tuple[str, ...] = ()

    @property
    def is_founding(self) -> bool:
        return FOUNDING_CODES.fullmatch(self.code) is not None


class LabelledSet(NamedTuple):
    name: str
    projects: list[Project]
    labels: list[Label]
    bugs: list[Bug]


def load(folder: Path) -> LabelledSet:
    if not folder.is_dir():
        raise YardstickError(f"there is no set at {folder}")
    projects = _projects(folder / "projects.txt")
    sources = {project.source for project in projects}
    labels = _table(folder / "findings.tsv", lambda row: _label(row, sources))
    return LabelledSet(folder.name, projects, labels, _table(folder / "bugs.tsv", _bug))


def write_unlabelled(file: Path, findings: Iterable[Finding]) -> None:
    """Rows for `findings.tsv`, with `label` and `cluster` to fill in. The loader ignores the message."""
    with file.open("w", encoding="utf-8", newline="") as stream:
        table = csv.writer(stream, delimiter="\t", lineterminator="\n")
        table.writerow((*LABEL_COLUMNS, "message"))
        for found in findings:
            related = "|".join(map(str, found.related))
            table.writerow((found.source, found.place, found.code, found.severity, "", "", related, found.message))


def _projects(file: Path) -> list[Project]:
    projects: dict[str, Project] = {}
    for number, line in enumerate(file.read_text("utf-8-sig").splitlines() if file.exists() else [], 1):
        if not (words := line.partition("#")[0].split()):
            continue
        if len(words) != (1 if "==" in words[0] else 2):
            raise YardstickError(f"{file}:{number}: expected `REPOSITORY COMMIT` or `name==version`")
        if words[0] in projects:
            raise YardstickError(f"{file}:{number}: {words[0]} is listed twice")
        projects[words[0]] = Project(words[0], "".join(words[1:]))
    return list(projects.values())


def _table(file: Path, read: Callable[[dict[str, str]], Row]) -> list[Row]:
    if not file.exists():
        return []
    with file.open(encoding="utf-8-sig", newline="") as stream:
        rows = csv.DictReader(stream, delimiter="\t", restval="")
        try:
            return [read(row) for row in rows]
        except KeyError as error:
            raise YardstickError(f"{file}: there is no column {error}") from None
        except ValueError as error:
            raise YardstickError(f"{file}:{rows.line_num}: {error}") from None


def _label(row: dict[str, str], sources: set[str]) -> Label:
    if row["source"] not in sources:
        raise ValueError(f"{row['source']} is not in projects.txt")
    if not row["cluster"]:
        raise ValueError("the cluster is empty")
    related = tuple(map(Place.parse, _several(row["related"])))
    severity = _one_of(row, "severity", ("error", "warning", "note"))
    finding = Finding(row["source"], Place.parse(row["place"]), row["code"], severity, related)
    return Label(finding, _one_of(row, "label", VERDICTS), row["cluster"])


def _bug(row: dict[str, str]) -> Bug:
    project = Project(row["source"], row["buggy_commit"], _several(row["linted_paths"]) or (".",))
    knowable = _one_of(row, "knowable", ("yes", "no")) == "yes"
    return Bug(project, Place.parse(row["place"]), int(row["last"]), row["code"], knowable, _several(row["callers"]))


def _one_of(row: dict[str, str], column: str, allowed: tuple[str, ...]) -> str:
    if (value := row[column].lower()) not in allowed:  # spreadsheets write TRUE and FALSE
        raise ValueError(f"{column} is `{row[column]}`, not one of {', '.join(allowed)}")
    return value


def _several(text: str) -> tuple[str, ...]:
    return tuple(text.split("|")) if text else ()
