"""The last guard on fixes: what is wrong with a text, so that a fix which adds to it can be dropped."""

import builtins
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mllint.diagnostics import Diagnostic, Severity
from mllint.source import syntax
from mllint.source.scope import COMPREHENSIONS
from mllint.source.tree import Tree


class Faults(NamedTuple):
    findings: Counter[str]
    """Errors and warnings by code, whether or not the user would be shown them."""
    undefined: frozenset[str]

    def new_since(self, before: "Faults", mended: Iterable[Diagnostic] = ()) -> str:
        """What has been added, in words. `mended` should be gone, so they cannot hide a new one of their code."""
        added = self.findings - (before.findings - Counter(found.code for found in mended))
        names = sorted(self.undefined - before.undefined)
        return " and ".join([*sorted(added), *(f"the undefined name `{name}`" for name in names)])


def faults_of(tree: Tree, diagnostics: Iterable[Diagnostic]) -> Faults:
    return Faults(
        Counter(found.code for found in diagnostics if found.severity is not Severity.NOTE),
        frozenset(_unbound_names(tree)).difference(vars(builtins)),
    )


def _unbound_names(tree: Tree) -> Iterator[str]:
    """Those that nothing binds, and those that their own scope reads before it binds them."""
    order = {id(node): number for number, node in enumerate(syntax.walk(tree.module))}
    for scope in tree.scopes.values():
        is_in_order = not scope.is_class and type(scope.node) not in COMPREHENSIONS
        for name, reads in scope.reads.items():
            owner = scope.owner(name)
            if owner is None:
                yield name
            elif owner is scope and is_in_order:
                first_read, first_binding = (
                    min(order.get(id(n), 0) for n in ns) for ns in (reads, scope.bindings[name])
                )
                if first_read < first_binding:
                    yield name
