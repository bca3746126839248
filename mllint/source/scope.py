"""Python's scopes: where each name is bound and read."""

from __future__ import annotations

from weakref import ref

import libcst as cst

COMPREHENSIONS = frozenset({cst.ListComp, cst.SetComp, cst.DictComp, cst.GeneratorExp})


class Scope:
    """A module, class, function, lambda or comprehension."""

    def __init__(self, node: cst.CSTNode, parent: Scope | None) -> None:
        self.node, self.parent = node, parent
        self.is_class = type(node) is cst.ClassDef
        self.is_function = type(node) is cst.FunctionDef or type(node) is cst.Lambda
        self.bindings: dict[str, list[cst.Name]] = {}
        """Every place that binds a variable of this scope, those behind `global` and `nonlocal` included."""
        self.reads: dict[str, list[cst.Name]] = {}
        """The names read directly in this scope, whichever scope owns them."""
        self.declared: dict[str, bool] = {}
        """Names declared `global` (True) or `nonlocal` (False)."""
        self._children: list[ref[Scope]] = []
        """Weak, since `Tree` owns them: a tree with no cycle is freed without a full collection."""
        self.yields = False
        if parent is not None:
            parent._children.append(ref(self))

    @property
    def children(self) -> list[Scope]:
        return [scope for child in self._children if (scope := child()) is not None]

    def owner(self, name: str) -> Scope | None:
        """The scope whose variable `name` means here; None for a builtin or an unbound name."""
        scope: Scope | None = self
        while scope is not None:
            if scope is self or not scope.is_class:
                if name in scope.bindings:
                    return scope
                if scope.declared.get(name):
                    module = scope.module
                    return module if name in module.bindings else None
            scope = scope.parent
        return None

    @property
    def module(self) -> Scope:
        scope = self
        while scope.parent is not None:
            scope = scope.parent
        return scope

    def may_mention(self, name: str) -> bool:
        """False only where that is known without parsing its body."""
        return True

    def descendants(self, mentioning: str = "") -> list[Scope]:
        """This scope and all inside it. Some of those that do not mention a name may be left out."""
        scopes = [self] if self.may_mention(mentioning) else []
        for scope in scopes:
            scopes += [inner for child in scope._children if (inner := child()) and inner.may_mention(mentioning)]
        return scopes

    def uses(self, name: str) -> list[cst.Name]:
        """Every read of this scope's variable `name`, here and in inner scopes."""
        return [
            read
            for scope in self.descendants(name)
            if name in scope.reads and scope.owner(name) is self
            for read in scope.reads[name]
        ]
