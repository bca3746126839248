"""Whether a function can be handed a variable that it now captures."""

from __future__ import annotations

import libcst as cst

from mllint.domain.ops import Op
from mllint.domain.values import Container, Value
from mllint.queries import flow
from mllint.queries.module import Module
from mllint.queries.safety import changes, inputs, outside, uses


def can_pass(module: Module, names: list[cst.Name], functions: set[str]) -> bool:
    """`names` are its reads of the variable, and `functions` the globals that would take one more argument."""
    reads = [read for read in module.record.reads if any(read.node is name for name in names)]
    if not reads or any(outside.may_use(module, name, reads[0]) for name in functions):
        return False
    values = inputs.values_in(module, inputs.Slot(reads[0].owner, reads[0].key))
    if any(site.context.trace is not None for value in values for site, _ in changes.touches_of(module, value)):
        return False  # it would change a copy
    transforms = [application.transform for read in reads for application in read.context.transforms]
    if all(transform.python_is_static or transform.guards for transform in transforms if transform.traces):
        return True
    parts = (part for value in values for part in flow.held(value))
    return all(map(_can_be_traced, parts)) and uses.work_as_array(module, module.tree, names)


def _can_be_traced(value: Value) -> bool:
    if type(value) is Container:
        return value.kind in ("list", "tuple", "dict")
    is_object = type(value) is not Value or (value.op is Op.CALL and value.library is None and bool(value.members))
    return not is_object and value.dtype not in ("str", "bytes") and value.op is not Op.FORMAT
