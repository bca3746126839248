"""What `--fix` and `--diff` leave behind."""

import os
import signal
import subprocess
import sys

import pytest

from tests.engine.support import FLOAT64, FLOAT64_FIXED, notebook, run, write

KILLED_WHILE_WRITING = """
import os, sys
from mllint.frontends.cli import main

number, replace = int(sys.argv.pop(1)), os.replace
os.replace = lambda *paths: (os.kill(os.getpid(), number), replace(*paths))
main()
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_a_fix_leaves_whole_files_and_no_others(project, number):
    write({"a.py": FLOAT64, "b.py": FLOAT64})
    command = [sys.executable, "-c", KILLED_WHILE_WRITING, str(int(number)), "--fix", "--no-cache", "-j1"]
    ended = subprocess.run(command, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    assert ended.returncode == -number
    assert {file.name: file.read_text() for file in project.iterdir()} == {"a.py": FLOAT64_FIXED, "b.py": FLOAT64}


def test_a_diff_names_files_as_git_does(project):
    names = ["a\nb.py", "tab\t and space.py", 'quo"te.py', "back\\slash.py", "\x1b[31m.py", "é 数.py", "plain.py"]
    write(dict.fromkeys(names, FLOAT64))

    def git(*arguments, **options):
        settings = ["-c", "core.quotePath=false", "-c", "diff.noprefix=false", "-c", "diff.mnemonicPrefix=false"]
        return subprocess.run(["git", *settings, *arguments], check=True, capture_output=True, **options).stdout

    def headers(patch):
        return sorted(line for line in patch.split(b"\n") if line.startswith((b"--- ", b"+++ ")))

    git("init", "-q")
    git("add", ".")
    patch = run("--diff", "--no-cache").stdout_bytes
    git("apply", input=patch)
    assert [(project / name).read_text() for name in names] == [FLOAT64_FIXED] * len(names)
    assert headers(patch) == headers(git("diff", "--no-color"))


def test_a_diff_escapes_a_name_that_is_not_unicode():
    write({os.fsdecode(b"caf\xe9.py"): FLOAT64})
    assert run("--diff", "--no-cache").stdout_bytes.startswith(b'--- "a/caf\\351.py"\n')


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_fixed_notebook_keeps_its_encoding(project, mark, encoding):
    write({"a.ipynb": (mark + notebook(FLOAT64, "é = 1")).encode(encoding)})
    assert run("--fix", "--no-cache").exit_code == 0
    assert (project / "a.ipynb").read_bytes() == (mark + notebook(FLOAT64_FIXED, "é = 1")).encode(encoding)
