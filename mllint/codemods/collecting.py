"""Collecting a model's parameters once, not on every call of a loss."""

from __future__ import annotations

from typing import Any

import libcst as cst

from mllint.codemods import blocks, text
from mllint.codemods.callers import add_parameter, find_callers
from mllint.codemods.classes import class_of, family, instance_reads, subclasses
from mllint.codemods.imports import qualified
from mllint.codemods.mutation import REGISTRARS, changed_path, writes_to
from mllint.codemods.names import new_variable
from mllint.codemods.out_of_loop import changes_during, hoist
from mllint.codemods.patch import Change, Patch, make_patch
from mllint.codemods.templates import fill
from mllint.codemods.to_init import move_to_init
from mllint.codemods.variables import (
    Read,
    comes_before,
    free_reads,
    is_import,
    loops_around,
    method_of_self,
    name_assigned,
    read_of,
    running_scope,
)
from mllint.diagnostics import Safety
from mllint.source.syntax import LOOPS, dotted, parameters, root, walk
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
    """Binds `model.parameters()`, `model.vars()` or `model.trainable_variables` once, where the model is complete."""
    access = call.func if type(call) is cst.Call else call
    if type(access) is not cst.Attribute or dotted(access) is None or _is_used_as_iterator(tree, call):
        return None
    variable: Any = root(access)
    read = read_of(tree, variable)
    if read.owner is None or is_import(tree, read):
        return None
    # Objax's collection and Keras's list can be read again as they are.
    wrap = "list({0})" if call is not access and access.attr.value != "vars" else "{0}"
    is_built_late = call is access
    title = title or "collect the parameters once"
    if loop is not None:
        if is_built_late and not _is_built_before(tree, access.value, tree.statement(loop)):
            return None
        return hoist(tree, call, loop, name=name, wrap=wrap, title=title, safety=safety)
    if len(free_reads(tree, call)) > 1 or running_scope(read.owner) is not read.owner:
        return None
    if method := method_of_self(tree, read):
        if is_built_late or wrap == "{0}" or (access.value is variable and _grows_after_init(tree, method)):
            return None
        return move_to_init(tree, call, name=name, wrap=wrap, title=title, safety=safety)
    if read.owner is running_scope(tree.scope_of(call)):
        changes = _collect_in_callers(tree, call, read, wrap, name)
    else:
        changes = _collect_after_binding(tree, call, read, wrap, name)
    return None if changes is None else make_patch(safety, title, changes)


def _collect_after_binding(tree: Tree, call: cst.CSTNode, read: Read, wrap: str, name: str) -> list[Change] | None:
    binding, *changes = writes_to(tree, read)
    anchor = tree.statement(binding)
    if changes or not isinstance(anchor, cst.Assign | cst.AnnAssign) or anchor.value is None:
        return None
    if tree.scope_of(binding) is not read.owner:
        return None
    if type(call) is cst.Attribute and not _builds_at_once(tree, anchor):
        return None
    value = fill(tree, anchor, wrap, {"0": call})
    if value is None:
        return None
    name = new_variable(tree, name, (id(binding), value.code(tree)))
    piece = blocks.Piece(f"{name} = {value.code(tree)}")
    return [*blocks.insert(tree, anchor, [piece], after=True), text.replacement(tree, call, name)]


def _collect_in_callers(tree: Tree, call: cst.CSTNode, read: Read, wrap: str, name: str) -> list[Change] | None:
    function = read.owner.node if read.owner else None
    parameter = tree.parent(read.bindings[0])
    if type(function) is not cst.FunctionDef or type(parameter) is not cst.Param or len(writes_to(tree, read)) > 1:
        return None
    callers = find_callers(tree, function)
    if not callers.is_complete or callers.wrappers or not callers.calls:
        return None
    plans = []
    for caller in callers.calls:
        model = _argument_for(function, parameter, caller)
        loop = None if model is None or tree.contains(function, caller) else _stable_loop(tree, model)
        if model is None or loop is None or (value := fill(tree, loop, wrap, {"0": call})) is None:
            return None
        if type(call) is cst.Attribute and (call.value is not read.node or not _is_built_before(tree, model, loop)):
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
    return next((loop for loop in loops if reads and not changes_during(tree, reads, loop, ignored=[])), None)


def _is_used_as_iterator(tree: Tree, call: cst.CSTNode) -> bool:
    target = name_assigned(tree, call)
    owner = read_of(tree, target).owner if target else None
    for use in owner.uses(target.value) if owner and target else [call]:
        parent = tree.parent(use)
        if type(parent) is cst.Arg and dotted(getattr(tree.parent(parent), "func", None)) == "next":
            return True
    return False


def _grows_after_init(tree: Tree, method: cst.FunctionDef) -> bool:
    """Whether a subclass or another method can add layers once `__init__` has run."""
    class_node = class_of(tree, method)
    if subclasses(tree, class_node):
        return True
    for read in instance_reads(tree, family(tree, class_node)):
        writer = method_of_self(tree, read)
        if writer and writer.name.value != "__init__" and changed_path(tree, read.node) is not None:
            callees = (dotted(node.func) or "" for node in walk(tree.statement(read.node)) if type(node) is cst.Call)
            if any((last := callee.rpartition(".")[2])[:1].isupper() or last in REGISTRARS for callee in callees):
                return True
    return False


def _is_built_before(tree: Tree, model: cst.CSTNode, site: cst.CSTNode) -> bool:
    """Whether a Keras model, which has no weights until it knows its input, visibly has them at `site`."""
    variable: Any = root(model)
    read, spelled = read_of(tree, variable), dotted(model)
    if read.owner is None:
        return False
    if model is variable and all(_builds_at_once(tree, tree.statement(binding)) for binding in read.bindings):
        return True
    builders = (spelled, f"{spelled}.build", f"{spelled}.fit", f"{spelled}.predict")
    calls = (tree.enclosing(use, cst.Call) for use in read.owner.uses(variable.value))
    statements = (tree.statement(call) for call in calls if call and dotted(call.func) in builders)
    return any(isinstance(s, cst.BaseSmallStatement) and comes_before(tree, s, site) for s in statements)


def _builds_at_once(tree: Tree, statement: cst.CSTNode) -> bool:
    if not isinstance(statement, cst.Assign | cst.AnnAssign) or type(statement.value) is not cst.Call:
        return False
    maker = qualified(tree, statement.value.func) or ""
    if "keras." not in maker:
        return False
    if not maker.endswith(".Sequential"):
        return maker.endswith(".load_model") or (maker.endswith(".Model") and len(statement.value.args) >= 2)
    return any(
        (type(node) is cst.Call and (dotted(node.func) or "").rpartition(".")[2] in ("Input", "InputLayer"))
        or (type(node) is cst.Arg and node.keyword is not None and node.keyword.value in ("input_shape", "input_dim"))
        for node in walk(statement.value)
    )
