"""Turning a variable that a function captures into a parameter."""

from __future__ import annotations

from typing import Any

import libcst as cst

from mllint.codemods.callers import COMPILERS, Callers, add_parameter, find_callers
from mllint.codemods.mutation import changed_path
from mllint.codemods.patch import Patch, make_patch
from mllint.codemods.variables import assignment_of, read_of
from mllint.diagnostics import Safety
from mllint.source.scope import Scope
from mllint.source.syntax import dotted
from mllint.source.tree import Tree

_TAKE_PYTHON_VALUES = frozenset({"flax.nnx.jit", "equinox.filter_jit", "tensorflow.function", "torch.compile"})
_KEEP_SCALARS = _TAKE_PYTHON_VALUES - {"flax.nnx.jit"}
_ARRAY_ATTRIBUTES = frozenset(
    "T astype at dot dtype items keys max mean min ndim params ravel reshape shape size sum transpose values".split()  # noqa: SIM905
)
_NEED_CONCRETE_VALUES = frozenset({"arange", "bool", "eye", "float", "int", "ones", "range", "reshape", "zeros"})
_STATIC_KEYWORDS = frozenset({"axis", "shape", "length", "num", "num_classes", "k"})
_PASS_THROUGH = (cst.BinaryOperation, cst.UnaryOperation, cst.Comparison, cst.ComparisonTarget, cst.Element, cst.Tuple)


def pass_as_argument(
    tree: Tree, name_node: cst.Name, *, title: str = "", safety: Safety = Safety.UNSAFE
) -> Patch | None:
    """Makes an outer variable a parameter of the function that reads it, and passes it at every call."""
    read, name = read_of(tree, name_node), name_node.value
    binders = [tree.parent(binding) for binding in read.bindings]
    if read.owner is None or any(isinstance(b, cst.ImportAlias | cst.FunctionDef | cst.ClassDef) for b in binders):
        return None
    chosen = _function_to_extend(tree, name_node, read.owner)
    if chosen is None:
        return None
    function, callers = chosen
    if not callers.is_complete or not callers.calls:
        return None
    if any(name in scope.declared for scope in tree.scopes[id(function)].descendants()):
        return None
    if any(tree.scope_of(call).owner(name) is not read.owner for call in callers.calls):
        return None
    uses = [use for use in read.owner.uses(name) if tree.contains(function.body, use)]
    if any(changed_path(tree, use) is not None for use in uses):
        return None
    compilers = {wrapper.name for wrapper in callers.wrappers} & COMPILERS
    if not (compilers and compilers <= _KEEP_SCALARS):
        values = (getattr(assignment_of(tree, binding), "value", None) for binding in read.bindings)
        takes_objects = bool(compilers) and compilers <= _TAKE_PYTHON_VALUES
        if any(map(_holds_text, values)) or not all(_can_be_traced(tree, use, takes_objects) for use in uses):
            return None
    changes = add_parameter(tree, function, callers, name, [name] * len(callers.calls))
    if changes is None:
        return None
    return make_patch(safety, title or f"pass `{name}` to `{function.name.value}` as an argument", changes)


def _function_to_extend(tree: Tree, name_node: cst.Name, owner: Scope) -> tuple[cst.FunctionDef, Callers] | None:
    """The outermost compiled function around a read, or else the innermost one."""
    functions = []
    scope: Scope | None = tree.scope_of(name_node)
    while scope is not None and scope is not owner:
        if type(scope.node) is cst.FunctionDef:
            functions.append((scope.node, find_callers(tree, scope.node)))
        scope = scope.parent
    compiled = [pair for pair in functions if any(wrapper.name in COMPILERS for wrapper in pair[1].wrappers)]
    return compiled[-1] if compiled else next(iter(functions), None)


def _holds_text(value: cst.CSTNode | None) -> bool:
    if isinstance(value, cst.Dict | cst.List | cst.Tuple):
        return any(_holds_text(element.value) for element in value.elements)
    return isinstance(value, cst.BaseString | cst.Lambda)


def _can_be_traced(tree: Tree, use: cst.CSTNode, takes_objects: bool) -> bool:
    """Whether a use still works when JAX hands the function a tracer for the value."""
    parent: Any = tree.parent(use)
    if type(parent) is cst.Attribute:
        return takes_objects or parent.attr.value in _ARRAY_ATTRIBUTES
    if type(parent) is cst.Call:
        return takes_objects
    while isinstance(parent, (*_PASS_THROUGH, cst.Subscript)):
        use, parent = parent, tree.parent(parent)
    if type(parent) is cst.Arg:
        callee = getattr(tree.parent(parent), "func", None)
        function = callee.attr.value if type(callee) is cst.Attribute else dotted(callee)
        return function not in _NEED_CONCRETE_VALUES and not (
            parent.keyword and parent.keyword.value in _STATIC_KEYWORDS
        )
    return not isinstance(parent, cst.BooleanOperation | cst.Slice) and getattr(parent, "test", None) is not use
