"""Baselines, settings and suppression comments stored with a release open whole and still excuse their findings.

Each folder under `stored/` is named for the release that wrote or accepted it. Add folders; never edit or rewrite one.
"""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from mllint import Severity
from mllint.engine.settings import Pattern, find_settings
from tests.engine.support import reported

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def enter(tmp_path, monkeypatch):
    return lambda name: monkeypatch.chdir(shutil.copytree(STORED / name, tmp_path / "project"))


def test_a_baseline_excuses_every_finding_that_it_recorded(enter):
    enter("baseline/0.1.0")
    entries = json.loads(Path("mllint-baseline.json").read_bytes())["findings"]
    # The entry for `caller.py` is for a fault that happens in `model.py`.
    assert Counter(code for _, code in reported("--isolated")) == Counter(entry["code"] for entry in entries)
    assert reported() == []
    for name in sorted(Path().rglob("*.py")):  # as the hook and the editor check them
        assert reported("--no-cache", str(name)) == []


def test_every_form_of_comment_excuses_its_finding(enter):
    enter("comments/0.1.0")
    assert Counter(code for _, code in reported("--disable-noqa")) == {"MLL401": 16, "MLL201": 1, "MLL605": 1}
    assert reported() == []  # nor is any comment called unused
    for name in sorted(Path().glob("*.py")):
        assert reported("--no-cache", str(name)) == []


def test_every_setting_is_read(enter):
    enter("settings/0.1.0")
    here = Path.cwd()
    expected = {
        "select": ("MLL2", "float64-input"),
        "extend_select": ("MLL6",),
        "ignore": ("MLL201",),
        "extend_ignore": ("dropout-ignores-mode",),
        "per_file_ignores": ((Pattern(str(here), "demo*.py"), ("MLL4",)),),
        "min_severity": Severity.WARNING,
        "exclude": (Pattern(str(here), "old"),),
        "extend_exclude": (Pattern(str(here), "/draft_*.py"),),
        "force_exclude": True,
        "respect_gitignore": False,
        "src": (str(here / "libs"),),
        "disable_noqa": True,
        "unsafe_fixes": True,
        "baseline": str(here / "accepted.json"),
    }
    settings = find_settings(str(here))
    assert {key: getattr(settings, key) for key in expected} == expected


def test_settings_excuse_their_findings(enter):
    enter("settings/0.1.0")
    excused = {"accepted.py", "also_ignored.py", "demo.py", "draft_1.py", "ignored.py", "note.py", "old/excluded.py"}
    assert {path for path, _ in reported("--isolated")} == excused
    assert reported() == reported("reported.py", *excused) == [("reported.py", "MLL401")]
