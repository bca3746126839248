"""New names that clash with nothing in the file, nor with the names that its other fixes chose."""

from __future__ import annotations

import builtins
import keyword
import re
from collections.abc import Container, Hashable, Iterator
from itertools import count
from weakref import WeakKeyDictionary

from mllint.source.syntax import dotted
from mllint.source.tree import Tree

BUILTINS = frozenset(vars(builtins))

_CHOSEN: WeakKeyDictionary[Tree, dict[Hashable, Hashable]] = WeakKeyDictionary()


def variable_names(tree: Tree) -> set[str]:
    return {name for scope in tree.scope.descendants() for name in (*scope.bindings, *scope.reads, *scope.declared)}


def means_something_globally(tree: Tree, name: str) -> bool:
    """Whether a new module-level variable of this name would replace or hide something."""
    return (
        name in tree.scope.bindings
        or name in BUILTINS
        or any(name in scope.reads and scope.owner(name) is None for scope in tree.scope.descendants())
    )


def new_variable(tree: Tree, wanted: str, purpose: Hashable) -> str:
    """`wanted`, numbered if need be. The same `purpose` gets the same name again."""
    taken = variable_names(tree) | BUILTINS
    return next(name for name in candidates(wanted, taken) if reserve(tree, name, purpose))


def new_attribute(tree: Tree, wanted: str, class_node: object, purpose: Hashable) -> str:
    taken = {*tree.attribute_stores, *re.findall(r"""\(\s*["'](\w+)["']\s*,""", tree.text)}
    for scope in tree.scope.descendants():
        if scope.is_class:
            taken.update(scope.bindings)
        for read in scope.reads.get("self", ()):
            taken.add((dotted(tree.parent(read)) or "").removeprefix("self."))
    return next(name for name in candidates(wanted, taken) if reserve(tree, (id(class_node), name), purpose))


def reserve(tree: Tree, name: Hashable, purpose: Hashable) -> bool:
    return _CHOSEN.setdefault(tree, {}).setdefault(name, purpose) == purpose


def candidates(wanted: str, taken: Container[str]) -> Iterator[str]:
    stem = re.sub(r"\W+", "_", wanted).rstrip("_")
    stem = re.sub("^_+", "_", stem if stem.isidentifier() else f"value_{stem}".rstrip("_"))
    for number in count(1):
        name = stem if number == 1 else f"{stem}_{number}"
        if name not in taken and not keyword.iskeyword(name):
            yield name
