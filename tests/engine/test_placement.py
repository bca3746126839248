"""A finding that one file causes in another stands at the line to edit."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import mllint
from tests.engine.support import notebook, run, run_process, with_comment, write

MODEL = """\
import lightning as L
from torch import nn

class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 1)

    def score(self, x):
        return self.layer(x)
"""
MAIN = """\
import numpy as np
import torch
from model import Net

def main():
    net = Net()
    rows = torch.from_numpy(np.zeros((2, 3)))
    print(net.score(rows))
"""
STEP = """\
import jax

def step(x):
    return jax.jit(lambda y: y + 1)(x)
"""
LOOP = """\
from steps import step

for batch in range(1000):
    print(step(batch))
"""
AT_STEP = [("steps.py", 4, "MLL202")]


def findings(*arguments):
    return json.loads(run("--format=json", "--min-severity=warning", *arguments).stdout)


def places(*arguments):
    return [(found["path"], found["line"], found["code"]) for found in findings(*arguments)]


@pytest.fixture(autouse=True)
def files(project):
    write({"steps.py": STEP, "a.py": LOOP, "b.py": LOOP})


def test_it_stands_there_once_and_the_first_caller_is_a_step():
    [found] = cold = findings()
    assert (found["path"], found["line"], found["fix"]) == ("steps.py", 4, None)
    assert ("a.py", 4) in [(step["path"], step["line"]) for step in found["related"]]
    assert findings() == findings("b.py", "steps.py", "a.py", "--no-cache") == cold
    assert json.loads(run_process("--format=json", "--min-severity=warning", "-j2", "--no-cache").stdout) == cold
    assert places("b.py") == AT_STEP


def test_it_replaces_the_files_own_weaker_note():
    assert [found.severity != "note" for found in mllint.lint_paths(".", select="MLL202")] == [True]


def test_the_python_api_and_standard_input_agree():
    for found in (mllint.lint_source(LOOP, "c.py"), mllint.fix_source(LOOP, "c.py").diagnostics):
        assert [(one.path, one.line, len(one), len(one.related[0])) for one in found] == [("steps.py", 4, 13, 5)]
    assert run("-", stdin=LOOP).stdout.startswith("steps.py:4:")


def test_a_comment_at_the_line_to_edit_counts_and_is_used_even_when_no_caller_is_checked():
    write({"model.py": with_comment(MODEL, 10, "# noqa: MLL401"), "main.py": MAIN})
    assert run("model.py").stdout == run("model.py", "main.py").stdout == ""
    assert "MLL401" in run("main.py", "--disable-noqa").stdout
    write({"main.py": MAIN.replace("(2, 3)))", "(2, 3))).float()")})
    assert "model.py:10:31: MLL904" in run("model.py").stdout
    write({"other.py": "from wrapper import go\n" + MAIN.replace("from model", "from wrapper")})
    write({"wrapper.py": "from model import Net\n"})
    assert run("model.py").stdout == ""


def test_a_comment_at_a_caller_counts_for_that_caller():
    write({"a.py": with_comment(LOOP, 4, "# noqa: MLL202")})
    assert run("a.py").stdout == ""
    assert {step["path"] for step in findings()[0]["related"]} - {"steps.py"} == {"b.py"}
    write({"steps.py": with_comment(STEP, 4, "# noqa: MLL202")})
    assert run("a.py", "b.py").stdout == ""


@pytest.mark.parametrize(
    "flags",
    [
        ["--per-file-ignores", "steps.py:MLL202"],
        ["--per-file-ignores", "a.py:MLL2 b.py:MLL2"],
        ["--extend-exclude", "steps.py"],
        ["--extend-exclude", "a.py,b.py"],
    ],
)
def test_the_settings_of_either_file_apply(flags):
    assert places() == AT_STEP
    assert places(*flags) == []


def test_the_edited_files_own_settings_file_applies():
    write({"c.py": LOOP.replace("steps", "lib.steps"), "lib/steps.py": STEP})
    assert places("c.py") == [("lib/steps.py", 4, "MLL202")]
    write({"lib/mllint.toml": "[per-file-ignores]\n'steps.py' = ['MLL2']\n"})
    assert places("c.py") == []


def test_a_released_baseline_entry_at_the_caller_excuses_all_that_the_call_leads_to():
    entry = {"path": "a.py", "code": "MLL202", "scope": "", "text": "print(step(batch))"}
    write({"old.json": json.dumps({"version": 1, "findings": [entry]})})
    write({"steps.py": STEP.replace("    return", "    x = jax.jit(lambda y: y * 2)(x)\n    return")})
    [found] = findings("a.py")
    assert ("steps.py", 5) in [(step["path"], step["line"]) for step in found["related"]]
    assert places("a.py", "--baseline=old.json") == []
    assert places("b.py", "--baseline=old.json") == AT_STEP


def test_a_new_baseline_excuses_every_caller_and_survives_partial_rewrites():
    for paths in (["a.py"], ["a.py"], ["b.py"], ["steps.py"]):
        run("--write-baseline=base.json", "--min-severity=warning", *paths)
        [entry] = json.loads(Path("base.json").read_text())["findings"]
        assert entry["path"] == "steps.py"
        assert places("--baseline=base.json") == []


def test_a_fix_never_reaches_a_file_that_was_not_asked_for():
    assert run("a.py", "--fix", "--unsafe-fixes").exit_code == 1
    assert (Path("steps.py").read_text(), Path("a.py").read_text()) == (STEP, LOOP)


def test_flake8_keeps_it_at_the_caller():
    output = subprocess.run([sys.executable, "-m", "flake8", "--select=MLL", "a.py"], capture_output=True, text=True)
    [line] = output.stdout.splitlines()
    assert line.startswith("a.py:4:11: MLL202") and line.endswith("(at steps.py:4)")


def test_full_shows_each_steps_line_from_other_files_and_cells_and_from_the_cache():
    write({"n.ipynb": notebook("from steps import step", "for batch in range(1000):\n    step(batch)  # \x1b[2J\n")})
    shown = run("n.ipynb", "--format=full").stdout
    assert "  --> n.ipynb:cell 2:2:5\n 2 |     step(batch)  # \\x1b[2J\n   |     ----------- " in shown
    assert " 4 |     return jax.jit(lambda y: y + 1)(x)\n   |            ^^^" in shown
    assert run("n.ipynb", "--format=full").stdout == shown


def test_sarif_gives_the_path_as_a_code_flow():
    [result] = json.loads(run("a.py", "--format=sarif").stdout)["runs"][0]["results"]
    steps = [step["location"] for step in result["codeFlows"][0]["threadFlows"][0]["locations"]]
    lines = [step["physicalLocation"]["region"]["startLine"] for step in steps]
    assert lines == [step["line"] for step in findings("a.py")[0]["related"]] != []
