"""The steps of action.yml, run as a GitHub runner would run them."""

import json
import re
import shutil
import sys

import pytest
import yaml

from tests.frontends.support import CLEAN, DROPOUT, REBUILT, ROOT, run, snapshot_repository, write

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
PACK = {
    "pyproject.toml": "[project]\nname = 'acme'\nversion = '1'\nentry-points.'mllint.rules'.acme = 'acme'\n",
    "acme.py": """\
from mllint.api import Severity, rule


@rule("ACME101", "quiet", Severity.NOTE)
def check(module):
    return ()
""",
}

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="the action's shell is bash")


@pytest.fixture
def run_action(tmp_path):
    checkout = tmp_path / "the action"
    snapshot_repository(checkout)
    shutil.copytree(ROOT / "scripts", checkout / "scripts")

    def run_steps(workspace, inputs, **variables):
        values = {f"inputs.{name}": inputs.get(name, about["default"]) for name, about in ACTION["inputs"].items()}
        values["steps.python.outputs.python-path"] = sys.executable  # stands in for actions/setup-python
        [step] = [step for step in ACTION["runs"]["steps"] if "run" in step]
        variables |= {name: values[value.strip("${ }")] for name, value in step["env"].items()}
        variables |= {"GITHUB_ACTION_PATH": str(checkout), "RUNNER_TEMP": str(tmp_path)}
        return run(step["shell"], "-eo", "pipefail", "-c", step["run"], cwd=workspace, **variables)

    return run_steps


def test_no_script_has_an_expression_pasted_into_it():
    assert [step for step in ACTION["runs"]["steps"] if "${{" in step.get("run", "")] == []


def test_findings_are_annotated_and_reported_and_nothing_in_the_workspace_or_inputs_is_run(tmp_path, run_action):
    files = {"my models/net.py": DROPOUT, "$(touch ran).py": DROPOUT, "loop.py": REBUILT, "unlisted.py": DROPOUT}
    files |= dict.fromkeys(["pip.py", "venv.py", "ensurepip.py", "signal.py"], "open('ran', 'w').close()\n")
    workspace = write(tmp_path / "workspace", files)
    inputs = {
        "paths": "'my models'\n\"$(touch ran).py\" loop.py\n",
        "args": "--ignore MLL203 --statistics",
        "sarif-file": "reports/`touch ran`.sarif",
    }
    result = run_action(workspace, inputs, PYTHONPATH=".")
    assert result.returncode == 1, result.stdout + result.stderr
    annotated = re.findall(r"^::\w+ title=(\w+) .*?,file=(.*?),line=(\d+)", result.stdout, re.MULTILINE)
    assert annotated == [("MLL605", "$(touch ran).py", "7"), ("MLL605", "my models/net.py", "7")]
    [report] = json.loads((workspace / inputs["sarif-file"]).read_text())["runs"]
    assert [found["ruleId"] for found in report["results"]] == ["MLL605", "MLL605"]
    left = {file.relative_to(workspace).as_posix() for file in workspace.rglob("*") if file.is_file()}
    assert left == {*files, inputs["sarif-file"]}


def test_a_clean_project_passes_with_its_rule_pack(tmp_path, run_action):
    # Selecting a rule that is not installed would be an error.
    workspace = write(tmp_path / "workspace", {"train.py": CLEAN, "mllint.toml": "extend-select = ['ACME101']\n"})
    write(workspace / "pack", PACK)
    result = run_action(workspace, {"rule-packs": "./pack"})
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


def test_an_unclosed_quote_names_its_input(tmp_path, run_action):
    result = run_action(tmp_path, {"args": "--select 'MLL1"})
    assert result.returncode == 2
    assert result.stdout.startswith("::error::mllint cannot read the input `args`")
