"""Every marked line of every fixture is reported, and nothing else is."""

from pathlib import Path

import pytest

from mllint.engine.linter import Linter
from mllint.engine.settings import Settings
from tests import marks


@pytest.mark.parametrize("case", marks.CASES, ids=lambda case: case.name)
def test_findings_are_the_marked_ones(case):
    linter, expected, findings = Linter(Settings(**marks.settings_for(case))), [], []
    for file in sorted(case.glob("*.py")):
        text = file.read_text("utf-8")
        expected += marks.marks_in(file.name, text)
        findings += linter.lint_text(text, str(file)).diagnostics

    assert marks.missed(expected, findings) == []
    # A remedy for one footgun may still draw a note about another.
    own_codes = {mark.code for mark in expected}
    is_clean = case.name.startswith("clean-")
    wrong = [f for f in marks.unexpected(expected, findings) if is_clean or f.severity != "note" or f.code in own_codes]
    assert [(Path(f.path).name, f.line, f.code, f.message) for f in wrong] == []
