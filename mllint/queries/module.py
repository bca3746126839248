"""One analysed file, as rules see it."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from mllint.domain.context import Site
from mllint.domain.events import Call
from mllint.domain.rows import Action, Trait
from mllint.domain.values import Value
from mllint.interpreter import entries
from mllint.interpreter.run import Run
from mllint.libraries.behaviour import Behaviour
from mllint.libraries.catalogue import BUILT_IN, Catalogue
from mllint.source.locate import Locator
from mllint.source.project import Imports, Project
from mllint.source.tree import Tree

Answer = TypeVar("Answer")
_BY_TREE: WeakValueDictionary[int, Module] = WeakValueDictionary()


class Module:
    """What happens when the file runs. That includes what happens in the first-party code it calls, and a place
    that is reached in several ways appears once for each."""

    def __init__(
        self, tree: Tree, imports: Imports, cell_ends: frozenset[int] = frozenset(), catalogue: Catalogue = BUILT_IN
    ) -> None:
        self.tree, self.cell_ends, self.catalogue = tree, cell_ends, catalogue
        self.imports = imports
        _BY_TREE[id(tree)] = self
        run = Run(tree, imports, Behaviour(catalogue))
        entries.analyse(run)
        self.record, self.escapes = run.record, run.record.escapes
        self.libraries = frozenset(name.partition(".")[0] for name in {value.name for value in run.externals.values()})
        """The top-level packages whose names the code uses."""
        self.imports, self.spellings = imports, frozenset(run.externals)
        """The file's view of its project, and every library name as the code reaches it, before aliases."""
        self._lookups: dict[tuple[int, tuple[str, ...]], list[Any]] = {}
        self.answers: dict[Any, Any] = {}

    def calls_to(self, *names: str) -> list[Call]:
        """The calls to library functions or classes with these qualified names, under any alias."""
        return self._in_order(self.record.calls_by_name, names)

    def events(self, *actions: Action) -> list[Call]:
        """The library calls that do one of these things, however they are spelled."""
        return self._in_order(self.record.calls_by_action, actions)

    def calls_with(self, *traits: Trait) -> list[Call]:
        """The calls of library functions, classes and methods that have one of these traits."""
        return self._in_order(self.record.calls_by_trait, traits)

    def calls_under(self, *prefixes: str) -> list[Call]:
        """The calls to every library name that starts with one of these."""
        return self.calls_to(*(name for name in self.record.calls_by_name if name.startswith(prefixes)))

    def method_calls(self, *names: str) -> list[Call]:
        """The calls of methods with these names, on any receiver."""
        return self._in_order(self.record.calls_by_method, names)

    def operations(self, *ops: str) -> list[Value]:
        """The results of these array operations, whether written as functions, methods or operators."""
        return self._in_order(self.record.operations, ops)

    def owns(self, site: Site) -> bool:
        """Whether the site is in this file."""
        return site.tree is self.tree

    def _in_order(self, index: dict[str, list[Any]], keys: tuple[str, ...]) -> list[Any]:
        lookup = (id(index), keys)
        if lookup not in self._lookups:
            sites = (site for key in sorted(set(keys)) for site in index.get(key, ()))
            self._lookups[lookup] = sorted(sites, key=lambda site: site.time)
        return self._lookups[lookup]


def analysis_of(tree: Tree) -> Module:
    """The analysis that is in use for a tree, which is all that a codemod is handed; or else a new one."""
    return _BY_TREE.get(id(tree)) or Module(tree, Imports(Project(Locator())))


def remembered(question: Callable[[Module], Answer]) -> Callable[[Module], Answer]:
    """Work a question about a whole module out once, however many rules ask it."""

    @wraps(question)
    def ask(module: Module) -> Answer:
        if question not in module.answers:
            module.answers[question] = question(module)
        return module.answers[question]  # type: ignore[no-any-return]

    return ask
