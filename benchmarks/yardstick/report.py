"""What the yardstick prints."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from benchmarks.yardstick.scoring import Diff, Score, count_clusters
from benchmarks.yardstick.sets import VERDICTS, Bug, Finding, Label


def section(title: str, lines: Iterable[str]) -> None:
    if lines := list(lines):
        print(f"\n{title} ({len(lines)})", *lines, sep="\n  ")


def describe(found: Finding, verdict: str = "") -> str:
    words = (verdict and f"[{verdict}]", found.code, found.severity, found.source, str(found.place), found.message)
    return " ".join(filter(None, words))


def print_diff(diff: Diff, scores: Iterable[Score]) -> None:
    verdicts = {found: f"{label.verdict}: {label.cluster}" for score in scores for label, found in score.kept}
    section("Went", (describe(found, verdicts.get(found, "")) for found in diff.went))
    section("Came", (describe(found, verdicts.get(found, "")) for found in diff.came))
    section("Changed", (describe(new, verdicts.get(new, "")) + _change(old, new) for old, new in diff.changed))


def _change(old: Finding, new: Finding) -> str:
    def shown(field: str) -> str:
        return ", ".join(map(str, old.related)) or "none" if field == "related" else str(getattr(old, field))

    fields = [field for field in Finding._fields if getattr(old, field) != getattr(new, field)]
    return "".join(f"\n      {field} was: {shown(field)}" for field in fields)


def print_scores(labels: Sequence[Label], base: Score, head: Score) -> None:
    for title, notes in (("Errors and warnings", False), ("Notes", True)):
        stored = [label for label in labels if label.finding.is_note == notes]
        before, now = ([label for label, found in side.kept if found.is_note == notes] for side in (base, head))
        if not stored and not now:
            continue
        # A finding that changed tier is counted in a row of its own, so that "kept" never passes "of".
        kept = [label for label in now if label.finding.is_note == notes]
        print(f"\n{title + ', kept/labelled':<36}{_cells(VERDICTS)}   by cluster:{_cells(VERDICTS)}")
        for code in sorted({label.finding.code for label in stored}):
            _row(code, *([label for label in side if label.finding.code == code] for side in (kept, stored)))
        _row("all", kept, stored)
        _row("all, at the base", [label for label in before if label.finding.is_note == notes], stored)
        if arrived := Counter(label.verdict for label in now if label.finding.is_note != notes):
            origin = "from errors and warnings" if notes else "from notes"
            print(f"  {'and ' + origin:<34}{_cells(arrived[verdict] for verdict in VERDICTS)}")
        unlabelled = sum(found.is_note == notes for found in head.unlabelled)
        print(f"  By cluster: {_shares(now, notes)}; at the base {_shares(before, notes)}.", end=" ")
        print(f"Not counted: {unlabelled} unlabelled.")


def _cells(values: Iterable[object]) -> str:
    return "".join(f"{value:>9}" for value in values)


def _row(title: str, kept: Sequence[Label], stored: Sequence[Label]) -> None:
    def fractions(part: Counter[str], whole: Counter[str]) -> str:
        return _cells(f"{part[v]}/{whole[v]}" if part[v] or whole[v] else "-" for v in VERDICTS)

    findings = fractions(*(Counter(label.verdict for label in side) for side in (kept, stored)))
    print(f"  {title:<34}{findings}{'':14}{fractions(count_clusters(kept), count_clusters(stored))}")


def _shares(labels: Sequence[Label], notes: bool) -> str:
    clusters = count_clusters(labels)
    if not (total := clusters.total()):
        return "none"
    false = f"{clusters['false'] / total:.0%} false of {total}"
    return false if notes else f"{clusters['true'] / total:.0%} true (precision), {false}"


def print_bugs(base: Mapping[Bug, bool], head: Mapping[Bug, bool]) -> None:
    def name(bug: Bug) -> str:
        return f"{bug.code} {bug.project.source}@{bug.project.commit[:10]} {bug.place}-{bug.last}"

    section("Bugs newly found", (name(bug) for bug in head if head[bug] and not base[bug]))
    section("Bugs no longer found", (name(bug) for bug in head if base[bug] and not head[bug]))
    section("Knowable bugs still missed", (name(bug) for bug in head if bug.knowable and not (head[bug] or base[bug])))
    print("\nReal bugs found")
    knowable = [bug for bug in head if bug.knowable]
    founding = [bug for bug in knowable if bug.is_founding]
    for title, bugs in (("all", list(head)), ("knowable", knowable), ("knowable, founding kinds", founding)):
        now, before = (sum(side[bug] for bug in bugs) for side in (head, base))
        print(f"  {title:<26}{now:>3} of {len(bugs)} (base: {before})")
