"""The training rules' questions as 0.1.0 asked them: only the answers that the evidence supports."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from mllint.domain.context import Site
from mllint.engine.finding import Finding
from mllint.engine.verdict import Verdict, decide
from mllint.queries.module import Module


def _standing(module: Module, home: Any) -> list[Finding]:
    return [found for found in home.check.check(module) if decide(module, home.check, found) is Verdict.FINDING]


def _reported(module: Module, rule: str, question: str) -> Iterator[Any]:
    """The answers to a rule's own question whose first item is a place of one of its findings."""
    home = import_module(f"mllint_rules.{rule}")
    places = {site for found in _standing(module, home) for site in (found.at, *(site for site, _ in found.related))}
    return (answer for answer in getattr(home, question)(module) if answer[0] in places)


def graphs(module: Module) -> Iterator[Any]:
    return _reported(module, "allocation.graph_accumulation", "additions_with_gradients_on")


def aliased(module: Module) -> Iterator[tuple[Site, Site | None]]:
    home = import_module("mllint_rules.allocation.aliased_best_state")
    return ((found.at, found.cause) for found in _standing(module, home))


def hidden_in_containers(module: Module) -> Iterator[Any]:
    return _reported(module, "allocation.unregistered_module", "hidden_in_containers")


def untracked_variables(module: Module) -> Iterator[Any]:
    return _reported(module, "allocation.unregistered_module", "untracked_variables")


def exhausted(module: Module) -> Iterator[Any]:
    return _reported(module, "parameters.exhausted_params", "exhausted")


def never_cleared(module: Module) -> Iterator[Any]:
    return (answer[:2] for answer in _reported(module, "loop.missing_zero_grad", "uncleared_rounds"))


def wrong_modes(module: Module) -> Iterator[Any]:
    return _reported(module, "loop.eval_mode", "wrong_modes")


def dropped(module: Module) -> Iterator[Any]:
    return _reported(module, "loop.discarded_result", "dropped")


def logs_of_probabilities(module: Module) -> Iterator[Any]:
    return _reported(module, "numerics.unstable_log_softmax", "logs_of_probabilities")


def in_loops(module: Module) -> Iterator[Any]:
    return _reported(module, "loop.optimizer_in_loop", "in_loops")
