"""What docs/rule-packs.md promises of `mllint.api`."""

import re
from pathlib import Path

import pytest

import mllint
from mllint import api
from mllint.engine import linter
from tests.engine.support import write

PAGE = (Path(__file__).parents[2] / "docs" / "rule-packs.md").read_text("utf-8")
TRAIN = """\
import torch

net = torch.nn.Linear(3, 1)
for step, x in enumerate(batches):
    net(x).sum().backward()
    torch.save(net.state_dict(), "last.pt")
"""
SAVE = 'torch.save(net.state_dict(), "last.pt")'


def findings(monkeypatch, rule, program):
    monkeypatch.setattr(linter, "all_rules", lambda **_: [rule])
    return mllint.lint_source(program)


@pytest.fixture
def example():
    namespace = {}
    exec(re.search(r"## A rule with evidence.*?```python\n(.*?)```", PAGE, re.DOTALL)[1], namespace)
    return namespace["check"]


@pytest.mark.parametrize("backward", ["net(x).sum().backward()", "accelerator.backward(net(x).sum())"])
def test_the_example_reports_with_its_path(monkeypatch, example, backward):
    [found] = findings(monkeypatch, example, TRAIN.replace("net(x).sum().backward()", backward))
    assert (found.code, found.line, [step.line for step in found.related]) == ("ACME201", 6, [4, 5])


def test_the_example_follows_a_helper_in_another_file(monkeypatch, example):
    write({"helpers.py": f"import torch\n\ndef keep(net):\n    {SAVE}\n"})
    [found] = findings(monkeypatch, example, "from helpers import keep\n" + TRAIN.replace(SAVE, "keep(net)"))
    assert (found.path, found.line) == ("helpers.py", 4)


@pytest.mark.parametrize(
    ("old", "new"),
    [(SAVE, f"if step % 100 == 0: {SAVE}"), (f"    {SAVE}", SAVE), ("net.state_dict()", "unknown")],
)
def test_the_example_is_silent_without_each_premise(monkeypatch, example, old, new):
    assert findings(monkeypatch, example, TRAIN.replace(old, new)) == []


def test_every_export_is_documented():
    assert [name for name in api._STABLE if not re.search(rf"[`@]{name}\b", PAGE)] == []


def test_every_documented_attribute_exists(monkeypatch):
    @api.rule("TST1", "probe", api.Severity.ERROR)
    def probe(module):
        [call] = module.calls_to("torch.save")
        holders = {"module": module, "call": call, "site": call, "value": call.result}
        holders |= {"flow": api.flow, "syntax": api.syntax, "codemods": api.codemods}
        documented = re.findall(rf"`({'|'.join(holders)})\.(\w+)", PAGE)
        yield api.Finding(call, str([name for holder, name in documented if not hasattr(holders[holder], name)]))

    assert [found.message for found in findings(monkeypatch, probe, TRAIN)] == ["[]"]
