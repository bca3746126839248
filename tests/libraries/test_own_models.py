"""Users' own library models: the documented example, the entry point, wrong files, the cache and drafts."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from mllint.frontends.cli import command
from mllint.libraries.catalogue import Catalogue, built_in, built_in_packages

PAGE = (Path(__file__).parents[2] / "docs" / "libraries.md").read_text("utf-8")
PROGRAM, MODEL, SETTING, _ = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write({"train.py": PROGRAM, "acme.toml": MODEL, "pyproject.toml": SETTING})
    return tmp_path


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, "utf-8")


def run(*arguments):
    return CliRunner().invoke(command, ["-j1", *arguments])


def codes(*arguments):
    return re.findall(r"MLL\d+", run(*arguments).stdout)


def test_the_documented_model_makes_a_rule_work(project):
    assert codes("--isolated", "train.py") == []
    assert codes("train.py") == ["MLL602"]


def test_the_cache_follows_the_model(project):
    assert codes("train.py") == ["MLL602"]
    write({"acme.toml": MODEL.replace('event = "clip", ', "")})
    assert codes("train.py") == []


def test_a_model_saved_with_a_bom_and_crlf_reads_the_same(project):
    Path("acme.toml").write_bytes(MODEL.replace("\n", "\r\n").encode("utf-8-sig"))
    assert codes("train.py") == ["MLL602"]


def test_a_file_that_imports_only_the_described_package_is_analysed(project):
    program = "import acme\n\nclass Net(acme.layers.Block):\n    def __init__(self):\n        super().__init__()\n"
    write({"net.py": program + "        self.heads = [acme.layers.Head(), acme.layers.Head()]\n"})
    assert codes("net.py") == ["MLL304"]


def test_an_entry_point_finds_the_model_without_importing_its_package(project, monkeypatch):
    write(
        {
            "site/acme_lint/__init__.py": "raise SystemExit('imported')",
            "site/acme_lint/model.toml": MODEL,
            "site/acme_lint-1.0.dist-info/entry_points.txt": "[mllint.libraries]\nacme = acme_lint\n",
        }
    )
    monkeypatch.syspath_prepend(project / "site")
    assert codes("--isolated", "train.py") == ["MLL602"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            '[class."a.B"]\nrun = { event = "backwards" }',
            "class `a.B`: member `run`: `backwards` is no event; use one of backward",
        ),
        ('[class."a.B"]\nbase = "a.Missing"', "class `a.B`: no model has the base class `a.Missing`"),
        ('[class."a.B"]\nbase = "a.B"', "class `a.B`: no model has the base class `a.B`"),
        ('[class."a.B"]\nhas_weights = true', "class `a.B`: unknown key `has_weights`"),
        ('[function]\n"a.f" = { consumes = 0 }', "function `a.f`: `consumes` must be a string"),
        ('[function]\n"a.f" = { calls = "0,fn" }', "function `a.f`: `calls` must name an argument"),
        ('[function]\n"a.f" = { returns = "a.Missing" }', "function `a.f`: no model has the class `a.Missing`"),
        ('[function]\n"a.f" = { transform = { traces = "yes" } }', "function `a.f`: `traces` must be a boolean"),
        ('[function]\n"a.f" = "pure"', "function `a.f`: must be a table"),
        ("[class.a.B]", "class `a`: give the qualified name in quotes"),
        ("[functions]", "unknown section `functions`"),
        ("[function", "Expected ']'"),
    ],
)
def test_a_wrong_model_exits_2_and_names_the_row(project, text, complaint):
    write({"acme.toml": text})
    result = run("train.py")
    assert result.exit_code == 2
    assert f"acme.toml: {complaint}" in result.stderr


def test_a_missing_model_exits_2(project):
    Path("acme.toml").unlink()
    result = run("train.py")
    assert (result.exit_code, "acme.toml: No such file" in result.stderr) == (2, True)


@pytest.mark.parametrize("folder", sorted({*built_in_packages(), "python", "shared"}))
def test_every_built_in_model_passes_the_same_checks(folder):
    assert built_in(folder)
    for file in built_in(folder):
        Catalogue().check(file)


def test_a_draft_has_re_exports_subclasses_and_signatures_and_runs_nothing(project):
    write(
        {
            "lib/acme/__init__.py": "open('ran', 'w')\nfrom .layers import *\nfrom ._io import read as read_table",
            "lib/acme/_io.py": "def read(path, dtype=None, *, cache=True): ...",
            "lib/acme/broken.py": "def (",
            "lib/acme/layers/__init__.py": "from .blocks import Head",
            "lib/acme/layers/blocks.py": "from torch import nn\n\nclass _Base(nn.Module):\n"
            "    def __init__(self, width, depth=1): ...\n\nclass Head(_Base):\n    def reset(self, seed): ...",
        }
    )
    result = run("--draft-library", "lib/acme")
    assert (result.exit_code, "broken.py" in result.stderr, Path("ran").exists()) == (0, True, False)
    write({"acme.toml": result.stdout})
    drafted = Catalogue(["acme.toml"])
    assert drafted.resolve("acme.layers.blocks.Head") == "acme.Head"
    assert drafted.resolve("acme._io.read") == "acme.read_table"
    assert drafted.row("acme.Head").ancestors == ("torch.nn.Module",)
    assert drafted.row("acme.Head").parameters == ("width", "depth")
    assert '"acme.Head.reset" = "seed"' in result.stdout
    assert '"acme.read_table" = "path dtype"' in result.stdout


def test_a_draft_of_something_else_exits_2(project):
    assert run("--draft-library", "nowhere").exit_code == 2


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("torch.nn.modules.linear.Linear", "torch.nn.Linear"),
        ("torch.optim.adagrad.Adagrad", "torch.optim.Adagrad"),
        ("torch.autograd.variable.Variable", "torch.autograd.Variable"),
        ("tensorflow.keras.layers.Dense", "keras.layers.Dense"),
        ("flax.linen.linear.Dense", "flax.linen.Dense"),
    ],
)
def test_any_import_path_leads_to_a_built_in_row(path, name):
    assert Catalogue().resolve(path) == name
