"""What the models read from a project's other files: YAML configuration, and which Keras it requires."""

import pytest

from mllint.engine.linter import Linter
from mllint.engine.settings import Settings
from mllint.libraries.keras.versions import major_version
from mllint.source.locate import Locator
from mllint.source.project import Imports, Project

NETS = """
import torch
from torch import nn

class Scorer(nn.Module):
    def __init__(self, last):
        super().__init__()
        self.head, self.last = nn.Linear(8, 1), last

    def forward(self, rows):
        return self.last(self.head(rows))
"""
LOOP = """
    criterion = nn.BCEWithLogitsLoss()
    for rows, labels in batches:
        criterion(net(rows), labels).backward()
"""
IMPORTS = (
    "import hydra, numpy, torch, yaml\nfrom omegaconf import OmegaConf\nfrom torch import nn\nfrom nets import Scorer\n"
)
HYDRA = """@hydra.main(config_path="conf", config_name="config")
def main(cfg):
    net = hydra.utils.instantiate(cfg.model)"""
MODEL = "_target_: nets.Scorer\nlast:\n  _target_: torch.nn.{}\n"


def lint(folder, start, files):
    for name, text in {"nets.py": NETS, "train.py": IMPORTS + start + LOOP + "main()\n", **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return Linter(Settings()).lint_file(str(folder / "train.py"))


def codes(result):
    return [found.code for found in result.diagnostics]


@pytest.mark.parametrize(("last", "expected"), [("Sigmoid", ["MLL701"]), ("Identity", [])])
def test_hydra_builds_the_default_of_a_group(tmp_path, last, expected):
    files = {
        "conf/config.yaml": "defaults:\n  - model: small\n  - _self_\n",
        "conf/model/small.yaml": MODEL.format(last),
    }
    result = lint(tmp_path, HYDRA, files)
    assert codes(result) == expected
    assert str(tmp_path / "conf/model/small.yaml") in result.dependencies


def test_the_main_file_overrides_a_group_through_an_interpolation(tmp_path):
    main = "defaults:\n  - model: small\nend: torch.nn.Sigmoid\nmodel:\n  last:\n    _target_: ${end}\n"
    assert codes(
        lint(tmp_path, HYDRA, {"conf/config.yaml": main, "conf/model/small.yaml": MODEL.format("Identity")})
    ) == ["MLL701"]


@pytest.mark.parametrize(("dtype", "expected"), [("float64", ["MLL401"]), ("float32", [])])
def test_a_plain_value_is_known(tmp_path, dtype, expected):
    start = (
        'def main():\n    with open("run.yaml") as file:\n        cfg = yaml.safe_load(file)\n'
        "    net = nn.Linear(8, 1)\n"
        '    net(torch.from_numpy(numpy.zeros(8, dtype=cfg["data"]["dtype"])))'
    )
    assert codes(lint(tmp_path, start, {"run.yaml": f"data:\n  dtype: {dtype}\n"})) == expected


def test_omegaconf_loads_a_named_file(tmp_path):
    start = 'def main():\n    net = hydra.utils.instantiate(OmegaConf.load("net.yaml"))'
    assert codes(lint(tmp_path, start, {"net.yaml": MODEL.format("Sigmoid")})) == ["MLL701"]


@pytest.mark.parametrize(
    "text",
    [
        "model: [",
        "model: !!python/object/apply:os.mkdir [ran]",
        "model: &loop {last: *loop}",
        "- a list",
        "defaults: 3",
    ],
)
def test_a_file_that_is_not_plain_configuration_is_unknown(tmp_path, text, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert codes(lint(tmp_path, HYDRA, {"conf/config.yaml": text})) == []
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("spelled", "file", "text", "version"),
    [
        ("keras", "README.md", "", 3),
        ("tf_keras", "requirements.txt", "keras>=3", 2),
        ("tensorflow.keras", "README.md", "", None),
        ("keras.backend", "README.md", "", None),
        ("tensorflow.keras", "requirements.txt", "tensorflow-gpu==2.3.1", 2),
        ("tensorflow.keras", "requirements.txt", "tensorflow>=2.4  # keras==3", None),
        ("tensorflow.keras", "requirements.txt", "tensorflow>=2.4,<2.16", 2),
        ("tensorflow.keras", "pyproject.toml", 'dependencies = ["tensorflow[and-cuda]>=2.17"]', 3),
        ("keras", "pyproject.toml", 'keras = "^2.11"', 2),
        ("keras", "environment.yml", "dependencies:\n  - keras=2.2.4", 2),
    ],
)
def test_the_keras_version(tmp_path, spelled, file, text, version):
    (tmp_path / file).write_text(text, "utf-8")
    assert major_version(str(tmp_path / "net.py"), {"keras", spelled}, Imports(Project(Locator()))) == version
