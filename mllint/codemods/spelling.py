"""Codemods that change a word or an operator, and leave the operands where they stand."""

from __future__ import annotations

import libcst as cst

from mllint.codemods import text
from mllint.codemods.patch import Change, Patch, make_patch
from mllint.diagnostics import Safety
from mllint.source.positions import positions
from mllint.source.tree import Tree


def rename_attribute(tree: Tree, node: cst.Attribute, name: str) -> Patch | None:
    end = positions(tree).offsets(node)[1]
    return make_patch(Safety.UNSAFE, f"write `{name}`", [Change(end - len(node.attr.value), end, name)])


def assignment_to_call(tree: Tree, statement: cst.Assign, method: str) -> Patch | None:
    """`x.name = value` becomes `x.method(value)`."""
    target = statement.targets[0].target
    if len(statement.targets) != 1 or type(target) is not cst.Attribute or target.lpar:
        return None
    start, end = text.extent(tree, statement.value)
    name_start = text.end_of(tree, target) - len(target.attr.value)
    changes = [Change(name_start, start, f"{method}("), Change(end, end, ")")]
    return make_patch(Safety.UNSAFE, f"call `{method}`", changes)


def split_with_item(tree: Tree, node: cst.CSTNode) -> Patch | None:
    """`with a and b` becomes `with a, b`. In parentheses of its own, that could be a tuple."""
    changes = []
    while type(node) is cst.BooleanOperation and type(node.operator) is cst.And:
        start, end = text.end_of(tree, node.left), text.start_of(tree, node.right)
        if node.lpar or type(node.right) is cst.BooleanOperation:
            return None
        changes.append(Change(start, tree.text.index("and", start, end) + len("and"), ","))
        node = node.left
    return make_patch(Safety.UNSAFE, "enter each of them", changes) if changes else None
