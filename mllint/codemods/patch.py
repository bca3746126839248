"""What a codemod hands back."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from mllint.diagnostics import Safety


class Change(NamedTuple):
    """Replaces `text[start:end]` with `content`."""

    start: int
    end: int
    content: str


class Import(NamedTuple):
    module: str
    statement: str


class Patch(NamedTuple):
    safety: Safety
    title: str
    changes: tuple[Change, ...]
    imports: tuple[Import, ...] = ()


def combine(*patches: Patch | None, title: str | None = None, safety: Safety | None = None) -> Patch | None:
    """All of the patches as one, or None if any is missing or two disagree. It is safe only if each part is."""
    parts = [patch for patch in patches if patch is not None]
    if not parts or len(parts) < len(patches):
        return None
    changes: list[Change] = []
    for part in parts:
        changes += [change for change in part.changes if change not in changes]
    if overlap(changes):
        return None
    if safety is None:
        safety = Safety.SAFE if all(part.safety is Safety.SAFE for part in parts) else Safety.UNSAFE
    imports = dict.fromkeys(needed for part in parts for needed in part.imports)
    return Patch(safety, title or parts[0].title, tuple(changes), tuple(imports))


def at_best(claimed: Safety, found: Safety) -> Safety:
    return claimed if found is Safety.SAFE else found


def in_order(changes: Iterable[Change]) -> list[Change]:
    """Sorted by place. Insertions at one place keep the order they came in."""
    return sorted(changes, key=lambda change: (change.start, change.end))


def overlap(changes: Iterable[Change]) -> bool:
    return any(first.end > second.start for first, second in pairwise(in_order(changes)))


def apply(text: str, changes: Iterable[Change], start: int = 0, end: int | None = None) -> str:
    """`text[start:end]` after the changes, which lie inside it."""
    pieces = []
    for change in in_order(changes):
        pieces += [text[start : change.start], change.content]
        start = change.end
    return "".join([*pieces, text[start:end]])


def make_patch(safety: Safety, title: str, changes: Iterable[Change], imports: Iterable[Import] = ()) -> Patch | None:
    changes = tuple(changes)
    return None if overlap(changes) else Patch(safety, title, changes, tuple(imports))
