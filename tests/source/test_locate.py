"""Finding first-party modules, and deciding which files need analysis."""

import os

import pytest

from mllint.source.locate import Locator
from mllint.source.reach import Reach
from tests.engine.support import write


def find(importer, module, level=0, **options):
    path = Locator(**options).find(os.path.abspath(importer), module, level).path
    return path and os.path.relpath(path)


@pytest.mark.parametrize(
    ("importer", "module", "level", "expected"),
    [
        ("scripts/train.py", "helper", 0, "scripts/helper.py"),
        ("scripts/train.py", "top", 0, "top.py"),
        ("scripts/train.py", "pkg", 0, "src/pkg/__init__.py"),
        ("scripts/train.py", "pkg.sub.deep", 0, "src/pkg/sub/deep.py"),
        ("scripts/train.py", "loose", 0, "loose"),
        ("scripts/train.py", "loose.part", 0, "loose/part.py"),
        ("scripts/train.py", "top.anything", 0, None),
        ("scripts/train.py", "json", 0, None),
        ("scripts/train.py", "jax", 0, None),
        ("src/pkg/sub/deep.py", "torch", 2, "src/pkg/torch.py"),
        ("src/pkg/sub/deep.py", "", 2, "src/pkg/__init__.py"),
        ("src/pkg/__init__.py", "torch", 0, None),
    ],
)
def test_find(importer, module, level, expected):
    names = "pyproject.toml top.py scripts/helper.py loose/part.py jax/notes.txt"
    write(dict.fromkeys([*names.split(), "src/pkg/__init__.py", "src/pkg/torch.py", "src/pkg/sub/deep.py"], ""))
    assert find(importer, module, level) == expected


def test_src_setting_and_overlays():
    write({"libs/shared.py": "old"})
    assert find("a.py", "shared") is None
    assert find("a.py", "shared", src=["libs"]) == "libs/shared.py"
    overlays = {os.path.abspath("unsaved.py"): "x = 1", os.path.abspath("libs/shared.py"): "new"}
    assert find("a.py", "unsaved", overlays=overlays) == "unsaved.py"
    assert Locator(overlays=overlays).read(os.path.abspath("libs/shared.py")) == "new"


def test_an_installed_package_sees_only_itself():
    write(dict.fromkeys(["site-packages/a/__init__.py", "site-packages/a/x.py", "site-packages/b/__init__.py"], ""))
    assert find("site-packages/a/__init__.py", "a.x") == "site-packages/a/x.py"
    assert find("site-packages/a/__init__.py", "b") is None


def test_failed_probes_are_listed():
    missing = Locator().find(os.path.abspath("a.py"), "data").missing
    assert {os.path.abspath("data"), os.path.abspath("data.py")} <= set(missing)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import os, torch.nn as nn", True),
        ("import os; from flax import nnx", True),
        ("try: import timm\nexcept ImportError: pass", True),
        ("import os, \\\r\n    jax", True),
        ("def f():\r    import tensorflow_probability", True),
        ("tf = pytest.importorskip('tensorflow')", True),
        ("if reimport: import torch", True),
        ("import middle", True),
        ("from pkg import (  # (sic)\n    plain,\n    nets,\n)", True),
        ("from.pkg.nets import*", True),
        ("import numpy, sklearn  # not torch", False),
        ("from pkg import plain", False),
        ("from . import torchless", False),
        ("import ring_a", False),
    ],
)
def test_reach(code, expected):
    write(
        {
            "middle.py": "import ring_a\nimport pkg.nets",
            "ring_a.py": "import ring_b",
            "ring_b.py": "import ring_a",
            "pkg/__init__.py": "",
            "pkg/plain.py": "import os",
            "pkg/nets.py": "import torch",
        }
    )
    reach = Reach(Locator())
    own = reach.scan(os.path.abspath("main.py"), code)
    assert (own.uses_ml or reach.leads_to_ml(own.files)) == expected
    assert reach.closure(os.path.abspath("main.py"), own).uses_ml == expected


@pytest.mark.parametrize(
    ("folder", "module", "expected"),
    [
        ("speech-main", "speech.utils.audio", "speech-main/utils/audio.py"),
        ("speech-main", "speech", "speech-main/__init__.py"),
        ("speech-main", "other.utils.audio", None),
        ("torch-main", "torch.utils.audio", None),
    ],
)
def test_a_repository_that_is_itself_the_package(folder, module, expected):
    write({f"{folder}/{name}": "" for name in ("setup.py", "__init__.py", "train.py", "utils/audio.py")})
    assert find(f"{folder}/train.py", module) == expected
