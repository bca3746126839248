"""The last guard on fixes: what is wrong with a text, so that a fix which adds to it can be dropped."""

import builtins
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from mllint.diagnostics import Diagnostic, Severity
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
    unbound = {name for scope in tree.scopes.values() for name in scope.reads if scope.owner(name) is None}
    return Faults(
        Counter(found.code for found in diagnostics if found.severity is not Severity.NOTE),
        frozenset(unbound - vars(builtins).keys()),
    )
