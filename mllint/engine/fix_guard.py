"""The last guard on fixes: what is wrong with a text, so that a fix which adds to it can be dropped."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import libcst as cst
from libcst.metadata import MetadataWrapper, ScopeProvider

from mllint.diagnostics import Diagnostic, Severity


class Faults(NamedTuple):
    findings: Counter[str]
    """Errors and warnings by code, whether or not the user would be shown them."""
    undefined: frozenset[str]

    def new_since(self, before: "Faults", mended: Iterable[Diagnostic] = ()) -> str:
        """What has been added, in words. `mended` should be gone, so they cannot hide a new one of their code."""
        added = self.findings - (before.findings - Counter(found.code for found in mended))
        names = sorted(self.undefined - before.undefined)
        return " and ".join([*sorted(added), *(f"the undefined name `{name}`" for name in names)])


def faults_of(module: cst.Module, diagnostics: Iterable[Diagnostic]) -> Faults:
    scopes = set(MetadataWrapper(module, unsafe_skip_copy=True).resolve(ScopeProvider).values())
    unbound = (access.node for scope in scopes if scope for access in scope.accesses if not access.referents)
    return Faults(
        Counter(found.code for found in diagnostics if found.severity is not Severity.NOTE),
        frozenset(node.value for node in unbound if isinstance(node, cst.Name)),
    )
