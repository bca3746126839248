"""Each way of installing gives a mllint that works far from the checkout, with no framework."""

import re
import shutil
import sys
import zipfile

from tests.frontends.support import ROOT, run, snapshot_repository, succeed

FOOTGUNS = ["MLL101", "MLL201", "MLL302", "MLL401", "MLL501"]


def check_installation(requirement, folder):
    succeed(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    scripts = folder / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
    python = shutil.which("python", path=scripts)
    succeed(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", requirement, cwd=folder)

    project = shutil.copytree(ROOT / "examples", folder / "project")
    result = run(scripts / "mllint", cwd=project)
    assert result.returncode == 1, result.stderr
    assert sorted(re.findall(r"^footguns.py:\d+:\d+: (MLL\d+) ", result.stdout, re.MULTILINE)) == FOOTGUNS
    assert succeed(scripts / "mllint-lsp", "--version", cwd=project).startswith("mllint-lsp ")


def test_a_wheel_holds_every_module_and_lints_a_project(tmp_path):
    source = tmp_path / "source"
    snapshot_repository(source)
    modules = {file.relative_to(source).as_posix() for file in source.glob("*/**/*.py")}
    modules |= {file.relative_to(source).as_posix() for file in source.glob("mllint/libraries/*/*.toml")}
    succeed(sys.executable, "-m", "pip", "wheel", "--no-deps", source, cwd=tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name.replace("mllint_rules/", "rules/") for name in archive.namelist() if ".dist-info" not in name}
    assert packed == modules | {"mllint/py.typed"}
    check_installation(wheel, tmp_path)


def test_an_install_from_a_git_url_lints_a_project(tmp_path):
    snapshot_repository(tmp_path / "source")
    check_installation(f"git+{(tmp_path / 'source').as_uri()}", tmp_path)
