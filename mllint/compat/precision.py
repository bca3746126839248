"""The float64 questions as 0.1.0 asked them: only the answers that the evidence supports."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from mllint.engine.verdict import Verdict, decide
from mllint.queries.module import Module


def _standing(module: Module, rule: str) -> Iterator[Any]:
    home = import_module(f"mllint_rules.float64.{rule}")
    for mismatch in home.mismatches(module):
        if decide(module, home.check, home.finding(module, mismatch)) is Verdict.FINDING:
            yield mismatch


def rejected(module: Module) -> Iterator[Any]:
    return _standing(module, "float64_input")


def widened(module: Module) -> Iterator[Any]:
    return _standing(module, "float64_promotion")
