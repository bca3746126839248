"""`--coverage` tells code that is clean from code that was not understood."""

import json
from pathlib import Path

import pytest

from tests.engine.support import notebook, run, write

TRAIN = """\
import fancy, torch

net = torch.nn.Linear(3, 1)
optimizer = torch.optim.SGD(net.parameters())
loader = torch.utils.data.DataLoader(range(9))

for x in loader:
    loss = torch.sum(net(x))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    fancy.log(loss.item())
"""
LOST = TRAIN.replace("torch.sum", "fancy.loss")
FUNCTION = """\
import torch

def train(net, optimizer, loader):
    for x in loader:
        optimizer.zero_grad()
        net(x).sum().backward()
        optimizer.step()
"""


def coverage(program=None, *arguments):
    write({} if program is None else {"train.py": program})
    return json.loads(run("--coverage", "--format=json", *arguments).stdout)


def reasons(unit):
    return [(gap["reason"], gap["line"]) for gap in unit["gaps"]]


def test_a_plain_loop_is_understood_whatever_logs_beside_it():
    [unit] = coverage(TRAIN)
    assert (unit["kind"], unit["line"], unit["understood"]) == ("training loop", 7, True)
    assert unit["recognised"] == {"model": "net", "loss": "loss", "optimizer": "optimizer", "data": "loader"}


@pytest.mark.parametrize(
    ("old", "new", "gap"),
    [
        ("torch.sum", "fancy.loss", ("unknown library", 8)),
        ("torch.utils.data.DataLoader", "fancy.Loader", ("unknown library", 7)),
        ("range(9))\n", "range(9))\nfancy.wrap(optimizer)", ("unknown library", 6)),
        ("range(9))\n", "range(9))\nglobals()['hook'](net)", ("escape", 6)),
    ],
)
def test_each_loss_of_track_is_placed_and_says_what_helps(old, new, gap):
    [unit] = coverage(TRAIN.replace(old, new))
    assert reasons(unit) == [gap]
    assert "model file" in unit["gaps"][0]["help"]


def test_a_call_that_is_not_followed_is_a_budget():
    chain = "".join(f"def f{n}(x):\n    return f{n + 1}(x)\n" for n in range(80)) + "def f80(x):\n    return x\n"
    [unit] = coverage(chain + TRAIN.replace("torch.sum", "f0"))
    assert {reason for reason, _ in reasons(unit)} == {"budget"}


def test_what_the_help_advises_closes_the_gaps():
    [unit] = coverage(FUNCTION)
    assert sorted(gap["help"].split()[1] for gap in unit["gaps"]) == ["`loader`", "`net`", "`optimizer`"]
    annotated = "net: torch.nn.Module, optimizer: torch.optim.Optimizer, loader: torch.utils.data.DataLoader"
    assert reasons(*coverage(FUNCTION.replace("net, optimizer, loader", annotated))) == []
    write({"main.py": "from train import train\n" + TRAIN.partition("for x")[0] + "train(net, optimizer, loader)\n"})
    assert reasons(*coverage(FUNCTION)) == []


def test_traced_steps_and_hand_overs():
    [unit] = coverage("import fancy, jax\n\n@jax.jit\ndef step(x):\n    return fancy.f(x)\n")
    assert (unit["kind"], unit["line"], reasons(unit)) == ("traced step", 4, [("unknown library", 5)])
    [unit] = coverage("import fancy, torch\nfancy.Trainer(torch.nn.Linear(1, 1)).run()\n")
    assert (unit["kind"], unit["understood"]) == ("hand-over", False)


def test_notebooks_the_cache_and_standard_input():
    write({"n.ipynb": notebook(*LOST.rsplit("\n\n", 1))})
    [unit] = cold = coverage()
    assert [(place["cell"], place["line"]) for place in (unit, *unit["gaps"])] == [(2, 1), (2, 2)]
    assert coverage() == cold
    assert "stdin:7:5: training loop: partly" in run("--coverage", "-", stdin=LOST).stdout


def test_the_summary_tells_clean_from_not_understood_from_the_cache_too():
    write({"train.py": TRAIN})
    assert run("--format=full").stderr == "Checked 1 file: no findings.\n"
    write({"train.py": LOST})
    for _ in range(2):
        assert "no findings, but 1 of 1 training loops and steps not fully understood" in run("--format=full").stderr


def test_the_documented_example():
    write({"train.py": LOST})
    page = (Path(__file__).parents[2] / "docs" / "cli.md").read_text("utf-8")
    assert f"$ mllint --coverage train.py\n{run('--coverage').stdout}```" in page


def test_a_broken_file_and_wrong_flags_are_not_passed_over():
    write({"train.py": "def ("})
    result = run("--coverage")
    assert (result.exit_code, "MLL902" in result.stderr) == (1, True)
    assert run("--coverage", "--fix").exit_code == run("--coverage", "--format=sarif").exit_code == 2
