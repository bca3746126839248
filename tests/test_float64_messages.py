"""MLL401 names the user's own variable and model."""

import mllint
from tests.marks import FIXTURES


def reported(case):
    return [(found.path.rpartition("/")[2], found.message) for found in mllint.lint_paths([FIXTURES / "static" / case])]


def test_a_module_that_calls_itself_is_named_by_its_class():
    assert reported("MLL401-lightning-wired-in-main") == [
        ("model.py", "float64 `rows` enters `Pricer`, whose weights are float32")
    ]


def test_the_argument_is_named_wherever_the_call_has_it():
    names = [message.split()[1] for _, message in reported("MLL401-initial-state-and-attention-keys")]
    assert names[:2] == ["`state`", "`memory`"]
