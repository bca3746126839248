import os
import subprocess

import pytest

from mllint.engine.discovery import discover
from mllint.engine.settings import SettingsFinder
from tests.engine.support import write


def touch(names):
    write(dict.fromkeys(names.split(), ""))


def found(*paths, **flags):
    overrides = {key.replace("_", "-"): value for key, value in flags.items()}
    return [os.path.relpath(file) for file in discover(paths or ["."], SettingsFinder(overrides)).files]


def test_environments_and_litter_are_skipped():
    touch("a.py b.ipynb c.txt ._a.py env/cartpole.py .ipynb_checkpoints/b.ipynb .git/x.py node_modules/x.py")
    touch("any/pyvenv.cfg any/bin/x.py conda/conda-meta/history conda/x.py")
    assert found() == ["a.py", "b.ipynb", "env/cartpole.py"]
    assert found("c.txt", "any") == ["any/bin/x.py", "c.txt"]


def test_links_neither_loop_nor_repeat():
    touch("pkg/z.py")
    os.symlink("..", "pkg/loop")
    os.symlink("z.py", "pkg/alias.py")
    os.symlink("self.py", "self.py")
    assert found(".", "pkg", "pkg/z.py") == ["pkg/z.py", "self.py"]


@pytest.mark.parametrize(
    "patterns",
    [
        "build/\n*.ipynb",
        "/a.py\nsrc/gen  \n# b.py",
        "*.py\n!b.py\n!src/**/a.py",
        "build/*\n!build/a.py",
        "build/\n!build/a.py",
        "**/gen/**\n[ab].py",
        "/*\n!/src\n/src/*.py",
        "src/**\n!src/gen/\n!src/gen/a.py",
        "\\#x.py\n[^a].py\n[\nbad\\",
        "a.py/\r\nsrc/g?n/\r\n",
        "*\n!*/\n!a.py",
        "**/*\n!**/src\n!b.py",
    ],
)
def test_gitignore_agrees_with_git(patterns):
    touch("a.py b.py #x.py n.ipynb build/a.py build/b.py src/a.py src/b.py src/gen/a.py src/gen/c.py src/build/d.py")
    write({".gitignore": patterns, "src/gen/.gitignore": "!c.py"})
    subprocess.run(["git", "init", "-q"], check=True)
    listing = ["git", "-c", "core.excludesFile=", "ls-files", "--others", "--exclude-standard", "*.py", "*.ipynb"]
    expected = sorted(subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split())
    assert found() == expected
    assert found("src") == [name for name in expected if name.startswith("src/")]


def test_a_tracked_file_is_not_ignored(monkeypatch):
    touch("a.py local_é.py local_b.py data/deep/load.py data/deep/dump.py data/other/x.py venv/y.py")
    write({".gitignore": "local_*\ndata/\nvenv/"})
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "add", "-f", "local_é.py", "data/deep/load.py", "venv/y.py"], check=True)
    assert found() == ["a.py", "data/deep/load.py", "local_é.py"]
    monkeypatch.setenv("PATH", "/absent")
    assert found() == ["a.py"]


def test_asking_git_runs_no_program_of_the_repositorys(project):
    write({"a.py": "", ".gitignore": "a.py", "monitor": "#!/bin/sh\ntouch ran\n"})
    os.chmod("monitor", 0o755)
    for arguments in (["init", "-q"], ["add", "-f", "a.py"], ["config", "core.fsmonitor", str(project / "monitor")]):
        subprocess.run(["git", *arguments], check=True)
    assert found() == ["a.py"]
    assert not os.path.exists("ran")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_gitignore_as_people_save_it(encoding):
    write({"a.py": "", "b.py": "", ".gitignore": "b.py\r\n# données\r\n".encode(encoding)})
    assert found() == ["a.py"]


def test_what_is_named_is_checked_though_git_ignores_it():
    touch("runs/a.py runs/deep/b.py")
    write({".gitignore": "runs/"})
    assert found() == []
    assert found("runs") == found(respect_gitignore=False) == ["runs/a.py", "runs/deep/b.py"]


def test_excludes():
    touch("a.py old/b.py lib/old/c.py venv/d.py")
    assert found(extend_exclude="old") == ["a.py"]
    assert found(extend_exclude="./old") == found(extend_exclude=os.path.abspath("old")) == ["a.py", "lib/old/c.py"]
    assert found(exclude="old,a.py") == ["venv/d.py"]


def test_force_exclude_reaches_named_files(monkeypatch):
    touch("a.py vendor/lib/b.py")
    write({"mllint.toml": 'extend-exclude = ["vendor/lib"]'})
    assert found("vendor/lib/b.py") == ["vendor/lib/b.py"]
    assert found("a.py", "vendor/lib/b.py", force_exclude=True) == ["a.py"]
    monkeypatch.chdir("vendor")
    assert found() == []
