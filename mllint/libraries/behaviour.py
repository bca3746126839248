"""Answers the interpreter from the libraries' hooks, then their rows, then what they have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.context import Context
from mllint.domain.events import Call, Write
from mllint.domain.facts import ROLE
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.rows import Row, Trait
from mllint.domain.values import Instance, Transformed, Value
from mllint.interpreter import dispatch, names
from mllint.libraries import hooks
from mllint.libraries.catalogue import Catalogue
from mllint.libraries.shared import (
    arrays,
    conventions,
    dtypes,
    effects,
    fields,
    losses,
    models,
    promotion,
    shapes,
    transforms,
)

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_PACKAGES = {"tf": "tensorflow", "tf.data": "tensorflow", "tf.Module": "tensorflow", "linen": "flax", "nnx": "flax"}
"""For the values of `Value.library` that are not a package's name."""


def _function_node(call: Call) -> cst.BaseExpression | None:
    return call.node.func if type(call.node) is cst.Call and call.written is call else None


class Behaviour:
    def __init__(self, names: Catalogue) -> None:
        self.names = names

    def _library_of(self, value: Value) -> str:
        """A value can belong to a library that the code never names, so this loads its hooks."""
        library = value.library or ""
        self.names.files(_PACKAGES.get(library, library))
        return library

    def call_function(self, run: Run, call: Call) -> Value | None:
        hook = hooks.handles.get(call.name) or (call.row and hooks.handles.get(call.row.name))
        result = (hook and hook(run, call)) or effects.apply(run, call)
        namespace, _, last = call.name.rpartition(".")
        if result is None and (library := self.names.array_library(namespace)):
            return arrays.call_function(run, call, library, last)
        return result

    def call_object(self, run: Run, call: Call, callee: Value) -> Value | None:
        if type(callee) is Transformed:
            return transforms.apply(run, call, callee)
        if callee.role is Role.MODEL:
            return models.call_model(run, call, callee)
        if callee.role is Role.LOSS:
            return losses.call_loss_object(run, call, callee)
        if callee.role is Role.OPTIMIZER:
            dispatch.note_method(run, call, callee, "__call__")
            return dispatch.result_of(run, call)
        hook = callee.call and hooks.handles_calls_of.get(callee.call.name)
        is_instance = type(callee) is Instance and callee.member_row("__call__")
        if hook is None and (is_instance or self._member_by_name(callee, _function_node(call), "__call__")):
            dispatch.note_method(run, call, callee, "__call__")
            return self.call_method(run, call, callee)
        return hook(run, call, callee) if hook else None

    def call_method(self, run: Run, call: Call, receiver: Value) -> Value | None:
        written = _function_node(call) if call.method == "__call__" else call.receiver_node
        row = (
            receiver.member_row(call.method)
            or self._member_by_name(receiver, written, call.method)
            or self.names.convention(call.method)
        )
        dispatch.note_row(run, call, row)
        own = row and hooks.handles.get(row.name)
        general = hooks.handles_methods_of.get((self._library_of(receiver), receiver.role))
        return (
            (own and own(run, call))
            or effects.apply(run, call)
            or (models.call_method(run, call, receiver) if receiver.role is Role.MODEL else None)
            or (general and general(run, call, receiver))
            or conventions.call_method(run, call, receiver)
            or (arrays.call_method(run, call, receiver) if type(receiver) is not Instance else None)
            or self._call_pipeline(run, call, receiver)
        )

    def _member_by_name(self, value: Value, written: cst.CSTNode | None, member: str) -> Row | None:
        if type(value) is not Value or value.role is not None or value.library is not None:
            return None
        name = written.attr if type(written) is cst.Attribute else written
        own = name.value.lstrip("_") if type(name) is cst.Name else ""
        row = self.names.class_called((own, *(f".{read}" for read in value.members or ())))
        return row and row.members.get(member)

    def _call_pipeline(self, run: Run, call: Call, receiver: Value) -> Value | None:
        if type(receiver) is Instance or not conventions.is_pipeline_map(call, receiver):
            return None
        self.names.files("tensorflow")
        return hooks.handles["tensorflow.data.Dataset.map"](run, call)

    def describe_instance(self, run: Run, instance: Value) -> None:
        if instance.role is Role.MODEL:
            instance.dtype = dtypes.default_dtype(run)

    def describe_attribute(self, run: Run, value: Value, owner: Value, name: str) -> None:
        value.row = owner.member_row(name)
        if value.row is not None and value.row.value is not None:
            effects.describe(run, value, value.row.value)
        if hook := hooks.handles_attributes_of.get(self._library_of(owner)):
            hook(run, value, owner, name)
        fields.describe(run, value, owner, name)

    def note_attribute_write(self, run: Run, write: Write, owner: Value) -> None:
        name, value = write.key, write.value
        if hook := hooks.handles_attribute_writes_to.get(owner.name):
            hook(run, owner, name, value)
        if owner.is_frame and name not in ("columns", "index"):
            self.write_column(run, owner, names.literal(run, write.node, name), value)
        if name == "requires_grad" and owner.is_array and value.constant is True:
            run.set_fact(owner, ROLE, Role.PARAMETER, write)

    def describe_item(self, run: Run, item: Value, owner: Value, index: Value) -> None:
        if hook := hooks.handles_items_of.get(owner.library or ""):
            hook(run, item, owner, index)
        else:
            shapes.describe_item(item, owner, index)

    def subscript(self, run: Run, owner: Value, index: Value, node: cst.CSTNode) -> Value | None:
        if "." not in owner.name or (hook := hooks.handles_items_of.get(owner.name)) is None:
            return None
        item = Value(run, node, Op.ITEM, (owner, index))
        hook(run, item, owner, index)
        return item

    def write_column(self, run: Run, frame: Value, index: Value, value: Value) -> None:
        hooks.handles_item_writes_to[self._library_of(frame)](run, frame, index, value)

    def describe_arithmetic(self, run: Run, result: Value, in_place: bool) -> None:
        promotion.describe_arithmetic(run, result, in_place)

    def enter(self, run: Run, manager: Value, inner: Context) -> bool:
        call = manager.call
        if call is not None and call.has(Trait.GRADIENTS_OFF):
            inner.no_grad = True
        elif call is not None and call.has(Trait.SWITCHES_GRADIENTS):
            inner.no_grad = call.constant(0, "mode", True) is not True
        elif call is not None and call.has(Trait.RUNS_ON_HOST):
            inner.trace, inner.transforms = None, ()
        elif manager.role is Role.TAPE:
            inner.tape = manager
        else:
            return manager.role is not None or (call is not None and bool(call.name or call.row))
        return True

    def unseen_argument(self, run: Run, call: Call, value: Value, position: int | None, name: str) -> Value:
        return transforms.unseen_argument(run, call, value, position, name)
