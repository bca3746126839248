"""Questions about a module that its own index cannot settle, answered by astroid.

astroid is confined here. It gets the text that we read, builds it without transforms or delayed attribute
assignment, and may load no other module, so it cannot run the project's code or enter site-packages.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from astroid import nodes
from astroid.exceptions import AstroidImportError
from astroid.manager import AstroidManager
from astroid.rebuilder import TreeRebuilder


def _load_nothing(self: Any, modname: str | None, context_file: str | None = None, use_cache: bool = True) -> Any:
    if modname == "builtins":
        return self.astroid_cache[modname]
    raise AstroidImportError("not loaded: {modname}", modname=modname)


@contextmanager
def _confined() -> Iterator[Any]:
    manager = AstroidManager()
    if "builtins" not in manager.astroid_cache:
        manager.bootstrap()
    # Inference makes its own managers, so the loader is replaced on the class; and put back, for its other users.
    original = AstroidManager.ast_from_module_name
    AstroidManager.ast_from_module_name = _load_nothing
    try:
        yield manager
    finally:
        AstroidManager.ast_from_module_name = original


@lru_cache(maxsize=64)
def star_exports(text: str) -> frozenset[str] | None:
    """Every name that a computed `__all__` may hold, or None when astroid cannot tell."""
    with _confined() as manager:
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
