"""The one place that decides what a finding's evidence is enough for."""

from __future__ import annotations

from enum import Enum, auto
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mllint.engine.finding import Finding
    from mllint.engine.rule import Rule
    from mllint.queries.module import Module


class Verdict(Enum):
    """From the best evidence to the least."""

    FINDING = auto()
    CONDITIONAL_NOTE = auto()
    """All is shown but what a caller does."""
    PREVIEW = auto()
    SILENCE = auto()


def decide(module: Module, rule: Rule, finding: Finding) -> Verdict:
    unproved = [premise for premise in finding.because if not premise.holds]
    rests_on_caller = all(premise.holds is None and premise.needs_caller for premise in unproved)
    if unproved and not (rests_on_caller and finding.conditional):
        return Verdict.SILENCE
    if any(excuse(module, finding) for excuse in rule.unless):
        return Verdict.SILENCE
    if finding.preview:
        return Verdict.PREVIEW
    return Verdict.CONDITIONAL_NOTE if unproved else Verdict.FINDING
