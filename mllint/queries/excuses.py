"""Reasons, each for a kind of code, why a finding that is right does not matter."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.queries import flow, purpose
from mllint.queries.module import Module

if TYPE_CHECKING:
    from mllint.engine.finding import Finding

_DISPLAYS = ("builtins.print", "logging.", "absl.logging.", "pprint.", "IPython.", "matplotlib.", "seaborn.", "tqdm.")


def in_test(module: Module, finding: Finding) -> bool:
    """A test's model is not there to learn or to be scored."""
    return purpose.is_test(finding.at)


def shown_on_purpose(module: Module, finding: Finding) -> bool:
    """A notebook makes the faulty call once, at its top level, and only displays what comes of it."""
    call = finding.harm[0] if finding.harm else None
    if not module.cell_ends or not isinstance(call, Call) or call.activation is not None or call.loops:
        return False
    results = (value for option in call.result.options for value in flow.derived(module, option))
    return all(displays(taker) for value in results for taker in flow.passed_to(module, value) if taker.time > call.end)


def displays(call: Call) -> bool:
    """Whether a call prints, logs or plots its arguments."""
    maker = call.receiver.holder.call if call.receiver is not None else None
    return call.method == "format" or any(c is not None and c.name.startswith(_DISPLAYS) for c in (call, maker))
