"""Which variables code reads, and where they are bound."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import libcst as cst

from mllint.codemods.blocks import block_of, statement_in, statements_in
from mllint.source.scope import COMPREHENSIONS, Scope
from mllint.source.syntax import LOOPS, evaluated, parameters, walk
from mllint.source.tree import Tree

_PATTERNS = (cst.Element, cst.StarredElement, cst.Tuple, cst.List)
_BINDERS = (cst.AssignTarget, cst.AnnAssign, cst.AugAssign, cst.For, cst.CompFor, cst.NamedExpr, cst.Del)
_EXITS = (cst.Return, cst.Raise, cst.Break, cst.Continue)
_CONSTANTS = frozenset({"None", "True", "False"})


class Read(NamedTuple):
    node: cst.Name
    owner: Scope | None
    is_deferred: bool = False
    """It is in the body of a function or lambda, and happens only when that is called."""

    @property
    def bindings(self) -> list[cst.Name]:
        return self.owner.bindings[self.node.value] if self.owner else []


def read_of(tree: Tree, name: cst.Name) -> Read:
    return Read(name, tree.scope_of(name).owner(name.value))


def free_reads(tree: Tree, node: cst.CSTNode) -> list[Read]:
    """The reads in `node` of variables that belong outside it."""
    outer = tree.scope_of(node)
    reads = []
    for name in walk(node):
        if type(name) is not cst.Name or name.value in _CONSTANTS:
            continue
        # The index leaves out the annotations of parameters, which are evaluated outside their function.
        is_indexed = id(name) in tree.parents
        scope = tree.scope_of(name) if is_indexed else outer
        if is_indexed and not any(read is name for read in scope.reads.get(name.value, ())):
            continue
        owner = scope.owner(name.value)
        if owner is None or not tree.contains(node, owner.node):
            reads.append(Read(name, owner, running_scope(scope) is not running_scope(outer)))
    return reads


def running_scope(scope: Scope) -> Scope:
    """The function or module whose run evaluates the code of `scope`."""
    while not scope.is_function and scope.parent is not None:
        scope = scope.parent
    return scope


def loops_around(tree: Tree, node: cst.CSTNode) -> list[cst.CSTNode]:
    """The loops and comprehensions of its own function that repeat `node`, innermost first."""
    loops, child = [], node
    limit = running_scope(tree.scope_of(node)).node
    for outer in tree.ancestors(node):
        if outer is limit:
            break
        runs_once = child is getattr(outer, "iter", None) or child is getattr(outer, "orelse", None)
        if isinstance(outer, cst.BaseComp):
            runs_once = tree.contains(outer.for_in.iter, node)
        if not runs_once and (type(outer) in LOOPS or type(outer) in COMPREHENSIONS):
            loops.append(outer)
        child = outer
    return loops


def is_store(tree: Tree, node: cst.CSTNode) -> bool:
    parent: Any = tree.parent(node)
    while type(parent) in _PATTERNS:
        node, parent = parent, tree.parent(parent)
    return type(parent) is cst.AsName or (type(parent) in _BINDERS and parent.target is node)


def is_import(tree: Tree, read: Read) -> bool:
    return any(type(tree.parent(binding)) is cst.ImportAlias for binding in read.bindings)


def assignment_of(tree: Tree, target: cst.CSTNode) -> Any:
    """The statement `target = value`, annotated or not, when that is all it does; else None."""
    parent = tree.parent(target)
    if type(parent) is cst.AnnAssign:
        return parent if parent.target is target and parent.value is not None else None
    statement = tree.parent(parent) if type(parent) is cst.AssignTarget else None
    return statement if type(statement) is cst.Assign and len(statement.targets) == 1 else None


def name_assigned(tree: Tree, value: cst.CSTNode) -> cst.Name | None:
    """`x` in the statement `x = value`."""
    statement: Any = tree.parent(value)
    target: cst.CSTNode | None
    if type(statement) is cst.Assign and len(statement.targets) == 1:
        target = statement.targets[0].target
    else:
        target = statement.target if type(statement) is cst.AnnAssign and statement.value is value else None
    return target if type(target) is cst.Name else None


def method_of_self(tree: Tree, read: Read) -> cst.FunctionDef | None:
    """The method whose instance parameter is being read."""
    owner = read.owner
    if owner is None or type(owner.node) is not cst.FunctionDef or owner.parent is None or not owner.parent.is_class:
        return None
    return owner.node if self_name(owner.node) == read.node.value else None


def self_name(method: cst.FunctionDef) -> str | None:
    marks = {getattr(decorator.decorator, "value", None) for decorator in method.decorators}
    found = parameters(method)
    return found[0].name.value if found and not marks & {"staticmethod", "classmethod"} else None


def self_reads(tree: Tree, method: cst.FunctionDef) -> list[Read]:
    scope, name = tree.scopes[id(method)], self_name(method)
    is_method = scope.parent is not None and scope.parent.is_class
    return [Read(use, scope, True) for use in scope.uses(name)] if name and is_method else []


def comes_before(tree: Tree, statement: cst.CSTNode, node: cst.CSTNode) -> bool:
    """Whether every way to `node` leads through `statement` first."""
    block = block_of(tree, statement)
    holder = statement_in(tree, block, node)
    if holder is None:
        return False
    siblings = statements_in(block)
    return siblings.index(statement) < siblings.index(holder)


def always_reaches(tree: Tree, statement: Any, sites: Collection[cst.CSTNode]) -> bool:
    """Whether running `statement` to its end runs one of `sites`, whichever branches it takes."""

    def in_block(block: Any) -> bool:
        return any(isinstance(inner, _EXITS) or always_reaches(tree, inner, sites) for inner in statements_in(block))

    if not any(tree.contains(statement, site) for site in sites):
        return False
    if any(tree.statement(site) is statement for site in sites):
        return type(statement) is not cst.For and type(statement) is not cst.Del
    if type(statement) is cst.If:
        while type(statement) is cst.If and in_block(statement.body):
            statement = statement.orelse
        return type(statement) is cst.Else and in_block(statement.body)
    if type(statement) is cst.Try:
        return in_block(statement.body) and all(in_block(handler.body) for handler in statement.handlers)
    return type(statement) is cst.With and in_block(statement.body)


def is_movable(node: cst.CSTNode) -> bool:
    """Whether code can run elsewhere at all: it binds nothing on the side and does not need its frame."""
    if any(isinstance(inner, cst.NamedExpr | cst.Yield | cst.Await) for inner in evaluated(node)):
        return False
    return not any(
        type(inner) is cst.Nonlocal or (type(inner) is cst.Name and inner.value in ("super", "locals", "__class__"))
        for inner in walk(node)
    )


def is_settled(tree: Tree, read: Read) -> bool:
    """Whether a variable is bound once, by its own scope, or else only by imports."""
    bindings = read.bindings
    if all(type(tree.parent(binding)) is cst.ImportAlias for binding in bindings):
        return True
    return len(bindings) == 1 and tree.scope_of(bindings[0]) is read.owner and not loops_around(tree, bindings[0])
