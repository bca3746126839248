"""What a run reports, as plain data. Lines and columns are one-based, columns count code points, ends are exclusive."""

from enum import StrEnum
from typing import Any, NamedTuple, Self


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


class _RelatedFields(NamedTuple):
    path: str
    line: int
    column: int
    message: str
    cell: int | None = None


class Related(_RelatedFields):
    """A step of a finding's path. It unpacks into five fields; like `os.stat_result`, it has more by name alone."""

    extra_lines = 0
    width = 1
    """With `extra_lines`, how far the step's code reaches. On a later line it counts from that line's start."""
    is_place_to_edit = False

    @property
    def end(self) -> tuple[int, int]:
        return self.line + self.extra_lines, self.width + (1 if self.extra_lines else self.column)

    def having(self, **attributes: Any) -> Self:
        copy = type(self)(*self)
        vars(copy).update(vars(self), **attributes)
        return copy

    def moved(self, **fields: Any) -> Self:
        """`_replace`, keeping the attributes."""
        return self._replace(**fields).having(**vars(self))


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


class Gap(NamedTuple):
    """Where the analysis lost track. The place's message says how."""

    reason: str
    place: Related
    help: str


class Coverage(NamedTuple):
    """What the analysis made of one training loop or traced step."""

    kind: str
    place: Related
    recognised: dict[str, str]
    gaps: tuple[Gap, ...]
