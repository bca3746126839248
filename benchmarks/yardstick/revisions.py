"""A revision of mllint, laid out as an installation that comes first on Python's path."""

import hashlib
import os
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks import corpus
from benchmarks.yardstick.git import export, git

WORKING_TREE = "."


@dataclass
class Revision:
    name: str
    site: Path  # named by its content, so commits that differ only in docs or tests share their results

    def run(self, *arguments: str, cwd: Path, timeout: float | None = None) -> subprocess.CompletedProcess[bytes]:
        command = [sys.executable, "-P", "-m", "mllint", *arguments]
        environment = os.environ | {"PYTHONPATH": str(self.site)}
        return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, timeout=timeout)

    @cached_property
    def has_preview(self) -> bool:
        return b"--preview" in self.run("--help", cwd=self.site).stdout


def install(repository: Path, name: str, folder: Path) -> Revision:
    """`name` is a git revision or WORKING_TREE, which is copied, so that it can be edited during the run."""
    if name == WORKING_TREE:
        pyproject = tomllib.loads((repository / "pyproject.toml").read_text("utf-8"))
        tree = _snapshot(repository, list(_packages(pyproject).values()))
    else:
        tree = git(repository, "rev-parse", "--verify", f"{name}^{{tree}}").decode().strip()
        pyproject = tomllib.loads(git(repository, "show", f"{tree}:pyproject.toml").decode())
    packages = {
        package: git(repository, "rev-parse", f"{tree}:{path}").decode().strip()
        for package, path in _packages(pyproject).items()
    }
    project = pyproject["project"]
    identity = (packages, project["entry-points"], sys.version_info[:2], version("libcst"), version("astroid"))
    site = folder / "revisions" / hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    if not site.is_dir():
        with corpus.building(site) as scratch:
            for package, content in packages.items():
                export(repository, content, (), scratch / package, lambda _: True)
            _write_metadata(project, scratch)
    return Revision("working tree" if name == WORKING_TREE else name, site)


def _packages(pyproject: dict[str, Any]) -> dict[str, str]:
    return dict(pyproject["tool"]["setuptools"]["package-dir"])


def _snapshot(repository: Path, paths: list[str]) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        index = os.path.join(scratch, "index")
        git(repository, "add", "--", *paths, GIT_INDEX_FILE=index)
        return git(repository, "write-tree", GIT_INDEX_FILE=index).decode().strip()


def _write_metadata(project: dict[str, Any], site: Path) -> None:
    """The built-in rules are found through an entry point."""
    folder = site / f"{project['name'].replace('-', '_')}-0.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: 0\n")
    with (folder / "entry_points.txt").open("w") as file:
        for group, entries in project["entry-points"].items():
            print(f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()), sep="\n", file=file)
