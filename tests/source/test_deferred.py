"""A tree whose function bodies are parsed on demand answers as a whole one does."""

import gc
import weakref
from pathlib import Path

import libcst as cst
import pytest

from mllint.source import deferred, syntax
from mllint.source.deferred import deferring_tree
from mllint.source.parsing import parse
from mllint.source.positions import positions
from mllint.source.tree import Tree

CODE = '''\
count = 0
class Net:
    def __init__(self, flag):  # after the header
        # before the body
        """Two
lines."""
        self.flag, self.size = flag, lambda n: n
        # after the body

    def grow(self): self.size = 2
    @property
    def rows(self):
        for row in self.table:
            yield [é for é in row]
                # deeper
def bump():
    global count
    count += 1
def outer():
    @cache
    def inner():
        return count
def continued(): \\
    return 1
def last():
\treturn (count +
1)'''


@pytest.fixture(autouse=True)
def defer_short_bodies(monkeypatch):
    monkeypatch.setattr(deferred, "_SHORTEST", 0)


def described(tree):
    names = [node for node in syntax.walk(tree.module) if id(node) in tree.parents and type(node) is cst.Name]
    places = [(name.value, positions(tree).span(name), type(tree.scope_of(name).node)) for name in names]
    scopes = [(list(s.bindings), list(s.reads), s.declared, s.yields) for s in tree.scope.descendants()]
    return places, scopes, sorted(map(sorted, tree.loop_bindings.values()))


@pytest.mark.parametrize(
    "text", [CODE, CODE.replace("\n", "\r\n"), Path(deferred.__file__).with_name("tree.py").read_text("utf-8")], ids=len
)
def test_names_scopes_and_places_are_those_of_the_whole_tree(text):
    tree = deferring_tree("a.py", text)
    assert len(tree._waiting) >= 3
    assert described(tree) == described(Tree("a.py", text, parse(text)))


def test_a_question_parses_only_the_bodies_that_may_answer_it():
    tree = deferring_tree("a.py", CODE)
    assert len(tree.scope.bindings["count"]) == 2
    assert "missing" not in tree.attribute_reads and "missing" not in tree.attribute_stores
    assert len(tree._waiting) == 3
    assert len(tree.attribute_stores.get("size")) == 2 and len(tree._waiting) == 2
    assert "table" in tree.attribute_reads and len(tree._waiting) == 1
    assert len(tree.scope.uses("count")) == 3 and not tree._waiting


def test_it_is_freed_without_the_cycle_collector():
    tree = deferring_tree("a.py", CODE)
    assert "table" in tree.attribute_reads
    alive = [weakref.ref(part) for part in (tree, *tree.scopes.values())]
    gc.disable()
    try:
        del tree
        assert not any(part() for part in alive)
    finally:
        gc.enable()
