"""The closing lines of a run."""

from collections import Counter
from collections.abc import Sequence

from mllint.diagnostics import Coverage, Diagnostic, Safety, Severity
from mllint.report.terminal import counted


def fixes_made(fixed: Sequence[Diagnostic], verb: str = "Fixed") -> str:
    return f"{verb} {counted(len(fixed), 'finding')} in {counted(len({found.path for found in fixed}), 'file')}.\n"


def understood(coverage: Sequence[Coverage]) -> str:
    if not coverage:
        return "Found no training loop or traced step.\n"
    whole = sum(not unit.gaps for unit in coverage)
    return f"Training loops and steps understood in full: {whole:,} of {len(coverage):,}.\n"


def findings_left(diagnostics: Sequence[Diagnostic], files: int, coverage: Sequence[Coverage] = ()) -> str:
    checked = f"Checked {counted(files, 'file')}"
    partial = sum(bool(unit.gaps) for unit in coverage)
    doubt = f"{partial:,} of {len(coverage):,} training loops and steps not fully understood (see `--coverage`)"
    if not diagnostics:
        return f"{checked}: no findings, but {doubt}.\n" if partial else f"{checked}: no findings.\n"
    severities = Counter(found.severity for found in diagnostics)
    tally = ", ".join(counted(severities[severity], severity) for severity in Severity if severities[severity])
    safeties = Counter(found.fix.safety for found in diagnostics if found.fix)
    flags = {Safety.SAFE: "--fix", Safety.UNSAFE: "--fix --unsafe-fixes"}
    offers = ", ".join(f"{safeties[safety]:,} with `{flags[safety]}`" for safety in Safety if safeties[safety])
    return f"{checked}: {tally}{f'; {doubt}' if partial else ''}.\n" + (f"Fixable: {offers}.\n" if offers else "")
