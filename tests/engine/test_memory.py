"""The command keeps the cycle collector off, and relies on this to free the trees that it has dropped."""

import gc
import weakref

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
