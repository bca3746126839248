from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import (
    Finding,
    Module,
    Op,
    Patch,
    Premise,
    Severity,
    Value,
    Write,
    codemods,
    flow,
    rule,
    syntax,
)
from mllint.domain import operations
from mllint.queries import conversions, devices, ownership, purpose

from . import _registering


@rule("MLL305", "unregistered-parameter", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """An operation on a new Parameter turns it into a plain tensor.

    `.to(...)`, `.cuda()`, arithmetic and views return a tensor that is not a Parameter, so the module does not register
    it and it is never trained. With `.to(device)` this shows only on a GPU.

    Bad:
    ```python
    import torch
    from torch import nn

    class Scale(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(4)) * 0.1
    ```

    Good:
    ```python
    import torch
    from torch import nn

    class Scale(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(4) * 0.1)
    ```

    Not reported: operations inside the constructor; a cast or move to what the Parameter already is, which returns it
    unchanged; frozen Parameters; a placeholder that another method replaces; `*=` and its kin, which act in place.

    Only under `--preview`: a move of data that is not seen to be on the CPU.

    Fix: unsafe; moves the operation inside the constructor, unless the attribute is later assigned or written in place.
    """
    for write, parameter in transformed_parameters(module):
        yield Finding(
            write,
            f"`{write.label}` gets the result of an operation on a Parameter, so it is not registered or trained",
            "apply the operation inside `nn.Parameter(...)`",
            because=[Premise("the module goes on using it", not _is_placeholder(module, write))],
            related=[(parameter, "only this is a Parameter")],
            fix=partial(_move_inside, module, write, parameter),
            preview=_may_be_there_already(write.value, parameter),
        )


def _may_be_there_already(result: Value, parameter: Value) -> bool:
    return devices.is_move(result) and parameter in result.inputs and not devices.is_on_host(parameter)


def _is_placeholder(module: Module, write: Write) -> bool:
    """A later method computes the attribute anew, without reading it."""
    for other in flow.writes_to(module, write.owner):
        if other.key == write.key and purpose.in_constructor(write) and not purpose.in_constructor(other):
            parts = list(flow.sources(other.value))
            is_new_weight = any(part.op is Op.PARAMETER_OF and not purpose.in_constructor(part) for part in parts)
            if not is_new_weight and not any(part is write.value or part.key == write.key for part in parts):
                return True
    return False


def transformed_parameters(module: Module) -> Iterator[tuple[Write, Value]]:
    """Attributes that get the result of an operation on a new Parameter, with that Parameter."""
    for write, owner in ownership.model_attributes(module, "torch"):
        value, converts = write.value, False
        while type(value) is Value and value.inputs and (value.op in operations.EFFECTS or value.op is Op.ITEM):
            converts |= type(value.node) is not cst.AugAssign and _makes_new_tensor(value)  # `*=` acts in place
            value = next((part for part in value.inputs if part.op is Op.PARAMETER_OF), value.inputs[0])
        is_new = value.op is Op.PARAMETER_OF and value.time > owner.time
        if write.augments or not is_new or _is_frozen(module, value, write):
            continue
        if converts and not any(flow.holds(member, value) for member in (owner.members or {}).values()):
            yield write, value


def _is_frozen(module: Module, parameter: Value, write: Write) -> bool:
    switches = [call for call in flow.calls_on(module, parameter, "requires_grad_") if call.time <= write.time]
    return switches[-1].constant(0, "requires_grad", True) is False if switches else ownership.is_frozen(parameter)


def _makes_new_tensor(result: Value) -> bool:
    target = result.call.argument(0, "device") if result.op is Op.TO and result.call else None
    is_as_by_default = result.op in (Op.FLOAT, Op.CPU, Op.CONTIGUOUS) or (
        target is not None and target.constant == "cpu"
    )
    return not is_as_by_default and not conversions.changes_nothing(result)


def _move_inside(module: Module, write: Write, parameter: Value) -> Patch | None:
    tree, outer, call = write.value.tree, write.value.node, parameter.node
    if not _registering.can_be_parameter(module, write):
        return None
    if type(call) is not cst.Call or not call.args or not tree.contains(outer, call):
        return None
    first, *options = call.args
    data = first.value
    if not isinstance(data, cst.Call | cst.Name | cst.Attribute | cst.Subscript) and not data.lpar:
        data = data.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    inside = call.with_changes(args=[first.with_changes(value=outer.deep_replace(call, data)), *options])
    return codemods.rewrite(tree, outer, "{new}", title="Move the operation inside", new=syntax.code(inside))
