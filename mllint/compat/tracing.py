"""The queries on keys and rebuilt transforms, in the forms that 0.1.0 gave."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any, NamedTuple

from mllint.domain.context import Site
from mllint.domain.values import Value
from mllint.engine.verdict import Verdict, decide
from mllint.queries import purpose
from mllint.queries.module import Module


class Reuse(NamedTuple):
    site: Site
    key: Value
    first: Site
    how: str


def reuses(module: Module) -> Iterator[Reuse]:
    key_reuse = import_module("mllint_rules.purity.key_reuse")
    for how, key, finding in key_reuse.reuses(module):
        if decide(module, key_reuse.check, finding) is Verdict.FINDING:
            yield Reuse(finding.at, key, finding.cause, how)


def rebuilt(module: Module) -> list[Any]:
    candidates = import_module("mllint_rules.transforms._rebuilding").candidates(module)
    return [
        found for found in candidates if all(p.holds or (p.needs_caller and _is_step(found)) for p in found.because)
    ]


def _is_step(found: Any) -> bool:
    return purpose.is_per_batch(found.caller.function)
