"""A rule, and the decorator that declares one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from mllint.diagnostics import Severity

if TYPE_CHECKING:
    from mllint.engine.finding import Finding
    from mllint.queries.module import Module

Check = Callable[["Module"], Iterable["Finding"]]
Excuse = Callable[["Module", "Finding"], bool]


class Rule(NamedTuple):
    code: str
    name: str
    severity: Severity
    doc: str
    """The check's docstring as written: Markdown whose first line is a summary."""
    check: Check
    default: bool = True
    yields_to: tuple[str, ...] = ()
    unless: tuple[Excuse, ...] = ()
    preview: bool = False
    needs: frozenset[str] = frozenset()


def rule(
    code: str,
    name: str,
    severity: Severity,
    *,
    default: bool = True,
    yields_to: tuple[str, ...] = (),
    unless: tuple[Excuse, ...] = (),
    preview: bool = False,
    needs: Iterable[str] = (),
) -> Callable[[Check], Rule]:
    """Declare a rule. `default=False` makes it opt-in; `preview=True` keeps it for `--preview`.

    `yields_to` lists codes that describe the same mistake better: where one of them reports the same statement, or a
    finding with the same `subject`, this rule's finding is dropped.

    `unless` lists reasons, each for a kind of code, why a finding that is right does not matter.

    `needs` lists top-level packages. The rule is skipped for a file that reaches none of them.
    """
    libraries = frozenset([needs] if isinstance(needs, str) else needs)
    return lambda check: Rule(
        code, name, severity, check.__doc__ or "", check, default, yields_to, unless, preview, libraries
    )
