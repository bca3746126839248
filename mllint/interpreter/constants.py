"""Which constants decide a branch. One that the file itself assigns does not: it is a switch that its author flips."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.values import Instance, Value

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_MOST_STORES = 12


def is_known(run: Run, node: cst.CSTNode, value: Value) -> bool:
    """Whether the expression surely gives `value.constant`: a literal, or a passed one that nothing replaces."""
    if not value.is_sure or value.is_literal:
        return value.is_literal
    frame = run.context.frame
    if type(node) is cst.Name:
        bindings = frame.scope.bindings.get(node.value, ())
        return len(bindings) == 1 and type(frame.tree.parent(bindings[0])) is cst.Param
    if type(node) is cst.Attribute and type(node.value) is cst.Name:
        owner = frame.variables.get(node.value.value)
        return type(owner) is Instance and _is_set_once(run, owner, node.attr.value)
    return False


def _is_set_once(run: Run, instance: Instance, name: str) -> bool:
    """Whether only one plain statement of a constructor sets the attribute, in the files that have the object."""
    cls = instance.cls
    if cls is None or cls.has_unknown_base or instance.member_row(name) is not None or name.startswith("train"):
        return False  # a base class may change it, as a model's does its mode
    trees = dict.fromkeys((run.tree, run.context.frame.tree, *(ancestor.tree for ancestor in cls.lineage)))
    stores = [(tree, store) for tree in trees for store in tree.attribute_stores.get(name, ())[:_MOST_STORES]]
    if not stores or len(stores) >= _MOST_STORES:
        return False
    own = 0
    for tree, store in stores:
        line = tree.parent(tree.statement(store))
        block = line and tree.parent(line)
        method = block and tree.parent(block)
        if type(method) is not cst.FunctionDef or method.name.value != "__init__" or type(store.value) is not cst.Name:
            return False
        own += any(ancestor.node is tree.enclosing(method, cst.ClassDef) for ancestor in cls.lineage)
    return own == 1 and run.record.escapes.first(instance) is None
