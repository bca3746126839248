"""Skipping libcst's node validation leans on its private parts, and must reach no further than our own parse."""

from concurrent.futures import ThreadPoolExecutor

import libcst
import pytest

from mllint.source import validation
from mllint.source.errors import SourceError
from mllint.source.parsing import parse


def test_parsed_nodes_are_not_validated(monkeypatch):
    validated = []
    monkeypatch.setattr(libcst.Name, "_validate", lambda node: validated.append(node.value))
    parse("ours\n")
    libcst.parse_module("theirs\n")
    assert validated == ["theirs"]


def test_other_threads_are_still_validated():
    with validation.skipped(), ThreadPoolExecutor() as pool:
        assert libcst.Name("not a name").value == "not a name"
        assert isinstance(pool.submit(libcst.Name, "not a name").exception(), libcst.CSTValidationError)


@pytest.mark.parametrize(
    "code",
    [
        "try: pass\nexcept: pass\nexcept A: pass\n",
        "try: pass\nelse: pass\n",
        "x = 'a' b'c'\n",
        "f(a=1, b)\n",
        "f(**a, *b)\n",
        "def f(a=1, b): pass\n",
        "def f(*): pass\n",
        "def f(*a=1): pass\n",
        "import a,\n",
        "global a,\n",
        "with a, : pass\n",
        "x = f'{a!z}'\n",
        "from import a\n",
        "from a import (*)\n",
        "from a import ()\n",
    ],
)
def test_syntax_errors_are_still_found(code):
    with pytest.raises(SourceError) as raised:
        parse(code)
    assert raised.value.code == "MLL902"
