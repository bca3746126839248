"""What the marks in fixtures cannot say of the tracing rules: severities, counts, paths and notebooks."""

import json
import textwrap

import pytest

import mllint
from mllint.engine.linter import Linter
from mllint.engine.settings import Settings


def lint(text, code, **options):
    return mllint.lint_source(textwrap.dedent(text), select=[code], isolated=True, **options)


def lint_notebook(tmp_path, *cells):
    cells = [{"cell_type": "code", "metadata": {}, "outputs": [], "source": cell} for cell in cells]
    text = json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})
    return [found.code for found in Linter(Settings()).lint_text(text, str(tmp_path / "lesson.ipynb")).diagnostics]


PREDICT = """
    import jax

    def predict(w, x):
        return jax.jit(lambda v: w @ v)(x)
"""


def test_an_unseen_caller_makes_a_compile_a_conditional_note():
    [found] = lint(PREDICT, "MLL202")
    assert found.severity == "note"
    assert found.message.startswith("each eager call of `predict` compiles")


def test_a_visible_loop_makes_it_a_warning():
    [found] = lint(PREDICT + "\n    for x in rows:\n        predict(w, x)\n", "MLL202")
    assert found.severity == "warning"


def test_one_visible_call_makes_it_nothing():
    assert lint(PREDICT + "\n    predict(w, x)\n", "MLL202") == []


def test_a_cost_is_reported_once_for_each_hot_call():
    text = """
        import jax

        def residual(f, x, t):
            along_x = jax.grad(f, 0)(x, t)
            along_t = jax.grad(f, 1)(x, t)
            return along_x + along_t

        for x in points:
            residual(wave, x, 0.0)
    """
    [found] = lint(text, "MLL203")
    assert (found.line, [step.line for step in found.related]) == (5, [9, 6])


def test_drawing_and_splitting_says_that_nothing_repeats():
    text = """
        import jax

        def two(key):
            return jax.random.normal(key), jax.random.normal(jax.random.split(key)[0])
    """
    assert lint(text, "MLL507") == []
    [found] = lint(text, "MLL507", preview=True)
    assert "no numbers repeat" in found.message


def test_a_transform_behind_partial_is_named():
    text = """
        import functools, jax

        @functools.partial(jax.jit, donate_argnums=0)
        def magnitude(x):
            return x if x > 0 else -x
    """
    [found] = lint(text, "MLL506")
    assert "under `jax.jit`" in found.message


@pytest.mark.parametrize(
    ("code", "definition", "between"),
    [
        ("MLL506", "def f(x):\n    return x if x > 0 else -x", ""),
        ("MLL505", "def f(x):\n    return x + np.random.normal()", ""),
        ("MLL501", "def f(x):\n    return x + shift", "print(f(1.0))\nshift = 2"),
    ],
)
def test_a_notebook_may_show_a_fault_but_not_build_on_it(tmp_path, code, definition, between):
    start = ("import jax\nimport numpy as np\nshift = 1", f"@jax.jit\n{definition}", between)
    assert lint_notebook(tmp_path, *start, "y = f(1.0)\nprint(y)") == []
    assert lint_notebook(tmp_path, *start, "y = f(1.0)\nnp.save('y', y)") == [code]
