"""Which finding is which: between two runs, against the labels and against the real bugs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from benchmarks.yardstick.linting import ABOUT_THE_RUN
from benchmarks.yardstick.sets import VERDICTS, Bug, Finding, Label

# The surest evidence first, so that a moved finding never takes the partner of one that stayed.
_SAME_FINDING: tuple[Callable[[Finding, Finding], bool], ...] = (
    lambda old, new: old == new,
    lambda old, new: (old.place, old.column) == (new.place, new.column),
    lambda old, new: old.place == new.place,
    lambda old, new: old.place in new.related,
    lambda old, new: new.place in old.related,
)


class Diff(NamedTuple):
    went: list[Finding]
    came: list[Finding]
    changed: list[tuple[Finding, Finding]]


class Score(NamedTuple):
    kept: list[tuple[Label, Finding]]
    lost: list[Label]
    unlabelled: list[Finding]


def _pair(olds: Sequence[Finding], news: Sequence[Finding]) -> dict[int, int]:
    """Index of old to index of new, one to one."""
    free = defaultdict(list)
    for index, new in enumerate(news):
        free[new.source, new.code].append(index)
    pairs: dict[int, int] = {}
    for same in _SAME_FINDING:
        for index, old in enumerate(olds):
            candidates = [] if index in pairs else free[old.source, old.code]
            if (partner := next((other for other in candidates if same(old, news[other])), None)) is not None:
                pairs[index] = partner
                candidates.remove(partner)
    return dict(sorted(pairs.items()))


def _without(findings: Sequence[Finding], indexes: Iterable[int]) -> list[Finding]:
    taken = set(indexes)
    return [found for index, found in enumerate(findings) if index not in taken]


def diff(olds: Sequence[Finding], news: Sequence[Finding]) -> Diff:
    pairs = _pair(olds, news)
    changed = [(olds[old], news[new]) for old, new in pairs.items() if olds[old] != news[new]]
    return Diff(_without(olds, pairs), _without(news, pairs.values()), changed)


def score(labels: Sequence[Label], findings: Sequence[Finding]) -> Score:
    pairs = _pair([label.finding for label in labels], findings)
    return Score(
        [(labels[label], findings[found]) for label, found in pairs.items()],
        [label for index, label in enumerate(labels) if index not in pairs],
        [found for found in _without(findings, pairs.values()) if not found.code.startswith(ABOUT_THE_RUN)],
    )


def with_related(base: Score) -> list[Label]:
    """The labels, each also knowing the related places that the base gives its finding."""
    return base.lost + [
        label._replace(finding=label.finding._replace(related=label.finding.related + found.related))
        for label, found in base.kept
    ]


def count_clusters(labels: Iterable[Label]) -> Counter[str]:
    """Clusters by verdict. One with mixed labels takes the commonest, and the worse on a tie."""
    clusters = defaultdict(list)
    for label in labels:
        clusters[label.finding.source, label.finding.code, label.cluster].append(label.verdict)
    return Counter(max(reversed(VERDICTS), key=verdicts.count) for verdicts in clusters.values())


def is_found(bug: Bug, findings: Iterable[Finding]) -> bool:
    return any(
        (place.path, place.cell) == (bug.place.path, bug.place.cell) and bug.place.line <= place.line <= bug.last
        for found in findings
        if found.code == bug.code
        for place in (found.place, *found.related)
    )
