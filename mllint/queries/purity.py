"""Calls whose result is not determined by their arguments."""

from __future__ import annotations

from mllint.domain.events import Call
from mllint.domain.kinds import Role, words
from mllint.domain.rows import Action

_MANAGES_STATE = words("seed manual_seed getstate setstate get_state set_state bit_generator spawn")


def is_draw(call: Call) -> bool:
    """Whether the call draws from a host random generator."""
    if call.receiver is not None and call.receiver.role is Role.GENERATOR:
        return call.method not in _MANAGES_STATE
    namespace, _, last = call.name.rpartition(".")
    is_scipy = call.name.startswith("scipy.stats.") and last == "rvs"
    is_numpy = namespace == "numpy.random" and last.islower() and last not in _MANAGES_STATE
    return call.action is Action.HOST_DRAW or is_scipy or (is_numpy and call.result.role is not Role.GENERATOR)
