"""What traced code does that happens only once, while it is traced."""

from __future__ import annotations

from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.frameworks import numpy, python


def is_draw(call: Call) -> bool:
    """Whether the call draws from a host random generator."""
    if call.receiver is not None and call.receiver.role is Role.GENERATOR:
        return call.method not in numpy.NOT_DRAWS | python.NOT_DRAWS
    namespace, _, last = call.name.rpartition(".")
    is_scipy = call.name.startswith("scipy.stats.") and last == "rvs"
    return call.name in python.RANDOM_DRAWS or is_scipy or (namespace == "numpy.random" and last not in numpy.NOT_DRAWS)
