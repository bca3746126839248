"""Collecting a model's parameters once, not on every call of a loss."""

from __future__ import annotations

from functools import partial
from typing import Any

import libcst as cst

from mllint.codemods import blocks, text
from mllint.codemods.callers import add_parameter, find_callers
from mllint.codemods.classes import class_of, subclasses
from mllint.codemods.libraries import gives_iterator
from mllint.codemods.names import new_variable
from mllint.codemods.out_of_loop import hoist
from mllint.codemods.patch import Change, Patch, make_patch
from mllint.codemods.references import is_rebound_in
from mllint.codemods.templates import fill
from mllint.codemods.to_init import move_to_init
from mllint.codemods.variables import (
    Read,
    free_reads,
    is_import,
    loops_around,
    method_of_self,
    read_of,
    running_scope,
)
from mllint.diagnostics import Safety
from mllint.queries.module import analysis_of
from mllint.queries.safety import weights
from mllint.source.syntax import LOOPS, dotted, parameters, root
from mllint.source.tree import Tree


def collect_once(
    tree: Tree,
    call: cst.CSTNode,
    loop: cst.CSTNode | None,
    *,
    name: str,
    title: str = "",
    safety: Safety = Safety.UNSAFE,
) -> Patch | None:
    """Binds the weights that a call or an attribute of a model gives once, to a variable, parameter or attribute."""
    access = call.func if type(call) is cst.Call else call
    if type(access) is not cst.Attribute or dotted(access) is None:
        return None
    variable: Any = root(access)
    read = read_of(tree, variable)
    if read.owner is None or is_import(tree, read):
        return None
    module = analysis_of(tree)
    if weights.needs_iterator(module, call):
        return None
    is_complete = partial(weights.is_complete, module, call)
    wrap = "list({0})" if gives_iterator(call) else "{0}"
    title = title or "collect the parameters once"
    if loop is not None:
        return hoist(tree, call, loop, name=name, wrap=wrap, title=title, safety=safety) if is_complete(loop) else None
    if len(free_reads(tree, call)) > 1 or running_scope(read.owner) is not read.owner:
        return None
    if method := method_of_self(tree, read):
        class_node = class_of(tree, method)
        # A subclass's `__init__` adds its layers after this one has run.
        if wrap == "{0}" or not is_complete(class_node) or (access.value is variable and subclasses(tree, class_node)):
            return None
        return move_to_init(tree, call, name=name, wrap=wrap, title=title, safety=safety)
    if read.owner is running_scope(tree.scope_of(call)):
        changes = _collect_in_callers(tree, call, read, wrap, name)
    else:
        is_ready = len(read.bindings) == 1 and is_complete(tree.statement(read.bindings[0]))
        changes = _collect_after_binding(tree, call, read, wrap, name) if is_ready else None
    return None if changes is None else make_patch(safety, title, changes)


def _collect_after_binding(tree: Tree, call: cst.CSTNode, read: Read, wrap: str, name: str) -> list[Change] | None:
    binding = read.bindings[0]
    anchor = tree.statement(binding)
    if not isinstance(anchor, cst.Assign | cst.AnnAssign) or anchor.value is None:
        return None
    if tree.scope_of(binding) is not read.owner:
        return None
    value = fill(tree, anchor, wrap, {"0": call})
    if value is None:
        return None
    name = new_variable(tree, name, (id(binding), value.code(tree)))
    piece = blocks.Piece(f"{name} = {value.code(tree)}")
    return [*blocks.insert(tree, anchor, [piece], after=True), text.replacement(tree, call, name)]


def _collect_in_callers(
    tree: Tree,
    call: cst.CSTNode,
    read: Read,
    wrap: str,
    name: str,
) -> list[Change] | None:
    function = read.owner.node if read.owner else None
    parameter = tree.parent(read.bindings[0])
    if type(function) is not cst.FunctionDef or type(parameter) is not cst.Param or len(read.bindings) > 1:
        return None
    callers = find_callers(tree, function)
    if not callers.is_complete or callers.wrappers or not callers.calls:
        return None
    module = analysis_of(tree)
    if weights.is_called_elsewhere(module, call, callers.global_names):
        return None
    plans = []
    for caller in callers.calls:
        model = _argument_for(function, parameter, caller)
        loop = None if model is None or tree.contains(function, caller) else _stable_loop(tree, model)
        if model is None or loop is None or (value := fill(tree, loop, wrap, {"0": call})) is None:
            return None
        if not weights.is_complete(module, call, loop):
            return None
        receiver = Change(*text.extent(tree, read.node), dotted(model) or "")
        plans.append((loop, value.code(tree, {id(call): text.excerpt(tree, call, changes=[receiver])})))

    parameter_name = new_variable(tree, name, id(call))
    changes = [text.replacement(tree, call, parameter_name)]
    names: dict[tuple[int, str], str] = {}
    scopes = []
    for loop, code in plans:
        if (id(loop), code) not in names:
            # The callers use the parameter's name too, unless one of them needs several lists.
            is_taken = tree.scope_of(loop) in scopes
            variable = new_variable(tree, name, (id(call), id(loop), code)) if is_taken else parameter_name
            scopes.append(tree.scope_of(loop))
            names[id(loop), code] = variable
            changes += blocks.insert(tree, loop, [blocks.Piece(f"{variable} = {code}")])
    passing = add_parameter(tree, function, callers, parameter_name, [names[id(loop), code] for loop, code in plans])
    return None if passing is None else changes + passing


def _argument_for(function: cst.FunctionDef, parameter: cst.Param, call: cst.Call) -> cst.BaseExpression | None:
    """The variable, or chain of attributes, that a call passes for a parameter."""
    if any(argument.star for argument in call.args):
        return None
    positional = [argument for argument in call.args if not argument.keyword]
    found = [argument for argument, taker in zip(positional, parameters(function), strict=False) if taker is parameter]
    found += [argument for argument in call.args if argument.keyword and argument.keyword.value == parameter.name.value]
    return found[0].value if found and dotted(found[0].value) else None


def _stable_loop(tree: Tree, model: cst.BaseExpression) -> cst.CSTNode | None:
    """The outermost loop around a variable in which it stays the same model."""
    reads = free_reads(tree, model)
    loops = (loop for loop in reversed(loops_around(tree, model)) if type(loop) in LOOPS)
    return next((loop for loop in loops if reads and not is_rebound_in(tree, reads, loop)), None)
