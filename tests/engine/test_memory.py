"""The command keeps the cycle collector off, and relies on this to free the trees that it has dropped."""

import gc
import weakref

from mllint.source import project
from mllint.source.locate import Locator
from mllint.source.parsing import parse
from mllint.source.tree import Tree

NESTED = "class Net:\n    def forward(self, rows):\n        return [lambda: row for row in rows]\n"


def test_a_dropped_tree_is_freed_without_the_cycle_collector():
    tree = Tree("net.py", NESTED, parse(NESTED))
    scopes = [weakref.ref(scope) for scope in tree.scope.descendants()]
    gc.disable()
    try:
        del tree
        assert [scope() for scope in scopes] == [None] * 5
    finally:
        gc.enable()


def test_imports_larger_than_the_limit_are_parsed_once_and_dropped_when_no_file_wants_them(tmp_path, monkeypatch):
    monkeypatch.setattr(project, "_MOST_SPARE_CHARACTERS", len(NESTED))
    shared = [tmp_path / f"shared{number}.py" for number in range(4)]
    for file in shared:
        file.write_text(NESTED, "utf-8")
    files, trees = project.Project(Locator()), set()
    for number in range(3):
        files.tree(f"model{number}.py", NESTED)
        trees.update(files.imported_tree(str(file)) for file in shared)
    assert len(trees) == len(shared)

    alive = weakref.WeakSet(trees)
    del trees
    for number in range(30):
        files.tree(f"other{number}.py", NESTED)
    assert len(alive) == 1
