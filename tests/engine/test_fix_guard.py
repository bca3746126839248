"""A fix that would bring a new error, warning or undefined name is dropped, and the others are still made."""

from pathlib import Path

import pytest

import mllint
from mllint.api import Finding, Patch, Safety, Severity, rule
from mllint.codemods.patch import Change
from mllint.engine import linter, registry
from tests.engine.support import notebook, run, write

PROGRAM = """\
import torch
torch.tensor("first = 1")
torch.tensor("{}")
torch.tensor("second = 2")
late = 3
"""


@rule("TST1", "unquote", Severity.NOTE)
def unquote(module):
    """Its fix is whatever the string says."""
    for call in module.calls_to("torch.tensor"):
        code = call.args[0].constant
        start = call.tree.text.index(written := f'torch.tensor("{code}")')
        fix = Patch(Safety.SAFE, "unquote", (Change(start, start + len(written), f"dict({code})"),))
        yield Finding(call, "quoted", "unquote it", fix=fix)


def forbidding(code, name, severity):
    def check(module):
        return [Finding(call, "forbidden") for call in module.calls_to(name)]

    return rule(code, code.lower(), severity)(check)


@pytest.fixture(autouse=True)
def rules(monkeypatch):
    installed = (
        unquote,
        forbidding("TST2", "torch.ones", Severity.WARNING),
        forbidding("TST3", "torch.eye", Severity.NOTE),
    )
    for module in (linter, registry):
        monkeypatch.setattr(module, "all_rules", lambda **_: installed)


def without_the_middle_fix(program):
    for code in ("first = 1", "second = 2"):
        program = program.replace(f'torch.tensor("{code}")', f"dict({code})")
    return program


@pytest.mark.parametrize(
    ("code", "harm"),
    [
        ("a=torch.ones(1)", "TST2"),
        ("a=missing", "the undefined name `missing`"),
        ("a=late", "the undefined name `late`"),
    ],
)
def test_it_is_dropped_even_if_the_rule_that_objects_is_not_selected(code, harm):
    program = PROGRAM.format(code)
    result = mllint.fix_source(program, select="TST1")
    assert (result.text, len(result.fixed)) == (without_the_middle_fix(program), 2)
    [left] = result.diagnostics
    assert (left.fix, left.help) == (None, f"unquote it (not fixed: the edit would bring {harm})")


@pytest.mark.parametrize(("code", "rest"), [("a=torch.eye(1)", ""), ("a=1", "torch.ones(1)\nprint(missing)\n")])
def test_a_new_note_and_old_faults_block_nothing(code, rest):
    assert len(mllint.fix_source(PROGRAM.format(code) + rest).fixed) == 3


def test_the_command_drops_it_in_files_notebooks_and_diffs():
    program = PROGRAM.format("a=missing")
    write({"a.py": program, "b.ipynb": notebook(program)})
    assert "dict(a=missing)" not in run("--diff", "--no-cache").stdout
    result = run("--fix", "--format=full", "--no-cache", "-j1")
    assert Path("a.py").read_text() == without_the_middle_fix(program)
    assert Path("b.ipynb").read_text() == notebook(without_the_middle_fix(program))
    assert (result.stdout.count("not fixed"), "Fixable" in result.stderr) == (2, False)
