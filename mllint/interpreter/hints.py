"""What annotations and defaults say about a value that is otherwise unknown."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.context import Context, Frame
from mllint.domain.ops import Op
from mllint.domain.values import Class, External, Value
from mllint.interpreter import classes, expressions
from mllint.source import syntax

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_TRANSPARENT = ("Optional", "Final", "ClassVar", "Annotated")
_COLLECTIONS = ("list", "sequence", "iterable", "collection")
_PYTHON_TYPES = ("int", "float", "bool", "str")


def _is_transparent(node: cst.Subscript) -> bool:
    return (syntax.dotted(node.value) or "").endswith(_TRANSPARENT)


def _alternatives(node: cst.BaseExpression) -> Iterator[cst.BaseExpression]:
    if type(node) is cst.BinaryOperation:
        yield from _alternatives(node.left)
        yield from _alternatives(node.right)
    elif type(node) is cst.Subscript:
        first = node.slice[0].slice
        if _is_transparent(node) and type(first) is cst.Index:
            yield from _alternatives(first.value)
        else:
            yield node.value
    elif type(node) is cst.SimpleString:
        first_name, *rest = parts = node.raw_value.split(".")
        if all(part.isidentifier() for part in parts):
            spelled: cst.BaseExpression = cst.Name(first_name)
            for part in rest:
                spelled = cst.Attribute(spelled, cst.Name(part))
            yield spelled
        else:
            yield node
    elif type(node) is not cst.Name or node.value != "None":
        yield node


def annotated_type(run: Run, annotation: cst.BaseExpression, frame: Frame) -> Value | None:
    """The one class that an annotation names, None aside."""
    options = list(_alternatives(annotation))
    if len(options) != 1 or syntax.dotted(options[0]) is None:
        return None
    outer, run.context = run.context, frame.lazy_context or Context(frame)
    found = expressions.evaluate(run, options[0])
    run.context = outer
    return found


def describe(run: Run, value: Value, annotation: cst.BaseExpression, frame: Frame) -> Value | None:
    """Add the annotation's facts to `value`, and return the annotated class."""
    found = annotated_type(run, annotation, frame)
    if type(found) is External:
        if found.name.removeprefix("builtins.") in _PYTHON_TYPES:
            value.typed("python", found.name.removeprefix("builtins."))
        elif (row := found.row) is not None and row.array is not None:
            value.library = row.array
        elif row is not None and row.is_class:
            value.name, value.row = found.name, row
            value.role, value.library = (row.kind.role, row.kind.library) if row.kind else (None, None)
    elif type(found) is Class and found.instance_role is not None:
        value.role, value.library = found.instance_role, found.library
    return found


def parameter(run: Run, node: cst.Param, frame: Frame) -> Value:
    """The value of a parameter that no visible caller passes."""
    value = Value(run, node.name, Op.PARAMETER)
    if isinstance(node.default, cst.Integer | cst.Float | cst.SimpleString):
        value.default_constant = node.default.evaluated_value
    if node.annotation is not None:
        found = describe(run, value, node.annotation.annotation, frame)
        if type(found) is Class and (instance := classes.example(run, found)) is not None:
            return instance
        if type(found) is External and found.name.rpartition(".")[2].lower() in _COLLECTIONS:
            value.element = _listed_object(run, node.annotation.annotation, frame)
    elif type(node.default) is cst.Float:
        value.typed("python", "float")
    return value


def _listed_object(run: Run, annotation: cst.BaseExpression, frame: Frame) -> Value | None:
    """For `list[Callback]`, an object of that first-party class."""
    whole = next(
        (node for node in syntax.walk(annotation) if type(node) is cst.Subscript and not _is_transparent(node)), None
    )
    first = whole.slice[0].slice if type(whole) is cst.Subscript else None
    listed = annotated_type(run, first.value, frame) if type(first) is cst.Index else None
    return classes.example(run, listed) if type(listed) is Class else None


def describe_field(run: Run, value: Value, cls: Class, name: str) -> None:
    for ancestor in cls.lineage:
        for binding in ancestor.frame.scope.bindings.get(name, ()):
            statement = ancestor.frame.tree.parent(binding)
            if type(statement) is cst.AnnAssign and ancestor.frame.parent is not None:
                describe(run, value, statement.annotation.annotation, ancestor.frame.parent)
                return
