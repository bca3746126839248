"""Gradients that the code handles itself."""

import libcst as cst

from mllint.api import Loop, Module, flow, syntax
from mllint.queries.module import remembered

_ATTRIBUTES = ("grad", "_grad", "grad_sample")


@remembered
def _answers(module: Module) -> dict[int, bool]:
    return {}


def touches_gradients(module: Module, node: cst.CSTNode) -> bool:
    """Whether this code reads or sets a `.grad`."""
    known = _answers(module)
    if id(node) not in known:
        known[id(node)] = any(type(n) is cst.Attribute and n.attr.value in _ATTRIBUTES for n in syntax.walk(node))
    return known[id(node)]


def loop_touches_gradients(module: Module, loop: Loop) -> bool:
    """The same of a loop and all that it calls."""
    called = (call.followed.function.node for call in flow.during(module.record.calls, loop) if call.followed)
    return any(touches_gradients(module, node) for node in (loop.node, *called))
