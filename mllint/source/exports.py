"""Questions about a module that its own index cannot settle, answered by astroid."""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import Any

from astroid import nodes
from astroid.rebuilder import TreeRebuilder

from mllint.source.confined import confined


@lru_cache(maxsize=64)
def star_exports(text: str) -> frozenset[str] | None:
    """Every name that a computed `__all__` may hold, or None when astroid cannot tell."""
    with confined() as manager:
        try:
            return _exports(TreeRebuilder(manager).visit_module(ast.parse(text), "exports", "<exports>", False))
        except Exception:  # syntax newer than this Python, or any of inference's many failures
            return None


def _exports(module: Any) -> frozenset[str]:
    names: set[str] = set()
    for node in module.nodes_of_class((nodes.AssignName, nodes.Attribute)):
        if isinstance(node, nodes.AssignName) and node.name == "__all__":
            is_replaced = isinstance(node.parent, nodes.Assign) and node.parent.parent is module
            names = _strings(node.parent.value) | (set() if is_replaced else names)
        elif isinstance(node, nodes.Attribute) and getattr(node.expr, "name", None) == "__all__":
            names |= _strings(node.parent.args[-1])  # `append`, `extend` and `insert`
    return frozenset(names)


def _strings(expression: Any) -> set[str]:
    found: set[str] = set()
    for value in expression.infer():
        if isinstance(value, nodes.Const):
            found.add(value.value)
        elif isinstance(value, nodes.List | nodes.Tuple):
            found.update(*map(_strings, value.elts))
        else:
            raise ValueError("not a list of strings")
    return found
