"""Reading and binding variables."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import libcst as cst

from mllint.domain.context import Frame
from mllint.domain.events import Read, Write
from mllint.domain.ops import Op
from mllint.domain.values import Class, External, Function, ProjectModule, Value
from mllint.interpreter import modules, statements
from mllint.interpreter.joins import join
from mllint.source.stars import BUILTINS

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_KEYWORDS = {"None": None, "True": True, "False": False}
_DEFINITIONS = frozenset({External, Function, Class, ProjectModule})
_LAZY_STATEMENTS = frozenset({cst.FunctionDef, cst.ClassDef, cst.Assign, cst.AnnAssign})


def literal(run: Run, node: cst.CSTNode, constant: Any) -> Value:
    value = Value(run, node, Op.LITERAL)
    value.constant, value.is_literal = constant, True
    value.library, value.dtype = "python", type(constant).__name__
    return value


def read(run: Run, node: cst.Name) -> Value:
    name, context = node.value, run.context
    value = context.frame.variables.get(name)
    if value is not None:
        return value
    if name in _KEYWORDS:
        return literal(run, node, _KEYWORDS[name])
    owner = context.frame.owner(name)
    if owner is None:
        return _unbound(run, node)
    value = owner.variables.get(name) or variable(run, owner, name)
    if type(value) not in _DEFINITIONS and owner.activation is not context.activation:
        run.record.reads.append(Read(run, node, owner, name, value))
    return value


def _unbound(run: Run, node: cst.Name) -> Value:
    name, module = node.value, run.frames[run.context.frame.tree.path]
    if name not in module.variables:
        found = modules.star_imported(run, module, name, set()) if module.tree.star_imports else None
        if found is None and name in BUILTINS:
            found = modules.external(run, f"builtins.{name}")
        module.variables[name] = found or _unknown(run, module, node)
    return module.variables[name]


def _unknown(run: Run, frame: Frame, node: cst.CSTNode) -> Value:
    value = Value(run, node, Op.UNKNOWN)
    value.context = frame.lazy_context or (run.top if frame is run.frame else run.context)
    return value


def variable(run: Run, frame: Frame, name: str) -> Value:
    """A frame's variable. Imports, and all names of lazy frames, are evaluated on first use."""
    if name in frame.variables:
        return frame.variables[name]
    bindings, tree = frame.scope.bindings[name], frame.tree
    # The placeholder ends import cycles and self-reference.
    placeholder = frame.variables[name] = _unknown(run, frame, bindings[0])
    values = []
    for binding in bindings:
        parent = tree.parent(binding)
        if type(parent) is cst.ImportAlias:
            values.append(modules.imported(run, tree, parent))
        elif frame.lazy_context is not None:
            statement = tree.statement(binding)
            if type(statement) not in _LAZY_STATEMENTS or tree.scope_of(statement) is not frame.scope:
                values.append(placeholder)
                continue
            outer, run.context = run.context, frame.lazy_context
            statements.execute(run, statement)
            run.context = outer
            if type(statement) is cst.FunctionDef and frame.scope.is_class:
                values = []  # overloads and property setters: the last definition stands
            if type(statement) is not cst.AnnAssign or statement.value is not None:
                values.append(frame.variables[name])
    value = frame.variables[name] = join(run, values) if values else placeholder
    return value


def bind(run: Run, node: cst.Name, value: Value, *, augments: bool = False) -> None:
    name, frame = node.value, run.context.frame
    if name not in frame.scope.bindings:
        frame = frame.owner(name) or frame
    bind_in(run, frame, name, node, value).augments = augments


def bind_in(run: Run, frame: Frame, name: str, node: cst.CSTNode, value: Value) -> Write:
    write = Write(run, node, frame, name, value)
    write.previous = frame.variables.get(name)
    run.record.writes.append(write)
    # A lazy definition happened long before the branch that first reads it, so that branch must not undo it.
    run.store(frame.variables, name, value, run.time if run.context is frame.lazy_context else frame.time)
    return write
