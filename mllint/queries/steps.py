"""The order of clearing, `backward` and stepping in a PyTorch training step."""

from __future__ import annotations

from typing import NamedTuple

from mllint.domain.context import Site
from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.values import Value
from mllint.frameworks import torch
from mllint.queries.module import Module, remembered


class Step(NamedTuple):
    call: Call
    optimizer: Value
    is_scaled: bool
    """Whether a scaler, or XLA, steps the optimizer that it is given."""

    @property
    def has_closure(self) -> bool:
        return len(self.call.values) > self.is_scaled


@remembered
def optimizer_steps(module: Module) -> list[Step]:
    """An unknown object's `step()` counts, unless it is seen to be a scheduler."""
    found = []
    schedulers = [call.receiver for call in module.method_calls("get_last_lr", "get_lr")]
    scalers = [call.receiver for call in module.method_calls("scale")]
    for call in module.method_calls("step"):
        receiver = call.receiver
        if receiver is None or (call.followed is not None and receiver.role is not Role.OPTIMIZER):
            continue
        if len(call.args) == 1 and (receiver.role is Role.SCALER or receiver in scalers):
            found.append(Step(call, call.args[0], True))
        elif receiver.role is Role.OPTIMIZER or not (receiver.role or call.values or receiver in schedulers):
            found.append(Step(call, receiver, False))
    found += [
        Step(call, call.args[0], True)
        for call in module.calls_to(torch.XLA_STEP)
        if len(call.values) == 1 and call.args
    ]
    return sorted(found, key=lambda step: step.call.time)


@remembered
def gradient_writes(module: Module) -> list[Site]:
    """`p.grad = None`, `p.grad.zero_()` and gradients set by hand."""
    writes: list[Site] = [write for write in module.record.writes if write.sets("grad")]
    return sorted([*writes, *module.method_calls("zero_")], key=lambda site: site.time)


def is_scheduler(module: Module, value: Value) -> bool:
    """By its class, by being asked for its rate, or by being built from an optimizer."""
    if value.role is not None:
        return value.role is Role.SCHEDULER
    if any(call.receiver is value for call in module.method_calls("get_last_lr", "get_lr")):
        return True
    maker = value.call
    is_cleared = any(call.receiver is value for call in module.method_calls("zero_grad"))
    optimizer = maker.argument(0, "optimizer") if maker is not None and maker.name.startswith("transformers.") else None
    return optimizer is not None and optimizer.role is Role.OPTIMIZER and not is_cleared
