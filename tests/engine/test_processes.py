"""No way of starting mllint runs a project's file that is named like a module of Python's, or of a dependency."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.engine.support import FLOAT64, write

NAMESAKES = "signal random pickle socket struct tempfile typing multiprocessing click libcst astroid tomli"
LEAVES_A_MARK = "open(__file__ + '.ran', 'w').close()\n"
# Off Linux, mllint spawns its workers.
AS_ON_MACOS = "import sys\nsys.platform = 'darwin'\n"
SCRIPT = "if __name__ == '__main__':\n    from mllint.frontends.cli import main\n    main()\n"
RECORDS_ITS_START = """
import multiprocessing
from mllint.engine.rule import Severity, rule

@rule("T1", "records-its-start", Severity.NOTE)
def records_its_start(module):
    with open("started.txt", "w") as file:
        file.write(type(multiprocessing.current_process()).__name__)
    return []
"""


@pytest.mark.parametrize(
    ("launch", "site", "process"),
    [
        (["-m", "mllint"], "", "ForkProcess" if sys.platform == "linux" else "SpawnProcess"),
        (["-m", "mllint"], AS_ON_MACOS, "SpawnProcess"),
        (["../site/script.py"], "", "SpawnProcess"),
        (["-E", "../site/script.py"], "", "SpawnProcess"),
    ],
    ids=["module", "module, spawned", "script, spawned", "script as pipx installs it, spawned"],
)
def test_workers_run_none_of_the_projects_files(launch, site, process):
    write({f"{name}.py": LEAVES_A_MARK for name in NAMESAKES.split()})
    write(
        {
            "a.py": FLOAT64,
            "b.py": FLOAT64,
            "../site/sitecustomize.py": site,
            "../site/script.py": AS_ON_MACOS + SCRIPT,
            "../site/recorder.py": RECORDS_ITS_START,
            "../site/recorder-1.0.dist-info/entry_points.txt": "[mllint.rules]\nrecorder = recorder\n",
        }
    )
    command = [sys.executable, *launch, "-j2", "--no-cache", "--format=json"]
    environment = {**os.environ, "PYTHONPATH": os.path.abspath("../site")}
    findings = json.loads(subprocess.run(command, capture_output=True, env=environment, timeout=300).stdout)
    assert [(found["path"], found["code"]) for found in findings] == [("a.py", "MLL401"), ("b.py", "MLL401")]
    assert Path("started.txt").read_text() == process
    assert list(Path().glob("*.ran")) == []
