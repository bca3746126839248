"""Turning a variable that a function captures into a parameter."""

from __future__ import annotations

import libcst as cst

from mllint.codemods.callers import Callers, add_parameter, find_callers
from mllint.codemods.names import BUILTINS, candidates
from mllint.codemods.patch import Change, Patch, make_patch
from mllint.codemods.variables import read_of
from mllint.diagnostics import Safety
from mllint.queries.module import analysis_of
from mllint.queries.safety import arguments
from mllint.source.positions import positions
from mllint.source.scope import Scope
from mllint.source.tree import Tree


def pass_as_argument(
    tree: Tree,
    name_node: cst.Name,
    *,
    title: str = "",
    safety: Safety = Safety.UNSAFE,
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
    scopes = tree.scopes[id(function)].descendants()
    if any(name in scope.declared for scope in scopes):
        return None
    if any(tree.scope_of(call).owner(name) is not read.owner for call in callers.calls):
        return None
    uses = [use for use in read.owner.uses(name) if tree.contains(function.body, use)]
    if not arguments.can_pass(analysis_of(tree), uses, callers.global_names):
        return None
    parameter = name
    if name != name.lower():
        taken = {other for scope in scopes for other in (*scope.bindings, *scope.reads)}
        parameter = next(candidates(name.lower(), taken | BUILTINS))
    values = [parameter if tree.contains(function.body, call) else name for call in callers.calls]
    changes = add_parameter(tree, function, callers, parameter, values)
    if changes is None:
        return None
    changes += [Change(*positions(tree).offsets(use), parameter) for use in uses if parameter != name]
    return make_patch(safety, title or f"pass `{name}` to `{function.name.value}` as an argument", changes)


def _function_to_extend(tree: Tree, name_node: cst.Name, owner: Scope) -> tuple[cst.FunctionDef, Callers] | None:
    """The outermost compiled function around a read, or else the innermost one."""
    functions = []
    scope: Scope | None = tree.scope_of(name_node)
    while scope is not None and scope is not owner:
        if type(scope.node) is cst.FunctionDef:
            functions.append((scope.node, find_callers(tree, scope.node)))
        scope = scope.parent
    compiled = [pair for pair in functions if pair[1].is_compiled]
    return compiled[-1] if compiled else next(iter(functions), None)
