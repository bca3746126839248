"""Files as people save them, and files past the limits."""

import os
import sys

import pytest

from mllint import fix_source, lint_paths, lint_source
from mllint.source.errors import SourceError
from mllint.source.limits import MAX_CODE_CHARACTERS
from mllint.source.lines import LineTable, split_lines
from mllint.source.parsing import parse
from tests.engine.support import FLOAT64, FLOAT64_FIXED, RECOMPILES, codes, write

ACCENTED = RECOMPILES + "name = 'café'\n"
SAVED = {
    "bom": ACCENTED.encode("utf-8-sig"),
    "crlf": ACCENTED.replace("\n", "\r\n").encode(),
    "cr": ACCENTED.replace("\n", "\r").encode(),
    "no final newline": ACCENTED.rstrip().encode(),
    "form feed": ACCENTED.replace("\n\n", "\n\f\n").encode(),
    "latin-1": ACCENTED.replace("import jax\n\n", "# -*- coding: latin-1 -*-\nimport jax\n").encode("latin-1"),
    "latin-1 beside the cookie": ACCENTED.replace("import jax\n\n", "# José, coding: latin-1\nimport jax\n").encode(
        "latin-1"
    ),
    "cookie with cr": ACCENTED.replace("import jax\n\n", "# coding: cp1252\nimport jax\n")
    .replace("\n", "\r")
    .encode("cp1252"),
    "bom over a stale cookie": ACCENTED.replace("import jax\n\n", "# coding: ascii\nimport jax\n").encode("utf-8-sig"),
    "emacs cookie": ACCENTED.replace("import jax\n\n", "# coding: utf-8-unix\nimport jax\n").encode(),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_saved_forms_give_the_same_finding(data):
    write({"plain/é.py": ACCENTED, "saved/é.py": data})
    [expected], [found] = lint_paths("plain"), lint_paths("saved")
    assert (found.code, found.line, found.column) == ("MLL201", 5, expected.column)


@pytest.mark.parametrize(
    ("data", "place", "words"),
    [
        (b"x = 1\ny = 'caf\xe9'\n", (2, 9), "0xe9 is not valid UTF-8"),
        (b"#!/bin/python\n# coding: klingon\n", (2, 1), "unknown encoding in `# coding: klingon`"),
        (b"# coding: hex\n", (1, 1), "unknown encoding"),
        ("x = 1\n".encode("utf-16"), (1, 1), "UTF-16"),
        ("x = 1\n".encode("utf-16-le"), (1, 1), "UTF-16"),
    ],
)
def test_undecodable_file(data, place, words):
    write({"a.py": data})
    [found] = lint_paths("a.py")
    assert (found.code, (found.line, found.column)) == ("MLL901", place)
    assert words in found.message


def test_missing_file_and_named_pipe_do_not_stop_the_others():
    write({"c.py": RECOMPILES})
    os.mkfifo("b.py")
    assert codes(lint_paths(["a.py", "b.py", "c.py"])) == ["MLL901", "MLL901", "MLL201"]


@pytest.mark.parametrize("header", ["import os\n", "import torch\n"])
@pytest.mark.parametrize(
    ("code", "place", "words"),
    [
        ("é = '😀' $ 3\n", (2, 9), "unexpected token"),
        ("x =\xa01\n", (2, 4), "U+00A0 NO-BREAK SPACE"),
        ("y = (1,\nz = 2\n", (2, 5), "`(` is never closed"),
        ("print('abc)\n", (2, 7), "closing quote"),
        ("print 'x'\n", (2, 1), "Python 2"),
        ("x = 1\r\ry = = 2\r", (4, 5), "expected an expression"),
        ("x = 1  # \0\n", (2, 10), "NUL"),
        ("%matplotlib inline\n", (2, 1), "expected a statement"),
    ],
)
def test_syntax_errors_are_located(header, code, place, words):
    [found] = lint_source(header + code)
    assert (found.code, (found.line, found.column)) == ("MLL902", place)
    assert words in found.message


ORDINARY = {
    "type parameters": "type Pair[T] = tuple[T, T]\ndef first[T = int](pair: Pair[T]) -> T: ...\n",
    "nested quotes": 'text = f"{table["a"]} {table["("]}"\n',
    "template string": "text = t'{name}'\n",
    "bare except list": "try: pass\nexcept A, B: pass\n",
    "bracketed target": "(x): int = 1\n",
    "adjacent template strings": "text = t'{name}' t' done' t'!'\n",
    "bracketed item": "(d[0]): int = 1\nif d: ((d.a\n)) : int; (e): int\n",
    "lambda after keyword": "x = 1 if y else(lambda: 2)\n",
    "lone backslash": "if x:\n    \\\n    y = 1\n",
    "500 strings": "x = (\n" + "    'text'\n" * 500 + ")\n",
    "500 sums": "x = " + " + ".join(["'text'"] * 500) + "\n",
    "400 elifs": "if x == 0:\n    pass\n" + "elif x == 1:\n    pass\n" * 400,
    "300 calls": "x = y" + ".f()" * 300 + "\n",
    "150 brackets": "x = " + "[" * 150 + "]" * 150 + "\n",
    "long table": "x = [" + "(-1.5, 'a', f(b.c)), " * 2500 + "]\n",
    "polynomial": "x = " + "3*a**2*b**4 - " * 1200 + "1\n",
    "long text": "x = '''" + "(+" * 3000 + "'''\n",
}


@pytest.mark.parametrize("code", ORDINARY.values(), ids=ORDINARY)
def test_unusual_but_valid_code_is_checked(code):
    assert lint_source(code) == []
    [found] = lint_source(code + RECOMPILES)
    assert (found.code, found.line) == ("MLL201", code.count("\n") + 5)


def test_a_bracketed_target_does_not_shift_what_follows():
    header, repeated = "(x): int = 1\n", f"# {FLOAT64.splitlines()[-1]}\n"  # so that no search finds the statement
    assert fix_source(header + FLOAT64 + repeated).text == header + FLOAT64_FIXED + repeated


@pytest.mark.parametrize(
    ("code", "place"),
    [
        ("class A(metaclass=type, *bases): pass\n", (2, 25)),
        (
            "class B(f(a=1, *b), **c): pass\nclass A[T](\n    metaclass=type,\n    *bases,\n):\n    x = 1\ny = 2\n",
            (5, 5),
        ),
    ],
)
def test_valid_code_that_libcst_cannot_parse_is_not_blamed(code, place):
    [found] = lint_source("import torch\n" + code)
    assert (found.code, (found.line, found.column)) == ("MLL901", place)
    assert "valid Python" in found.message


EXCESSIVE = {
    "size": ("x = 1\n" * (MAX_CODE_CHARACTERS // 6 + 1), "2,000,000 characters"),
    "brackets": ("x = " + "[" * 50_000 + "]" * 50_000, "limit of 200"),
    "unclosed brackets": ("x = " + "(\n" * 50_000, "limit of 200"),
    "sum": ("x = " + "a + " * 100_000 + "a", "2,000 chained"),
    "continued sum": ("x = " + "a + \\\n" * 5000 + "a", "2,000 chained"),
    "calls": ("x = y" + ".f()" * 5000, "2,000 chained"),
    "signs": ("x = " + "-" * 100_000 + "1", "2,000 chained"),
    "powers": ("x = " + ("a ** " * 1000 + "-") * 100 + "a", "2,000 chained"),
    "lambdas": ("x = " + "lambda a, b: " * 5000 + "1", "2,000 chained"),
    "strings": ("x = (" + "'a'\n" * 5000 + ")", "2,000 chained"),
    "in an f-string": ("x = f'{" + "(" * 50_000 + "1" + ")" * 50_000 + "}'", "limit of 200"),
    "elifs": ("if x: pass\n" + "elif x: pass\n" * 701, "700 `elif`"),
}


@pytest.mark.parametrize(("code", "limit"), EXCESSIVE.values(), ids=EXCESSIVE)
def test_past_a_limit(code, limit):
    for text in (code, "import torch\n" + code):
        [found] = lint_source(text)
        assert found.code == "MLL901"
        assert limit in found.message


def test_lone_surrogate():
    with pytest.raises(SourceError, match="D800"):
        parse("x = '\ud800'\n")


def test_the_callers_recursion_limit_is_kept():
    before = sys.getrecursionlimit()
    parse(ORDINARY["500 sums"])
    assert sys.getrecursionlimit() == before


def test_lines_end_only_where_python_ends_them():
    text = "a\fb\r\nc\u2028d\re\n"
    assert split_lines(text) == ["a\fb\r\n", "c\u2028d\r", "e\n"]
    table = LineTable(text)
    assert table.position(text.index("d")) == (2, 3)
    assert table.offset(2, 3) == text.index("d")
    assert table.offset(1, 99) == text.index("\r")
