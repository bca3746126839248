"""What data sets and trees of arrays have in common."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Container, Instance, Value
from mllint.interpreter import containers, dispatch, loops

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_MOST_LEAVES = 8


def map_leaves(run: Run, node: cst.CSTNode, value: Value, change: Callable[[Value], Value], depth: int = 0) -> Value:
    if type(value) is not Container or depth > 3:
        return change(value)
    if value.kind == "dict":
        entries = {key: map_leaves(run, node, item, change, depth + 1) for key, item in (value.entries or {}).items()}
        return containers.make_dict(run, node, entries)
    if value.items is None:
        return change(value)
    row = containers.make(run, node, "tuple", [map_leaves(run, node, i, change, depth + 1) for i in value.items])
    row.fields = value.fields
    return row


def dataset(run: Run, call: Call, library: str, element: Value | None) -> Value:
    result = Instance(run, call.node, Op.INSTANCE, call.values)
    result.role, result.library, result.element = Role.DATASET, library, element
    result.call, result.name = call, call.name
    result.row = run.libraries.names.row("tensorflow.data.Dataset") if library == "tf.data" else call.row
    return result


def _count_leaves(tree: Value, depth: int = 0) -> float:
    """Infinite unless the whole structure is known."""
    if type(tree) is not Container:
        return 1 if tree.is_array or tree.is_python_number else inf
    is_whole = tree.kind in ("dict", "list", "tuple") and tree.element is None and tree.op is Op.CONTAINER and depth < 3
    return (is_whole and sum(_count_leaves(part, depth + 1) for part in tree.contents())) or inf


def _map_known_tree(run: Run, call: Call, function: Value, tree: Value) -> Value:
    if type(tree) is not Container:
        return dispatch.invoke(run, call.node, function, [tree])
    if tree.kind == "dict":
        entries = {key: _map_known_tree(run, call, function, part) for key, part in (tree.entries or {}).items()}
        return containers.make_dict(run, call.node, entries)
    row = containers.make(run, call.node, tree.kind, [_map_known_tree(run, call, function, p) for p in tree.contents()])
    row.fields = tree.fields
    return row


def map_tree(run: Run, call: Call) -> Value | None:
    if len(call.args) < 2:
        return None
    function, *trees = call.args

    if len(trees) == 1 and not call.kwargs and type(trees[0]) is Container and _count_leaves(trees[0]) <= _MOST_LEAVES:
        each = partial(_map_known_tree, run, call, function, trees[0])
        return loops.repeat(run, call.node, None, each)

    def on_leaves() -> Value:
        return dispatch.invoke(run, call.node, function, [Value(run, call.node, Op.LEAF_OF, (tree,)) for tree in trees])

    return dispatch.result_of(run, call, Op.TREE_MAP, loops.repeat(run, call.node, None, on_leaves))
