"""Which attributes of `self` a class's methods set and read, by their text."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.values import Class, Function, underlying_function
from mllint.interpreter import classes, overrides
from mllint.source import syntax

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_MOST_INHERITED = 3
_LARGEST_BASE = 50
"""In members. A base is read again for each subclass."""


def setting_methods(run: Run, cls: Class) -> list[Function]:
    """The checked file's methods that alone give a value to an attribute that another reads, the least needy first."""
    own = [ancestor for ancestor in cls.lineage[: _MOST_INHERITED + 1] if ancestor.tree is run.tree]
    own = [ancestor for ancestor in own if ancestor is cls or len(ancestor.frame.scope.bindings) <= _LARGEST_BASE]
    scopes = (scope for ancestor in own for scope in ancestor.frame.scope.children)
    uses = [(s.node, *_uses(run, s.node)) for s in scopes if type(s.node) is cst.FunctionDef]
    built = {name for node, stored, _ in uses if node.name.value == "__init__" for name in stored}
    wanted = {name for _, stored, read in uses for name in read - stored} - built
    late = {name for _, stored, _ in uses for name in stored & wanted}
    found = []
    for node, stored, _ in sorted(uses, key=lambda use: len(late & (use[2] - use[1]))):
        method = classes.member(run, cls.lineage, node.name.value) if stored & late else None
        if type(method) is Function and method.node is node and method.binding == "instance":
            found.append(method)
    return found


def inherited_loops(run: Run, cls: Class) -> list[Function]:
    """The methods of bases in other files that call, in a loop, a hook which this class fills and nothing ran yet."""
    own, found = cls.frame.scope.bindings, []
    for base in cls.lineage[1 : _MOST_INHERITED + 1]:
        tree, hooks = base.tree, own.keys() & base.frame.scope.bindings.keys()
        for scope in base.frame.scope.children if hooks and tree is not run.tree else ():
            if not any(map(scope.may_mention, hooks)):
                continue
            uses = (use for use in map(tree.parent, scope.reads.get("self", ())) if type(use) is cst.Attribute)
            called = {
                use.attr.value for use in uses if use.attr.value in hooks and tree.enclosing(use, cst.For, cst.While)
            }
            if type(scope.node) is cst.FunctionDef and any(
                _is_waiting(run, cls, base, name) for name in sorted(called)
            ):
                found.append(classes.member(run, cls.lineage, scope.node.name.value))
    methods = (method for method in found if type(method) is Function and method.binding == "instance")
    return [method for method in dict.fromkeys(methods) if method.tree is not run.tree]


def _is_waiting(run: Run, cls: Class, base: Class, name: str) -> bool:
    hook, filled = classes.member(run, [base], name), classes.member(run, [cls], name)
    is_hook = type(hook) is Function and (overrides.is_abstract(hook) or overrides.is_empty(hook))
    function = filled and underlying_function(filled)
    return is_hook and function is not None and id(function.node) not in run.spent


def _uses(run: Run, node: cst.FunctionDef) -> tuple[set[str], set[str]]:
    """The attributes that the method gives a value other than None, and those that it reads."""
    tree, parameters = run.tree, syntax.parameters(node)
    stored: set[str] = set()
    read: set[str] = set()
    for name in tree.scopes[id(node)].reads.get(parameters[0].name.value, ()) if parameters else ():
        if type(attribute := tree.parent(name)) is cst.Attribute:
            user = tree.parent(attribute)
            statement = tree.parent(user) if type(user) is cst.AssignTarget else user
            if type(user) is not cst.AssignTarget and not (type(user) is cst.AnnAssign and user.target is attribute):
                read.add(attribute.attr.value)
            elif syntax.dotted(getattr(statement, "value", None)) != "None":
                stored.add(attribute.attr.value)
    return stored, read
