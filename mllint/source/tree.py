"""One file's syntax tree with its index of parents and scopes, built in a single read-only walk."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeVar

import libcst as cst

from mllint.source.ecosystem import mentions_ml
from mllint.source.scope import COMPREHENSIONS, Scope
from mllint.source.syntax import FIELDS

NodeType = TypeVar("NodeType", bound=cst.CSTNode)

_STORES: dict[type, str] = {
    cst.AssignTarget: "target",
    cst.AnnAssign: "target",
    cst.AugAssign: "target",
    cst.For: "target",
    cst.CompFor: "target",
    cst.NamedExpr: "target",
    cst.Del: "target",
    cst.AsName: "name",
    cst.MatchAs: "name",
    cst.MatchStar: "name",
    cst.MatchMapping: "rest",
    cst.TypeAlias: "name",
}
_DEFINITIONS = frozenset({cst.FunctionDef, cst.Lambda, cst.ClassDef})
_SPECIAL = frozenset(
    {*_STORES, *_DEFINITIONS, *COMPREHENSIONS, cst.Import, cst.ImportFrom, cst.Global, cst.Nonlocal, cst.Yield}
    | {cst.While, cst.MatchKeywordElement}
)
_ABSENT = frozenset({type(None), cst.MaybeSentinel, str, bool})


class Tree:
    """A parsed file. It never changes, so one copy serves every file that imports it."""

    def __init__(self, path: str, text: str, module: cst.Module) -> None:
        self.path, self.text, self.module = path, text, module
        self.scope = Scope(module, None)
        self.scopes: dict[int, Scope] = {id(module): self.scope}
        """The scope that each module, class, function, lambda or comprehension node opens, by `id`."""
        self.parents: dict[int, cst.CSTNode] = {}
        self.loop_bindings: dict[int, set[str]] = {}
        """The names bound inside each `for` and `while`, by `id`."""
        self.attribute_reads: set[str] = set()
        self.attribute_stores: dict[str, list[cst.Attribute]] = {}
        self.star_imports: list[cst.ImportFrom] = []
        self._open_loops: list[set[str]] = []
        self._visit(module, self.scope)

    @cached_property
    def mentions_ml(self) -> bool:
        return mentions_ml(self.text)

    def parent(self, node: cst.CSTNode) -> cst.CSTNode | None:
        return self.parents.get(id(node))

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """The nodes around `node`, innermost first."""
        parent = self.parents.get(id(node))
        while parent is not None:
            yield parent
            parent = self.parents.get(id(parent))

    def enclosing(self, node: cst.CSTNode, *kinds: type[NodeType]) -> NodeType | None:
        found: Any = next((ancestor for ancestor in self.ancestors(node) if type(ancestor) in kinds), None)
        return found  # type: ignore[no-any-return]

    def contains(self, outer: cst.CSTNode, node: cst.CSTNode) -> bool:
        return node is outer or any(ancestor is outer for ancestor in self.ancestors(node))

    def statement(self, node: cst.CSTNode) -> cst.CSTNode:
        """The innermost small or compound statement that is or holds `node`."""
        for candidate in (node, *self.ancestors(node)):
            if isinstance(candidate, cst.BaseSmallStatement | cst.BaseCompoundStatement):
                return candidate
        return node

    def scope_of(self, node: cst.CSTNode) -> Scope:
        """The scope in which `node` is evaluated. Decorators, defaults, bases and first iterables belong outside."""
        child, in_signature, in_iterable = node, False, False
        for ancestor in self.ancestors(node):
            if type(ancestor) is cst.Param and child is not ancestor.name:
                in_signature = True
            scope = self.scopes.get(id(ancestor))
            if in_iterable and type(ancestor) in COMPREHENSIONS:
                scope = None
            in_iterable = type(ancestor) is cst.CompFor and child is ancestor.iter
            if scope is not None:
                if type(ancestor) not in _DEFINITIONS or child is getattr(ancestor, "body", None):
                    return scope
                if type(child) is cst.Parameters and not in_signature:
                    return scope
                in_signature = False
            child = ancestor
        return self.scope

    def _visit(self, start: Any, scope: Scope) -> None:
        parents, reads, pending = self.parents, scope.reads, [start]
        while pending:
            node = pending.pop()
            kind = type(node)
            if kind is cst.Name:
                if node.value in reads:
                    reads[node.value].append(node)
                else:
                    reads[node.value] = [node]
            elif kind is cst.Attribute:
                self.attribute_reads.add(node.attr.value)
                parents[id(node.value)] = node
                pending.append(node.value)
            elif kind in _SPECIAL:
                self._visit_special(node, scope)
            else:
                for field in reversed(FIELDS[kind]):
                    child = getattr(node, field)
                    if type(child) is tuple or type(child) is list:
                        for item in reversed(child):
                            parents[id(item)] = node
                            pending.append(item)
                    elif type(child) not in _ABSENT:
                        parents[id(child)] = node
                        pending.append(child)

    def _visit_fields(self, node: Any, scope: Scope, *skipped: str) -> None:
        for field in FIELDS[type(node)]:
            child = getattr(node, field)
            if field not in skipped and type(child) not in _ABSENT:
                for item in child if type(child) is tuple or type(child) is list else (child,):
                    self.parents[id(item)] = node
                    self._visit(item, scope)

    def _visit_special(self, node: Any, scope: Scope) -> None:
        kind = type(node)
        if kind is cst.For or kind is cst.While:
            bound = self.loop_bindings[id(node)] = set()
            self._open_loops.append(bound)
            if kind is cst.For:
                self._store(node.target, node, scope)
            self._visit_fields(node, scope, "target")
            self._open_loops.pop()
        elif kind in _STORES:
            target, owner = getattr(node, _STORES[kind]), scope
            while kind is cst.NamedExpr and type(owner.node) in COMPREHENSIONS and owner.parent is not None:
                owner = owner.parent
            if target is not None:
                self._store(target, node, owner)
            if kind is cst.AugAssign and type(target) is cst.Name:
                scope.reads.setdefault(target.value, []).append(target)
            self._visit_fields(node, scope, _STORES[kind])
        elif kind in _DEFINITIONS:
            self._visit_definition(node, scope)
        elif kind in COMPREHENSIONS:
            inner = self.scopes[id(node)] = Scope(node, scope)
            outer_loops, self._open_loops = self._open_loops, []
            self._visit_fields(node, inner, "for_in")
            self.parents[id(node.for_in)] = node
            self._store(node.for_in.target, node.for_in, inner)
            self._visit_fields(node.for_in, inner, "target", "iter")
            self._visit_fields(node.for_in, scope, "target", "ifs", "inner_for_in")
            self._open_loops = outer_loops
        elif kind is cst.Import or kind is cst.ImportFrom:
            self._visit_import(node, scope)
        elif kind is cst.Global or kind is cst.Nonlocal:
            if scope.parent is not None:
                scope.declared.update((item.name.value, kind is cst.Global) for item in node.names)
        else:
            scope.yields |= kind is cst.Yield
            self._visit_fields(node, scope, "key")

    def _visit_definition(self, node: Any, scope: Scope) -> None:
        inner = self.scopes[id(node)] = Scope(node, scope)
        if type(node) is not cst.Lambda:
            self._store(node.name, node, scope)
        self._visit_fields(node, scope, "name", "params", "body", "type_parameters")
        outer_loops, self._open_loops = self._open_loops, []
        if type(node) is not cst.ClassDef:
            signature = node.params
            self.parents[id(signature)] = node
            named = (*signature.posonly_params, *signature.params, *signature.kwonly_params)
            for parameter in (*named, signature.star_arg, signature.star_kwarg):
                if type(parameter) is cst.Param:
                    self.parents[id(parameter)] = signature
                    self._store(parameter.name, parameter, inner)
                    if parameter.default is not None:
                        self.parents[id(parameter.default)] = parameter
                        self._visit(parameter.default, scope)
        self.parents[id(node.body)] = node
        self._visit(node.body, inner)
        self._open_loops = outer_loops

    def _visit_import(self, node: Any, scope: Scope) -> None:
        if type(node.names) is cst.ImportStar:
            self.star_imports.append(node)
            return
        for alias in node.names:
            self.parents[id(alias)] = node
            name = alias.asname.name if alias.asname else alias.name
            while type(name) is cst.Attribute:
                name = name.value
            self._store(name, alias, scope)

    def _store(self, target: Any, parent: cst.CSTNode, scope: Scope) -> None:
        self.parents[id(target)] = parent
        kind = type(target)
        if kind is cst.Name:
            name = target.value
            if name in scope.declared:
                scope = scope.module if scope.declared[name] else _nonlocal_owner(scope, name)
            scope.bindings.setdefault(name, []).append(target)
            for bound in self._open_loops:
                bound.add(name)
        elif kind is cst.Tuple or kind is cst.List:
            for element in target.elements:
                self.parents[id(element)] = target
                self._store(element.value, element, scope)
        else:
            if kind is cst.Attribute:
                self.attribute_stores.setdefault(target.attr.value, []).append(target)
            self._visit_fields(target, scope)


def _nonlocal_owner(scope: Scope, name: str) -> Scope:
    """The function that owns a `nonlocal` name: the nearest one when its own binding is further down the file."""
    functions = []
    outer = scope.parent
    while outer is not None:
        if outer.is_function and name not in outer.declared:
            functions.append(outer)
        outer = outer.parent
    return next((function for function in functions if name in function.bindings), functions[0] if functions else scope)
