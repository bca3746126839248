"""The question on a hoist's safety, in the form that 0.1.0 gave."""

from mllint.domain.values import Transformed
from mllint.queries.module import Module
from mllint.queries.safety import moves


def is_pure(module: Module, built: Transformed) -> bool:
    return not built.transform.traces or moves.traces_the_same(module, built)
