"""Rewrites that rules offer as fixes. Each takes the tree first and returns a `Patch`, or None where it is not valid.

A codemod sees to syntax and to scopes. One that moves code asks `mllint.queries.safety` what that does to values.

A codemod's module loads on first use, so a run without findings pays for none of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mllint.codemods.arguments import pass_as_argument
    from mllint.codemods.constants import mark_final
    from mllint.codemods.expressions import add_keyword, as_list, assign_result, rename_method, replace_call, rewrite
    from mllint.codemods.out_of_loop import hoist
    from mllint.codemods.patch import Patch, combine
    from mllint.codemods.spelling import assignment_to_call, rename_attribute, split_with_item
    from mllint.codemods.statements import insert_after, insert_before, move_after, move_before
    from mllint.codemods.to_init import move_to_init, property_to_init
    from mllint.codemods.to_module import hoist_to_module
    from mllint.codemods.weight_lists import collect_once

__all__ = [
    "Patch",
    "add_keyword",
    "as_list",
    "assign_result",
    "assignment_to_call",
    "collect_once",
    "combine",
    "hoist",
    "hoist_to_module",
    "insert_after",
    "insert_before",
    "mark_final",
    "move_after",
    "move_before",
    "move_to_init",
    "pass_as_argument",
    "property_to_init",
    "rename_attribute",
    "rename_method",
    "replace_call",
    "rewrite",
    "split_with_item",
]

_MODULES = {
    "arguments": ("pass_as_argument",),
    "weight_lists": ("collect_once",),
    "constants": ("mark_final",),
    "expressions": ("add_keyword", "as_list", "assign_result", "rename_method", "replace_call", "rewrite"),
    "out_of_loop": ("hoist",),
    "patch": ("Patch", "combine"),
    "spelling": ("assignment_to_call", "rename_attribute", "split_with_item"),
    "statements": ("insert_after", "insert_before", "move_after", "move_before"),
    "to_init": ("move_to_init", "property_to_init"),
    "to_module": ("hoist_to_module",),
}

if not TYPE_CHECKING:

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
