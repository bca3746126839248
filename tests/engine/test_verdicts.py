"""What the evidence for a finding is enough for: a finding, a conditional note, preview or silence."""

import json
import subprocess
import sys

import pytest

import mllint
from mllint.api import Finding, Premise, Severity, rule
from mllint.engine import linter, registry
from mllint.engine.run_rules import RUN_RULES
from tests.engine.support import FLOAT64, REBUILDS, codes, install_pack, reported, run, run_process, write

PROGRAM = "import torch\n\ndef predict():\n    torch.zeros(1)\n"
UNSEEN_CALLER = Premise("it is called often", None, needs_caller=True)


def reporting(code="TST1", severity=Severity.ERROR, forms=({},), **options):
    @rule(code, f"name-{code.lower()}", severity, **options)
    def check(module):
        """Zeros."""
        for call in module.calls_to("torch.zeros"):
            yield from (Finding(call, "plain", **form) for form in forms)

    return check


@pytest.fixture
def install(monkeypatch):
    def install(*rules):
        for module in (linter, registry):
            monkeypatch.setattr(module, "all_rules", lambda **_: (*rules, *RUN_RULES))

    return install


def said(program=PROGRAM, **settings):
    return [(found.code, found.severity, found.message) for found in mllint.lint_source(program, **settings)]


CONDITIONAL = {"because": [UNSEEN_CALLER], "conditional": "if called often"}
PLAIN, NOTE = ("TST1", "error", "plain"), ("TST1", "note", "if called often")


@pytest.mark.parametrize(
    ("forms", "by_default", "in_preview"),
    [
        ([{"because": [Premise("so", True)]}], [PLAIN], [PLAIN]),
        ([{"because": [Premise("so", None)], "conditional": "if"}], [], []),
        ([{"because": [Premise("so", False, needs_caller=True)], "conditional": "if"}], [], []),
        ([{"because": [UNSEEN_CALLER]}], [], []),
        ([CONDITIONAL], [NOTE], [NOTE]),
        ([{"preview": True}], [], [PLAIN]),
        ([{**CONDITIONAL, "preview": True}], [], [NOTE]),
        ([CONDITIONAL, {}], [PLAIN], [PLAIN]),
        ([{"preview": True}, CONDITIONAL], [NOTE], [NOTE]),
    ],
)
def test_the_best_evidence_for_a_place_decides(install, forms, by_default, in_preview):
    install(reporting(forms=forms))
    assert (said(), said(preview=True)) == (by_default, in_preview)


def test_a_conditional_note_is_a_note_in_every_way(install):
    install(reporting(forms=[CONDITIONAL]))
    assert said(min_severity="warning") == []
    assert said(PROGRAM.replace("predict", "test_it")) == []


@pytest.mark.parametrize(
    ("better", "severity", "left"),
    [
        ({}, Severity.ERROR, ["TST1"]),
        ({"preview": True}, Severity.NOTE, ["TST2"]),
        (CONDITIONAL, Severity.NOTE, ["TST1"]),
        (CONDITIONAL, Severity.WARNING, ["TST1", "TST2"]),
    ],
)
def test_a_rule_yields_only_to_what_is_shown_and_weighs_enough(install, better, severity, left):
    install(reporting(forms=[better]), reporting("TST2", severity, yields_to=("TST1",)))
    assert codes(mllint.lint_source(PROGRAM)) == left


@pytest.mark.parametrize(
    ("settings", "runs"),
    [
        ({}, False),
        ({"select": "ALL"}, False),
        ({"extend_select": "TST"}, False),
        ({"select": "TST1"}, True),
        ({"extend_select": "name-tst1"}, True),
        ({"preview": True}, True),
        ({"preview": True, "select": "TST"}, True),
        ({"preview": True, "ignore": "TST"}, False),
        ({"preview": True, "select": "MLL9"}, False),
    ],
)
def test_a_rule_in_preview_runs_under_preview_or_by_its_own_name(install, settings, runs):
    install(reporting(preview=True))
    assert said(**settings) == [PLAIN] * runs


@pytest.mark.parametrize("options", [{"preview": True}, {"forms": [{"preview": True}]}])
def test_suppressing_what_preview_reports_is_not_unused_without_it(install, options):
    install(reporting(**options))
    suppressed = PROGRAM.replace("(1)", "(1)  # noqa: TST1")
    assert said(suppressed) == said(suppressed, preview=True) == []
    assert codes(mllint.lint_source(suppressed.replace("zeros", "ones"), preview=True)) == ["MLL904"]


@pytest.mark.parametrize(("needs", "runs"), [({"jax"}, False), ({"jax", "torch"}, True), ("torch", True)])
def test_a_rule_runs_only_where_a_library_that_it_needs_is_reached(install, needs, runs):
    install(reporting(needs=needs))
    assert said() == [PLAIN] * runs


def test_preview_reaches_the_command_its_cache_and_flake8():
    env = install_pack(
        "from mllint.api import *\n"
        "@rule('TST1', 'zeros', Severity.ERROR, preview=True)\n"
        "def check(module):\n"
        "    'Zeros.'\n"
        "    return [Finding(call, 'plain') for call in module.calls_to('torch.zeros')]\n"
    )
    write({"a.py": PROGRAM, "mllint.toml": "preview = true\n"})
    assert len(json.loads(run_process("--format=json", env=env).stdout)) == 1
    assert run_process("--no-preview", env=env).stdout == ""
    assert "error, preview" in run_process("--explain", "zeros", env=env).stdout
    flake8 = [sys.executable, "-m", "flake8", "--select=TST", "a.py"]
    assert "TST1 plain" in subprocess.run(flake8, capture_output=True, text=True, env=env).stdout


@pytest.mark.parametrize(
    ("program", "level", "status"),
    [(REBUILDS, "note", 1), (REBUILDS, "warning", 0), (FLOAT64, "error", 1), ("def (", "error", 1)],
)
def test_fail_on_changes_the_exit_code_and_not_the_report(program, level, status):
    write({"a.py": program})
    assert run("--fail-on", level).exit_code == run("--fail-on", level, "--diff").exit_code == status
    write({"mllint.toml": f"fail-on = '{level}'\n"})
    assert (run().exit_code, len(reported())) == (status, 1)


def test_a_wrong_level_is_named():
    result = run("--fail-on", "fatal")
    assert (result.exit_code, "--fail-on must be error, warning or note" in result.stderr) == (2, True)
