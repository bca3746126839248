"""Imports: library names become `External`s, first-party names lead into other files."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.context import Context, Frame
from mllint.domain.ops import Op
from mllint.domain.values import External, ProjectModule, Value
from mllint.interpreter import names
from mllint.source import syntax
from mllint.source.stars import BUILTINS
from mllint.source.tree import Tree

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


def external(run: Run, name: str) -> External:
    value = run.externals.get(name)
    if value is None:
        canonical = run.libraries.names.canonical(name)
        value = run.externals.get(canonical)
        if value is None:
            value = run.externals[canonical] = External(run, run.tree.module, Op.EXTERNAL)
            value.name, value.context, value.time = canonical, run.top, 0
            row = value.row = run.libraries.names.row(canonical)
            if row is not None and row.value in ("float", "int", "bool", "str"):
                value.library, value.dtype = "python", row.value
        run.externals[name] = value
    return value


def _external_path(run: Run, path: str) -> External:
    first, *rest = path.split(".")
    value = external(run, first)
    for part in rest:
        value = external(run, f"{value.name}.{part}")
    return value


def _project_module(run: Run, path: str) -> ProjectModule:
    if path not in run.modules:
        module = run.modules[path] = ProjectModule(run, run.tree.module, Op.MODULE)
        module.path, module.context = path, run.top
    return run.modules[path]


def _import_module(run: Run, tree: Tree, name: str, level: int, node: cst.CSTNode) -> Value:
    # A library is known from its model even when its own source is being checked.
    is_library = not level and run.libraries.names.has_model(name.partition(".")[0])
    path = None if is_library else run.imports.find(tree.path, name, level)
    if path is not None:
        return _project_module(run, path)
    return Value(run, node, Op.UNKNOWN) if level else _external_path(run, name)


def locate(run: Run, path: str, node: cst.CSTNode) -> Value:
    """What a dotted path in a string names."""
    module, _, name = path.rpartition(".")
    if not module or not all(part.isidentifier() for part in path.split(".")):
        return Value(run, node, Op.UNKNOWN)
    owner = _import_module(run, run.context.frame.tree, module, 0, node)
    if type(owner) is ProjectModule:
        return member(run, owner, name) or Value(run, node, Op.UNKNOWN)
    return external(run, f"{owner.name}.{name}")


def _source_of(run: Run, tree: Tree, statement: cst.ImportFrom) -> Value:
    return _import_module(run, tree, syntax.dotted(statement.module) or "", len(statement.relative), statement)


def imported(run: Run, tree: Tree, alias: cst.ImportAlias) -> Value:
    """The value that one name of an import statement gets."""
    statement, name = tree.parent(alias), syntax.dotted(alias.name) or ""
    if type(statement) is not cst.ImportFrom:
        return _import_module(run, tree, name if alias.asname else name.partition(".")[0], 0, alias)
    source = _source_of(run, tree, statement)
    if type(source) is ProjectModule:
        if source.path == tree.path and (submodule := run.imports.find_submodule(source.path, name)):
            return _project_module(run, submodule)  # `from . import x` in the package itself
        return member(run, source, name) or Value(run, alias, Op.UNKNOWN)
    return external(run, f"{source.name}.{name}") if type(source) is External else source


def imported_paths(run: Run, tree: Tree) -> Iterator[str]:
    """The first-party files that the import statements at a file's top level load."""
    lines = (line.body for line in tree.module.body if type(line) is cst.SimpleStatementLine)
    for statement in (small for line in lines for small in line):
        if type(statement) is cst.Import:
            found = [_find(run, tree.path, syntax.dotted(alias.name) or "", 0) for alias in statement.names]
        elif type(statement) is cst.ImportFrom:
            found = [_find(run, tree.path, syntax.dotted(statement.module) or "", len(statement.relative))]
            if (package := found[0]) and not isinstance(statement.names, cst.ImportStar):
                found += [run.imports.find_submodule(package, syntax.dotted(a.name) or "") for a in statement.names]
        else:
            continue
        yield from filter(None, found)


def _find(run: Run, importer: str, name: str, level: int) -> str | None:
    is_library = not level and run.libraries.names.has_model(name.partition(".")[0])
    return None if is_library else run.imports.find_quietly(importer, name, level)


def frame_of(run: Run, module: ProjectModule) -> Frame | None:
    return frame_at(run, module.path)


def frame_at(run: Run, path: str) -> Frame | None:
    frame = run.frames.get(path)
    if frame is None and (tree := run.imports.tree(path)) is not None:
        frame = run.frames[path] = Frame(tree.scope, tree, None, None, 0)
        frame.lazy_context = Context(frame)
    return frame


def member(run: Run, module: ProjectModule, name: str) -> Value | None:
    frame = frame_of(run, module)
    if frame is not None and (name in frame.variables or name in frame.scope.bindings):
        return names.variable(run, frame, name)
    if submodule := run.imports.find_submodule(module.path, name):
        return _project_module(run, submodule)
    return None if frame is None else star_imported(run, frame, name, set())


def star_imported(run: Run, frame: Frame, name: str, seen: set[str]) -> Value | None:
    """What the module's `from x import *` statements give for a name, the last one winning."""
    if frame.tree.path in seen:
        return None
    seen.add(frame.tree.path)
    for statement in reversed(frame.tree.star_imports):
        if name in BUILTINS and _is_for_type_checkers(frame.tree, statement):
            continue
        source = _source_of(run, frame.tree, statement)
        if type(source) is External and run.libraries.names.exports(f"{source.name}.{name}"):
            return external(run, f"{source.name}.{name}")
        if type(source) is not ProjectModule or not _may_export(run, source.path, name, set()):
            continue
        inner = frame_of(run, source)
        if inner is not None and _exports(inner.tree, name):
            if name in inner.scope.bindings:
                return names.variable(run, inner, name)
            if found := star_imported(run, inner, name, seen):
                return found
    return None


def _is_for_type_checkers(tree: Tree, statement: cst.ImportFrom) -> bool:
    blocks = (block for block in tree.ancestors(statement) if type(block) is cst.IndentedBlock)
    tests = (branch.test for block in blocks if type(branch := tree.parent(block)) is cst.If)
    return any((syntax.dotted(test) or "").endswith("TYPE_CHECKING") for test in tests)


def _may_export(run: Run, path: str, name: str, seen: set[str]) -> bool:
    """By the text alone, of the module and of those that it imports with a star."""
    if path in seen:
        return False
    seen.add(path)
    outline = run.imports.outline(path)
    return outline.may_bind(name) or any(
        _may_export(run, inner, name, seen)
        if (inner := _find(run, path, module, level))
        else not level and run.libraries.names.exports(f"{_external_path(run, module).name}.{name}")
        for module, level in outline.star_imports
    )


def _exports(tree: Tree, name: str) -> bool:
    bindings = tree.scope.bindings.get("__all__")
    if not bindings:
        return not name.startswith("_")
    listed = getattr(tree.statement(bindings[0]), "value", None)
    if len(bindings) == 1 and not tree.scope.uses("__all__") and isinstance(listed, cst.List | cst.Tuple):
        strings = [element.value for element in listed.elements if type(element.value) is cst.SimpleString]
        if len(strings) == len(listed.elements):
            return any(string.raw_value == name for string in strings)
    from mllint.source.exports import star_exports

    exported = star_exports(tree.text)
    return exported is None or name in exported
