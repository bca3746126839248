"""astroid, confined.

It gets the text that we read, builds it without transforms or delayed attribute assignment, and may load no other
module, so it cannot run the project's code or enter site-packages.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from astroid.exceptions import AstroidImportError
from astroid.manager import AstroidManager


def _load_nothing(self: Any, modname: str | None, context_file: str | None = None, use_cache: bool = True) -> Any:
    if modname == "builtins":
        return self.astroid_cache[modname]
    raise AstroidImportError("not loaded: {modname}", modname=modname)


@contextmanager
def confined() -> Iterator[Any]:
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
