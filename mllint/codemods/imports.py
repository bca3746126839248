"""Library names as a file spells them, and the imports it lacks."""

from __future__ import annotations

import sys
from itertools import takewhile
from typing import Any

import libcst as cst

from mllint.codemods import text
from mllint.codemods.blocks import is_docstring, top_of
from mllint.codemods.names import candidates, means_something_globally, variable_names
from mllint.codemods.patch import Change, Import
from mllint.libraries.catalogue import BUILT_IN
from mllint.source.scope import Scope
from mllint.source.syntax import dotted
from mllint.source.tree import Tree

_IMPORTED_BY_NAME = frozenset({"typing"})


def qualified(tree: Tree, node: cst.CSTNode) -> str | None:
    """The library name that a dotted expression stands for; a builtin is its bare name."""
    path = dotted(node)
    if path is None:
        return None
    head, dot, rest = path.partition(".")
    owner = tree.scope_of(node).owner(head)
    if owner is None:
        return path
    origin = _origin(tree, owner, head)
    return origin and origin + dot + rest


def spell(tree: Tree, site: cst.CSTNode, name: str) -> tuple[str, Import | None]:
    """How to write a qualified name at `site`, and the import that this needs."""
    scope = tree.scope_of(site)
    known = _imports_in_force(tree, scope, site)
    module, statement = _customary_import(name)
    # A module that is customarily taken from its package is one that importing the package may not load.
    shortest = module if statement.startswith("from ") and module not in _IMPORTED_BY_NAME else ""
    prefix = name
    while prefix and len(prefix) >= len(shortest):
        if prefix in known:
            return known[prefix] + name[len(prefix) :], None
        prefix = prefix.rpartition(".")[0]

    alias = statement.rpartition(" ")[2]
    if scope.owner(alias) is not None or means_something_globally(tree, alias):
        alias = next(candidates(alias, {alias, *variable_names(tree)}))
        statement = f"{statement.partition(' as ')[0]} as {alias}"
    return alias + ("" if module in _IMPORTED_BY_NAME else name[len(module) :]), Import(module, statement)


def _customary_import(name: str) -> tuple[str, str]:
    """The module that gives a qualified name, and the statement that imports it."""
    package, _, rest = name.partition(".")
    if package in _IMPORTED_BY_NAME:
        return package, f"from {package} import {rest}"
    customs = (custom for file in BUILT_IN.files(name) for custom in file.imports.items())
    return next((custom for custom in customs if name.startswith(f"{custom[0]}.")), (package, f"import {package}"))


def add_import(tree: Tree, needed: Import, before: int) -> Change | None:
    """The change that adds an import above the offset `before`."""
    body = tree.module.body
    preamble = list(takewhile(lambda line: is_docstring(tree, line) or "__future__" in _packages(line), body))
    rest = body[len(preamble) :]
    if not rest or text.start_of(tree, rest[0]) > before:
        return None
    package = needed.module.partition(".")[0]
    if package not in sys.stdlib_module_names:
        # Beside the package's own import, which may be late because the environment has to be set up first.
        siblings = [line for line in rest if package in _packages(line)]
        for line in (*siblings[:1], *reversed(list(takewhile(_packages, rest)))):
            end = text.line_end(tree, text.end_of(tree, line))
            if end < before:
                return Change(end, end, text.newline_at(tree, end) + needed.statement)
    start = top_of(tree, rest[0])
    return Change(start, start, needed.statement + text.newline_at(tree, start))


def _packages(line: cst.CSTNode) -> list[str]:
    """The top-level packages that a line imports; "." stands for a relative import."""
    names: list[Any] = []
    for statement in line.body if type(line) is cst.SimpleStatementLine else ():
        if type(statement) is cst.Import:
            names += [dotted(alias.name) for alias in statement.names]
        elif type(statement) is cst.ImportFrom:
            names.append(None if statement.relative else dotted(statement.module))
    return [name.partition(".")[0] if name else "." for name in names]


def _origin(tree: Tree, owner: Scope, name: str) -> str | None:
    """What a variable is, if every binding of it imports the same thing."""
    origins = {_imported(tree, binding) for binding in owner.bindings[name]}
    return origins.pop() if len(origins) == 1 else None


def _imported(tree: Tree, binding: cst.Name) -> str | None:
    alias = tree.parent(binding)
    if type(alias) is not cst.ImportAlias:
        return None
    statement = tree.parent(alias)
    if type(statement) is cst.ImportFrom:
        return f"{'.' * len(statement.relative)}{dotted(statement.module) or ''}.{dotted(alias.name)}"
    return dotted(alias.name) if alias.asname else binding.value


def _imports_in_force(tree: Tree, scope: Scope, site: cst.CSTNode) -> dict[str, str]:
    """Qualified names and their aliases, for the imports that have run and are not shadowed at `site`."""
    known: dict[str, str] = {}
    outer: Scope | None = scope
    while outer is not None:
        for name, bindings in outer.bindings.items():
            origin = _origin(tree, outer, name) if type(tree.parent(bindings[0])) is cst.ImportAlias else None
            if origin and scope.owner(name) is outer and any(_has_run(tree, alias, site) for alias in bindings):
                known.setdefault(origin, name)
        outer = outer.parent
    return known


def _has_run(tree: Tree, binding: cst.Name, site: cst.CSTNode) -> bool:
    block: Any = tree.enclosing(binding, cst.IndentedBlock, cst.SimpleStatementSuite, cst.Module)
    while type(holder := tree.parent(block)) in (cst.Try, cst.With):
        block = tree.enclosing(holder, cst.IndentedBlock, cst.Module)  # type: ignore[arg-type]
    return tree.contains(block, site) and text.start_of(tree, tree.statement(binding)) < text.start_of(tree, site)
