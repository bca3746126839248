import pytest

from mllint import fix_source, lint_source
from tests.engine.support import FLOAT64, RECOMPILES, codes, notebook, with_comment


@pytest.mark.parametrize(
    "comment",
    [
        "# noqa",
        "#NOQA",
        "# noqa: MLL401",
        "# noqa:E501,MLL401 - the data is small",
        "# type: ignore  # noqa: MLL4",
        "# mllint: ignore",
        "# mllint: ignore[float64-input]",
        "# mllint:ignore[ MLL401, other-pack-rule ]",
    ],
)
def test_suppressed_findings_are_neither_reported_nor_fixed(comment):
    text = with_comment(FLOAT64, 6, comment)
    assert lint_source(text) == []
    assert fix_source(text).text == text
    assert codes(lint_source(text, disable_noqa=True)) == ["MLL401"]


@pytest.mark.parametrize(
    "tail", ["# noqa: E501", "; s = '# noqa'", "# mllint: ignore[]", "# mllint: ignore[MLL401", "# mllint: ignored"]
)
def test_what_does_not_suppress(tail):
    assert codes(lint_source(with_comment(FLOAT64, 6, tail))) == ["MLL401"]


@pytest.mark.parametrize(("line", "expected"), [(4, ["MLL904", "MLL201"]), (5, []), (6, []), (7, [])])
def test_any_line_of_the_statement_will_do(line, expected):
    text = RECOMPILES.replace("print(jax", "print(\n            jax").replace("(batch))", "(batch)\n        )")
    assert codes(lint_source(with_comment(text, line, "# noqa: MLL201"))) == expected


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("# flake8: noqa", []),
        ("#!/usr/bin/env python\r\n  # FLAKE8=NOQA - generated", []),
        ("# flake8: noqa: E501, MLL4", []),
        ("# flake8: noqa: E501", ["MLL401"]),
        ("import os  # flake8: noqa", ["MLL401"]),
        ("'''\n# flake8: noqa\n'''", ["MLL401"]),
    ],
)
def test_flake8s_comment_for_a_whole_file(header, expected):
    assert codes(lint_source(f"{header}\n{FLOAT64}")) == expected
    assert codes(lint_source(f"{header}\n{FLOAT64}", disable_noqa=True)) == ["MLL401"]


def test_skip_file():
    assert lint_source("# mllint: skip-file\n" + FLOAT64 + "x = (") == []
    assert lint_source(notebook(FLOAT64, "# mllint: skip-file"), "nb.ipynb") == []
    assert codes(lint_source(FLOAT64 + "'# mllint: skip-file'")) == ["MLL401"]


@pytest.mark.parametrize("header", ["import torch\n", "import os\n"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x = 1  # noqa: MLL201\r\n", "x = 1\r\n"),
        ("x = 1  # noqa: E501,MLL201,F401\n", "x = 1  # noqa: E501,F401\n"),
        ("x = 1  # noqa: MLL201 - a reason\n", "x = 1  # a reason\n"),
        ("x = 1  # noqa: MLL201  # type: ignore\n", "x = 1  # type: ignore\n"),
        ("x = 1  # why  # mllint: ignore[float64-input, MLL201]", "x = 1  # why"),
        ("# noqa: MLL201\nx = 1\n", "x = 1\n"),
    ],
)
def test_unused_suppression_is_removed(header, before, after):
    result = fix_source(header + before)
    assert (codes(result.fixed), result.text, result.diagnostics) == (["MLL904"], header + after, [])


def test_the_used_part_of_a_comment_stays():
    fixed = fix_source(with_comment(FLOAT64, 6, "# noqa: MLL201, MLL401")).text
    assert fixed == with_comment(FLOAT64, 6, "# noqa: MLL401")


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("import torch  # noqa", {}),
        ("import torch  # noqa: F401, MLL999", {}),
        ("import torch  # noqa: MLL201, MLL904", {}),
        ("import torch  # noqa: MLL201", {"ignore": ["MLL201"]}),
        ("import torch  # noqa: MLL201", {"ignore": ["MLL904"]}),
        ("from .absent import net\nnet(1)  # noqa: MLL401", {}),
        ("import torch\nfrom .absent import net\nnet(torch.ones(1))  # noqa: MLL401", {}),
    ],
)
def test_suppressions_that_cannot_be_judged_are_left(text, settings):
    assert lint_source(text, **settings) == []
