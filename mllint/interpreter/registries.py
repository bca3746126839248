"""Fills a dict of another file with what the project registers in it. An imported file's statements are not run in
order, so the decorators and calls that do that are looked for when the dict is first searched in vain."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.context import Frame, Site
from mllint.domain.values import Container, Value
from mllint.interpreter import modules, names, statements
from mllint.source import syntax
from mllint.source.tree import Tree

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_MOST_FILES = 8


def fill(run: Run, table: Container, key: Value) -> None:
    made: Site = table
    for activation in table.stack():
        made = activation.call
    home = made.context.frame
    wanted = key.constant if type(key.constant) is str else ""
    if home.lazy_context is None or home.parent is not None or (table, wanted) in run.searched:
        return
    if _is_decorating(run):
        return  # the registry looks itself up as it registers something
    run.searched.add((table, wanted))
    if table not in run.registrars:
        run.registrars[table] = _registrars(run, home.tree, made.node)
    words, files = run.registrars[table]
    if not words:
        return
    mentioning = (path for path in files if wanted.lower() in run.imports.outline(path).lower_case)
    paths = list(islice(mentioning, _MOST_FILES + 1))
    frames = [modules.frame_at(run, path) for path in paths] if len(paths) <= _MOST_FILES else []
    for frame in dict.fromkeys((home, *frames)):
        if frame is not None and frame.lazy_context is not None and (table, frame) not in run.searched:
            run.searched.add((table, frame))
            _register(run, frame, words)


def _is_decorating(run: Run) -> bool:
    running = run.context.activation
    return running is not None and any(type(a.call.node) is cst.Decorator for a in (running, *running.call.stack()))


def _registrars(run: Run, home: Tree, node: cst.CSTNode) -> tuple[set[str], list[str]]:
    """The names that register, and the files that have one of them as a decorator."""
    words = _registering_names(home, node)
    paths = _neighbours(run, home) if words else ()
    return words, [path for path in dict.fromkeys(paths) if not words.isdisjoint(run.imports.decorators(path))]


def _registering_names(tree: Tree, node: cst.CSTNode) -> set[str]:
    """The variable that holds the registry, and the functions of its file that use it."""
    statement = tree.statement(node)
    target = statement.targets[0].target if type(statement) is cst.Assign else getattr(statement, "target", None)
    if type(target) is not cst.Name:
        return set()
    name = target.value
    return {name} | {
        scope.node.name.value
        for scope in tree.scope.children
        if type(scope.node) is cst.FunctionDef and any(name in inner.reads for inner in scope.descendants(name))
    }


def _neighbours(run: Run, home: Tree) -> Iterator[str]:
    """The files that the checked file, the registry's own and its package import, which is what makes them register."""
    package = run.imports.find_quietly(home.path, "", 1)
    for tree in (run.tree, home, run.imports.tree(package) if package else None):
        yield from modules.imported_paths(run, tree) if tree else ()


def _register(run: Run, frame: Frame, words: set[str]) -> None:
    for statement in frame.tree.module.body:
        if isinstance(statement, cst.ClassDef | cst.FunctionDef):
            if any(_starts_with(decorator.decorator, words) for decorator in statement.decorators):
                names.variable(run, frame, statement.name.value)
        elif type(statement) is cst.SimpleStatementLine and id(statement) not in run.searched:
            small = statement.body[0]
            use = small.targets[0].target if type(small) is cst.Assign else getattr(small, "value", None)
            is_entry = type(use) is (cst.Call if type(small) is cst.Expr else cst.Subscript)
            if is_entry and use is not None and _starts_with(use, words) and frame.lazy_context is not None:
                run.searched.add(id(statement))
                outer, run.context = run.context, frame.lazy_context
                statements.execute(run, small)
                run.context = outer


def _starts_with(node: cst.CSTNode, words: set[str]) -> bool:
    head = syntax.root(node.func if type(node) is cst.Call else node)
    return type(head) is cst.Name and head.value in words
