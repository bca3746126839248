"""What a package's source defines and re-exports, read with astroid and never run."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from astroid import nodes
from astroid.rebuilder import TreeRebuilder

from mllint.source.confined import confined
from mllint.source.decoding import read_bytes
from mllint.source.errors import SourceError

_LONGEST_CHAIN = 30


class Definition(NamedTuple):
    paths: tuple[str, ...]
    """Each import path on the way to it. The last is where it is defined, or where it leaves the package."""
    node: Any = None
    """Its class or function, when the package defines it."""


class Package:
    def __init__(self, folder: str) -> None:
        self.name = os.path.basename(os.path.abspath(folder))
        self.files: dict[str, str] = {}
        """By module name."""
        self.unreadable: dict[str, str] = {}
        """Why, for each file that was needed and could not be parsed."""
        for root, subfolders, names in os.walk(folder):
            subfolders[:] = sorted(filter(str.isidentifier, subfolders))
            prefix = [self.name, *(part for part in os.path.relpath(root, folder).split(os.sep) if part != ".")]
            for stem, suffix in map(os.path.splitext, sorted(names)):
                if suffix == ".py" and stem.isidentifier():
                    self.files[".".join(prefix if stem == "__init__" else [*prefix, stem])] = os.path.join(
                        root, stem + suffix
                    )
        self._module = cache(self._build)

    def _build(self, name: str) -> Any:
        path = self.files[name]
        try:
            tree = ast.parse(read_bytes(path, limited=False))
        except (SourceError, SyntaxError, ValueError, RecursionError) as error:
            self.unreadable[path] = str(error)
            tree = ast.parse("")
        _drop_function_bodies(tree)
        with confined() as manager:
            module = TreeRebuilder(manager).visit_module(tree, name, path, path.endswith("__init__.py"))
        module.star_sources = []
        for statement in module.nodes_of_class(nodes.ImportFrom):
            for imported, alias in statement.names:
                if imported == "*":
                    module.star_sources.append(_source_of(statement))
                else:
                    module.set_local(alias or imported, statement)
        return module

    def names_in(self, module: str, seen: frozenset[str] = frozenset()) -> set[str]:
        """The names that a module binds, also through star imports."""
        if module not in self.files or module in seen:
            return set()
        tree = self._module(module)
        starred = (self.names_in(source, seen | {module}) for source in tree.star_sources)
        return {*tree.locals, *(name for names in starred for name in names if not name.startswith("_"))}

    def find(self, module: str, name: str, before: tuple[str, ...] = ()) -> Definition:
        """Follow a dotted name, as a module's own code would read it."""
        first, _, rest = name.partition(".")
        path = f"{module}.{name}"
        paths = (*before, path)
        if path in before or len(before) > _LONGEST_CHAIN or not module.startswith(self.name):
            return Definition(before if path in before else paths)
        binding = self._binding(module, first)
        if isinstance(binding, nodes.ClassDef | nodes.FunctionDef):
            return Definition(paths, None if rest else binding)
        if (
            isinstance(binding, nodes.ImportFrom)
            and f"{_source_of(binding)}.{binding.real_name(first)}" != f"{module}.{first}"
        ):
            return self.find(_source_of(binding), ".".join(filter(None, (binding.real_name(first), rest))), paths)
        if isinstance(binding, nodes.Import):
            target = binding.real_name(first)
            return self.find(target, rest, paths) if rest else Definition((*paths, target))
        if isinstance(binding, nodes.AssignName) and (target := _dotted(getattr(binding.parent, "value", None))):
            return self.find(module, ".".join(filter(None, (target, rest))), paths)
        if isinstance(binding, str):
            return self.find(binding, name, paths)
        is_submodule = rest and f"{module}.{first}" in self.files
        return self.find(f"{module}.{first}", rest, before) if is_submodule else Definition(paths)

    def _binding(self, module: str, name: str) -> Any:
        """The last statement that binds a name, or the module whose star import gives it."""
        if module not in self.files:
            return None
        tree = self._module(module)
        bindings = [node for node in tree.locals.get(name, ()) if not isinstance(node, nodes.DelName)]
        if bindings:
            return max(bindings, key=lambda node: (not isinstance(node, nodes.AssignName), node.lineno))
        return next((source for source in reversed(tree.star_sources) if name in self.names_in(source)), None)

    def bases(self, cls: Any, seen: frozenset[Any] = frozenset()) -> Iterator[Definition]:
        """All of a class's ancestors that can be seen, nearest first."""
        for base in cls.bases:
            if name := _dotted(base.value if isinstance(base, nodes.Subscript) else base):
                yield (found := self.find(cls.root().name, name))
                if isinstance(found.node, nodes.ClassDef) and found.node not in seen:
                    yield from self.bases(found.node, seen | {cls, found.node})

    def parameters(self, node: Any, method: str = "__init__") -> list[str]:
        """What a function, or a class's method, takes by position."""
        if isinstance(node, nodes.ClassDef):
            if method == "__init__" and node.decorators and method not in node.locals:
                return []  # a dataclass, whose fields are not read here
            lineage = (
                cls for cls in (node, *(base.node for base in self.bases(node))) if isinstance(cls, nodes.ClassDef)
            )
            function = next((cls.locals[method][-1] for cls in lineage if method in cls.locals), None)
            if _decorators(function) & {"property", "setter"}:
                return []
            is_static = function is not None and "staticmethod" in _decorators(function)
            return self.parameters(function)[0 if is_static else 1 :]
        if not isinstance(node, nodes.FunctionDef) or "overload" in _decorators(node):
            return []
        return [argument.name for argument in (*node.args.posonlyargs, *node.args.args)]


def _drop_function_bodies(tree: ast.AST) -> None:
    """They are most of the source, and bind nothing that can be imported."""
    for child in ast.iter_child_nodes(tree):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            child.body = [ast.copy_location(ast.Pass(), child)]
        elif isinstance(child, ast.stmt | ast.ExceptHandler):
            _drop_function_bodies(child)


def _source_of(statement: Any) -> str:
    module = statement.root()
    anchor = module.name.split(".")
    anchor = anchor[: max(len(anchor) - statement.level + module.package, 0)] if statement.level else []
    return ".".join(filter(None, (*anchor, statement.modname)))


def _dotted(node: Any) -> str | None:
    if isinstance(node, nodes.Attribute):
        owner = _dotted(node.expr)
        return owner and f"{owner}.{node.attrname}"
    return str(node.name) if isinstance(node, nodes.Name) else None


def _decorators(function: Any) -> set[str]:
    decorators = getattr(function, "decorators", None)
    return {(_dotted(node) or "").rpartition(".")[2] for node in (decorators.nodes if decorators else ())}
