"""What data sets and trees of arrays have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Container, Instance, Value
from mllint.interpreter import containers, dispatch, loops

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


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


def map_tree(run: Run, call: Call) -> Value | None:
    if len(call.args) < 2:
        return None
    function, *trees = call.args

    def on_leaves() -> Value:
        return dispatch.invoke(run, call.node, function, [Value(run, call.node, Op.LEAF_OF, (tree,)) for tree in trees])

    return dispatch.result_of(run, call, Op.TREE_MAP, loops.repeat(run, call.node, None, on_leaves))
