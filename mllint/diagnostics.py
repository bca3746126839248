"""What a run reports, as plain data. Lines and columns are one-based, columns count code points, ends are exclusive."""

from enum import StrEnum
from typing import NamedTuple


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"

    def is_at_least(self, other: "Severity") -> bool:
        return _MOST_SEVERE_FIRST.index(self) <= _MOST_SEVERE_FIRST.index(other)


_MOST_SEVERE_FIRST = tuple(Severity)


class Safety(StrEnum):
    SAFE = "safe"
    UNSAFE = "unsafe"


class Edit(NamedTuple):
    """Replaces a range of text with `content`; an empty range inserts."""

    line: int
    column: int
    end_line: int
    end_column: int
    content: str
    cell: int | None = None


class Fix(NamedTuple):
    """Edits that apply together or not at all."""

    safety: Safety
    title: str
    edits: tuple[Edit, ...]


class Related(NamedTuple):
    path: str
    line: int
    column: int
    message: str
    cell: int | None = None


class Diagnostic(NamedTuple):
    code: str
    name: str
    severity: Severity
    message: str
    help: str
    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    cell: int | None = None
    related: tuple[Related, ...] = ()
    fix: Fix | None = None
