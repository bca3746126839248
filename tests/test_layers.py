"""What import-linter cannot check: where library names may stand, and what a rule may import."""

import ast
import re
from pathlib import Path

import pytest

from mllint.libraries.catalogue import built_in_packages
from mllint.source.ecosystem import FRAMEWORKS

ROOT = Path(__file__).parent.parent
LIBRARIES = (built_in_packages() | FRAMEWORKS | {"tf", "jnp", "np", "linen", "nnx"}) - {"typing_extensions", "rich"}
WITHOUT_LIBRARIES = sorted(file for folder in ("interpreter", "engine") for file in ROOT.glob(f"mllint/{folder}/*.py"))


def words_in_code(text):
    """Of names and strings. Comments and docstrings may give examples."""
    tree = ast.parse(text)
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if not (isinstance(node, ast.Constant) and id(node) in docstrings):
            spelled = " ".join(value for _, value in ast.iter_fields(node) if isinstance(value, str)).lower()
            yield from re.findall(r"\w+", spelled) + re.findall(r"[a-z]+", spelled)


def test_a_library_is_seen_in_a_name_or_a_string_but_not_in_a_docstring():
    assert set(words_in_code('"""keras"""\njax_x64 = name == "torch.jit"')) & LIBRARIES == {"jax", "torch"}


@pytest.mark.parametrize("file", WITHOUT_LIBRARIES, ids=lambda file: f"{file.parent.name}/{file.name}")
def test_the_interpreter_and_the_engine_name_no_library(file):
    assert set(words_in_code(file.read_text("utf-8"))) & LIBRARIES == set()


def test_rules_import_nothing_of_the_interpreter_or_the_engine():
    forbidden = re.compile(r"^\s*(?:from|import) mllint\.(?:interpreter|engine|compat|frontends|report)\b", re.M)
    assert [file.name for file in ROOT.glob("rules/*/*.py") if forbidden.search(file.read_text("utf-8"))] == []
