"""A rule pack written against 0.1.0 keeps working. `released/rules` is that release's own rules, kept as a sample."""

import json
import re
import sys
from importlib import import_module
from pathlib import Path

import pytest

from mllint import api, compat  # noqa: F401  (loading any other pack imports it)
from mllint.engine import linter, registry
from mllint.engine.settings import Settings
from tests import marks

RELEASED = Path(__file__).parent / "released"
NAMES = json.loads((RELEASED / "api_names.json").read_text("utf-8"))
CODES = sorted(
    re.findall(r'@rule\(\s*"(MLL\d+)"', "".join(f.read_text("utf-8") for f in RELEASED.glob("rules/*/*.py")))
)


@pytest.mark.parametrize("export", NAMES)
def test_every_released_name_is_there(export):
    holder = getattr(api, export)
    assert [name for name in NAMES[export].split() if not hasattr(holder, name)] == []


def test_a_star_import_gives_every_released_name():
    scope = {}
    exec("from mllint.api import *", scope)
    assert set(NAMES) <= set(scope)


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pack")
    for file in (RELEASED / "rules").rglob("*.py"):
        copy = folder / "old_rules" / file.relative_to(RELEASED / "rules")
        copy.parent.mkdir(parents=True, exist_ok=True)
        renamed = re.sub(r'"MLL(\d+)", "(?=[a-z])', r'"MLL\1", "old-', file.read_text("utf-8"))
        copy.write_text(renamed.replace('"MLL', '"OLD'), "utf-8")
    sys.path.insert(0, str(folder))
    import_module("old_rules")
    sys.path.remove(str(folder))
    return registry._load_pack("old_rules")


@pytest.mark.parametrize("code", CODES)
def test_each_released_rule_runs_as_a_pack_and_reports(code, pack, monkeypatch, tmp_path):
    [rule] = [rule for rule in pack if rule.code == code.replace("MLL", "OLD")]
    monkeypatch.setattr(linter, "all_rules", lambda **_: [rule._replace(default=True)])
    bad = re.search(r"Bad:\s+```python\n(.*?)    ```", rule.doc, re.DOTALL)[1]
    program = re.sub(r"(?m)^    ", "", marks.MARK.sub("", bad))
    found = linter.Linter(Settings()).lint_text(program, str(tmp_path / "train.py")).diagnostics
    assert {finding.code for finding in found} == {rule.code}, found
