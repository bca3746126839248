"""Lint pinned real code with two revisions of mllint, print what came and went, and score both against the labels.

Exit codes: 0 done, 1 a difference under --same, 2 bad input or a project that could not be linted.
"""

import argparse
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import corpus
from benchmarks.yardstick import YardstickError, report, revisions, scoring, sets, trees
from benchmarks.yardstick.linting import CRASH, Job, Linter
from benchmarks.yardstick.selection import Plan, Selection
from benchmarks.yardstick.sets import Finding

REPOSITORY = Path(__file__).parent.parent.parent
Results = Mapping[Job, Sequence[list[Finding]]]  # the base's findings, then the head's


def _parser() -> argparse.ArgumentParser:
    def listed(text: str) -> list[str]:
        return [word.strip() for word in text.split(",") if word.strip()]

    parser = argparse.ArgumentParser(prog="python -m benchmarks.yardstick", description=__doc__)
    option = parser.add_argument
    option("base", nargs="?", default="HEAD", help="a git revision (default: HEAD)")
    option("head", nargs="?", default=revisions.WORKING_TREE, help="a git revision (default: `.`, the working tree)")
    option("--set", action="append", default=[], help="a set in benchmarks/real, or a path to one (default: all)")
    option("--rules", type=listed, action="extend", default=[], help="only these codes or prefixes: MLL507,MLL6")
    option("--only", type=listed, action="extend", default=[], metavar="OWNER/NAME", help="only these projects")
    option("--labelled", action="store_true", help="lint only the files that hold the selected labels and bugs")
    part = parser.add_mutually_exclusive_group().add_argument
    part("--findings", action="store_true", help="skip the real bugs")
    part("--bugs", action="store_true", help="only the real bugs")
    option("--preview", action="store_true", help="pass --preview to each revision that has it")
    option("--same", action="store_true", help="exit 1 if a finding came, went or changed, or a bug's result did")
    option("--unlabelled", type=Path, metavar="FILE", help="write the head's unlabelled findings as a TSV to label")
    option("--export", action="store_true", help="only put the projects on disk, and print where")
    option("--clones", type=Path, metavar="DIR", help="take repositories from DIR/owner+name or DIR/owner/name")
    option(
        "--corpus",
        type=Path,
        metavar="DIR",
        default=os.environ.get("MLLINT_CORPUS", corpus.DEFAULT_FOLDER),
        help="where trees and results are kept (default: $MLLINT_CORPUS, or benchmarks/.corpus)",
    )
    option("--timeout", type=float, default=900, metavar="SECONDS", help="for each project (default: %(default)s)")
    option("-j", "--jobs", type=int, default=1, metavar="N", help="projects linted at once (default: 1)")
    return parser


def _plans(options: argparse.Namespace) -> list[Plan]:
    names = options.set or sorted(folder.name for folder in sets.DEFAULT_FOLDER.glob("*/"))
    stored = [sets.load(Path(name) if os.sep in name else sets.DEFAULT_FOLDER / name) for name in names]
    known = {project.source for one in stored for project in (*one.projects, *(bug.project for bug in one.bugs))}
    if unknown := sorted(set(options.only) - known):
        raise YardstickError(f"no set lists {', '.join(unknown)}")
    rules = tuple(sorted({rule.upper() for rule in options.rules}))
    if bad := [rule for rule in rules if not rule.isalnum()]:
        raise YardstickError(f"--rules takes codes and prefixes, not {', '.join(bad).lower()}")
    selection = Selection(rules, frozenset(options.only), options.labelled, not options.bugs, not options.findings)
    if not (plans := [plan for plan in map(selection.plan, stored) if plan.jobs]):
        raise YardstickError("the selection holds nothing to lint")
    return plans


def _lint(jobs: Iterable[Job], options: argparse.Namespace) -> tuple[Results, list[str]]:
    """The results of the jobs that both revisions finished, and why the others failed."""
    folder = options.corpus.resolve()
    sides = [revisions.install(REPOSITORY, name, folder) for name in (options.base, options.head)]
    print(
        f"Base: {sides[0].name}. Head: {sides[1].name}.", "Their code is the same." * (sides[0].site == sides[1].site)
    )
    linter = Linter(folder, options.clones, options.preview, options.timeout)
    results, failures = {}, []
    pool = ThreadPoolExecutor(max(options.jobs, 1))
    try:
        running = {job: pool.submit(lambda job: [linter.findings(side, job) for side in sides], job) for job in jobs}
        for number, (job, result) in enumerate(running.items(), 1):
            if sys.stderr.isatty():
                print(f"\r\x1b[K{number}/{len(running)} {job.project.source}\r", end="", file=sys.stderr)
            try:
                results[job] = result.result()
            except (YardstickError, OSError) as error:
                failures.append(f"{trees.tree_name(job.project)}: {error}")
    finally:
        pool.shutdown(cancel_futures=True)
    return results, failures


def _compare(plan: Plan, results: Results) -> tuple[bool, list[Finding]]:
    """Prints one set's report. Returns whether the revisions differ, and the head's unlabelled findings."""
    jobs = [job for job in plan.projects if job in results]
    bugs = {bug: job for bug, job in plan.bugs.items() if job in results}
    print(f"\n== {plan.name}: {len(jobs)} projects, {len(bugs)} bugs ==")
    sources = {job.project.source for job in jobs}
    labels = [label for label in plan.labels if label.finding.source in sources]
    old, new = ([found for job in jobs for found in results[job][side]] for side in (0, 1))
    base = scoring.score(labels, old)
    head = scoring.score(scoring.with_related(base), new)
    diff = scoring.diff(old, new)
    report.print_diff(diff, (base, head))
    report.section("Unlabelled", map(report.describe, head.unlabelled))
    gone = [label for label in head.lost if label in base.lost and label.verdict == "true"]
    report.section("True, but reported by neither", (report.describe(label.finding, label.cluster) for label in gone))
    crashes = [found for job in (*jobs, *bugs.values()) for found in results[job][1] if found.code == CRASH]
    report.section("Crashes", map(report.describe, crashes))
    report.print_scores(labels, base, head)
    before, now = ({bug: scoring.is_found(bug, results[job][side]) for bug, job in bugs.items()} for side in (0, 1))
    if bugs:
        report.print_bugs(before, now)
    if jobs:
        print(f"\n{len(diff.went)} went, {len(diff.came)} came, {len(diff.changed)} changed.")
    return any(diff) or before != now, head.unlabelled


def _run(options: argparse.Namespace) -> int:
    plans = _plans(options)
    jobs = dict.fromkeys(job for plan in plans for job in plan.jobs)
    if options.export:
        for project in dict.fromkeys(job.project for job in jobs):
            print(trees.tree(project, options.corpus.resolve(), options.clones))
        return 0
    results, failures = _lint(jobs, options)
    outcomes = [_compare(plan, results) for plan in plans]
    if options.unlabelled:
        sets.write_unlabelled(options.unlabelled, (found for _, unlabelled in outcomes for found in unlabelled))
    report.section("Failed, and left out of every figure", failures)
    return 2 if failures else int(options.same and any(differs for differs, _ in outcomes))


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return _run(_parser().parse_intermixed_args(arguments))
    except (YardstickError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
