import json

import pytest

from mllint import fix_source, lint_paths, lint_source
from mllint.diagnostics import Diagnostic, Edit, Fix, Safety, Severity
from mllint.engine.fixing import settle
from mllint.source.document import Document
from tests.engine.support import FLOAT64, REBUILDS, RECOMPILES, codes, notebook, run, write

SETUP = "import numpy as np\nimport torch\nfrom torch import nn\nnet = nn.Linear(3, 1)"
USE = "print(net(torch.from_numpy(np.zeros((2, 3)))))"
FIXED_USE = "print(net(torch.from_numpy(np.zeros((2, 3))).float()))"
MARKDOWN = {"cell_type": "markdown", "source": ["# Títle\n", USE]}


def places(text):
    return [(found.code, found.cell, found.line) for found in lint_source(text, "nb.ipynb")]


def test_names_flow_across_cells_and_every_cell_counts():
    write({"nb.ipynb": notebook(SETUP, MARKDOWN, "x = 1\n" + USE)})
    assert run().stdout.startswith("nb.ipynb:cell 3:2:")
    [found] = lint_paths(".")
    assert (found.code, {related.cell for related in found.related} - {1}) == ("MLL401", {3})


@pytest.mark.parametrize(
    "before",
    [
        "%matplotlib inline",
        "!echo it's (fine \\\n  really",
        "files = !ls\nfirst, *rest = %sx ls",
        "for i in range(2):\n    !echo {i}\n    %time x = 1",
        "net?\n??np.zeros\nnp.*load*?",
        "%%time",
        "# comment\n%%capture out\n%env A=1",
        "pip install -q torch\ncd ..",
        "await ready()",
        "%ls\nx = (7\n% 2\n!= 1)\ny = '''\n%time\n!a\n'''",
    ],
)
def test_ipython_syntax(before):
    assert places(notebook(SETUP, f"{before}\n{USE}")) == [("MLL401", 2, before.count("\n") + 2)]


@pytest.mark.parametrize("prefix", ["%time ", "    ", ">>> ", "In [3]: "])
def test_columns_and_fixes_survive_a_prefix(prefix):
    [plain], [shifted] = (lint_source(notebook(SETUP, cell), "nb.ipynb") for cell in (USE, prefix + USE))
    assert shifted.column == plain.column + len(prefix)
    assert fix_source(notebook(SETUP, prefix + USE), "nb.ipynb").text == notebook(SETUP, prefix + FIXED_USE)


@pytest.mark.parametrize(
    "cell",
    [
        "%%bash\n" + USE,
        "# note\n%%writefile a.py\n" + USE,
        {"cell_type": "raw", "source": USE},
        {"cell_type": "code", "source": "SELECT * FROM t", "metadata": {"vscode": {"languageId": "sql"}}},
        {"cell_type": "code", "source": None},
        {"cell_type": "code"},
        None,
    ],
)
def test_cells_without_python_are_skipped(cell):
    assert places(notebook(SETUP, cell, USE)) == [("MLL401", 3, 1)]


@pytest.mark.parametrize("metadata", [{"language_info": {"name": "R"}}, {"kernelspec": {"name": "julia-1.9"}}])
def test_other_kernels_are_skipped(metadata):
    assert places(json.dumps(json.loads(notebook("x <- c(1:3")) | {"metadata": metadata})) == []


def test_a_broken_cell_hides_nothing():
    text = notebook(SETUP, "%ls\nx = (", "'''", USE)
    assert places(text) == [("MLL902", 2, 2), ("MLL902", 3, 1), ("MLL401", 4, 1)]
    assert fix_source(text, "nb.ipynb").text == text.replace(USE, FIXED_USE)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"cells": [', "not valid JSON"),
        ("[]", "no list of `cells`"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ('{\n<<<<<<< HEAD\n"cells": []}', "merge conflict"),
        ("[" * 200_000, "JSON"),
    ],
    ids=["cut short", "no cells", "pointer", "conflict", "deep"],
)
def test_not_a_notebook(text, words):
    [found] = lint_source(text, "nb.ipynb")
    assert found.code == "MLL901"
    assert words in found.message


def old_format(*inputs):
    cells = [{"cell_type": "code", "language": "python", "input": source} for source in inputs]
    return json.dumps({"nbformat": 3, "worksheets": [{"cells": cells}]}, indent=1)


BODY = f"# café / 😀\n{USE}\nx = 1"
LAYOUTS = {
    "jupyter": notebook(SETUP, MARKDOWN, BODY).encode(),
    "minified": notebook(SETUP, BODY, indent=None, separators=(",", ":")).encode(),
    "escaped": notebook(SETUP, BODY, ensure_ascii=True).replace("/", "\\/").encode(),
    "windows": notebook(SETUP, BODY, indent="\t").replace("\n", "\r\n").encode("utf-8-sig"),
    "crlf in cells": notebook(SETUP, BODY.replace("\n", "\r\n")).encode(),
    "string source": notebook(SETUP, {"cell_type": "code", "source": BODY, "outputs": [{"source": 1e3}]}).encode(),
    "format 3": old_format(SETUP, BODY.splitlines(keepends=True)).encode(),
    "format 2": old_format(SETUP.splitlines(), BODY.splitlines()).encode(),
}


@pytest.mark.parametrize("data", LAYOUTS.values(), ids=LAYOUTS)
def test_a_fix_changes_only_its_own_bytes(project, data):
    write({"nb.ipynb": data})
    assert run("--fix").exit_code == 0
    head, _, tail = data.rpartition(USE.encode())
    assert (project / "nb.ipynb").read_bytes() == head + FIXED_USE.encode() + tail


def test_added_lines_take_the_layout_of_their_neighbours():
    fixed = fix_source(notebook(MARKDOWN, "%%time\n" + REBUILDS), "nb.ipynb").text
    assert fixed == notebook(MARKDOWN, "%%time\n" + fix_source(REBUILDS).text) != notebook(MARKDOWN, REBUILDS)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (Edit(1, 1, 1, 1, "import x\n"), {1: "%%time\nimport x\na = 1"}),
        (Edit(3, 1, 3, 1, "import x\n"), {1: "%%time\na = 1\nimport x"}),
        (Edit(4, 1, 4, 1, "import x\n"), {2: "import x\n!ls\nb = 2"}),
        (Edit(5, 1, 6, 1, ""), {2: "!ls\n"}),
        (Edit(4, 1, 5, 1, ""), {}),
        (Edit(2, 1, 5, 2, "c"), {}),
        (Edit(7, 1, 7, 1, "import x\n"), {}),
    ],
    ids=["under a header", "end of cell", "start of cell", "last line", "a magic", "two cells", "indented cell"],
)
def test_edits_at_the_edges_of_cells(edit, expected):
    sources = {1: "%%time\na = 1", 2: "!ls\nb = 2", 3: "  c = 3"}
    fix = Fix(Safety.SAFE, "", (edit,))
    placed = Document(sources).place(Diagnostic("T1", "t", Severity.NOTE, "", "", "nb", 2, 1, 2, 2, fix=fix))
    assert settle(sources, lambda now: [placed] if now == sources else [], False).sources == sources | expected


@pytest.mark.parametrize(
    "header",
    [
        "# %% [markdown]\n# Title\n\n# %%\n# %matplotlib inline\n",
        "# %%\n%matplotlib inline\nfiles = !ls\n",
        "# Databricks notebook source\n# MAGIC %pip install jax\n\n# COMMAND ----------\n",
    ],
)
def test_notebooks_saved_as_scripts(header):
    [found] = lint_source(header + RECOMPILES)
    assert (found.code, found.cell, found.line) == ("MLL201", None, header.count("\n") + 5)
    fixed = fix_source((header + FLOAT64).replace("\n", "\r\n")).text
    assert fixed == (header + FLOAT64).replace(USE, FIXED_USE).replace("\n", "\r\n")


def test_the_last_statement_of_each_cell_is_known():
    assert Document({1: "a\nb  # shown\n\n# end", 3: "c"}).cell_ends == {2, 6}
    assert Document({None: "# %%\na\nb\n\n# %%\nc\n"}).cell_ends == {3, 6}


JUPYTEXT = "# ---\n# jupyter:\n#   jupytext:\n#     text_representation:\n#       format_name: {}\n# ---\n\n"
TENSOR = "import torch\nx = torch.ones(3)\n"


@pytest.mark.parametrize(
    ("script", "is_displayed"),
    [
        (JUPYTEXT.format("light") + TENSOR + "x.to('cuda')\n\n# Some prose\n\nprint(x)\n", True),
        (JUPYTEXT.format("light") + TENSOR + "x.to('cuda')\nprint(x)\n", False),
        (JUPYTEXT.format("percent") + "# %%\n" + TENSOR + "x.to('cuda')\n\nprint(x)\n", False),
        ("# +\n" + TENSOR + "\nx.to('cuda')\n# -\nprint(x)\n", True),
        ("# +\n" + TENSOR + "# -\n\nx.to('cuda')\n\nprint(x)\n", True),
        ("# + tags=[]\n" + TENSOR + "x.to('cuda')\n\nprint(x)\n# -\n", False),
        ("# + a bias\n" + TENSOR + "x.to('cuda')\n\nprint(x)\n", False),
        (TENSOR + "x.to('cuda')\n\nprint(x)\n", False),
    ],
)
def test_a_light_script_displays_the_last_line_of_a_cell(script, is_displayed):
    assert codes(lint_source(script)) == ([] if is_displayed else ["MLL606"])


@pytest.mark.parametrize(
    "line", ["x: list = !ls", "d['a=b'] = !ls", "d[f(a=1)], e = %who_ls", "x: T['#'] = !echo it's"]
)
def test_any_target_can_take_a_magics_result(line):
    assert codes(lint_source(notebook(f"{line}\n{FLOAT64}"), "nb.ipynb")) == ["MLL401"]


def test_an_empty_file_is_a_new_notebook():
    assert codes(lint_source("", "Untitled.ipynb")) == []
