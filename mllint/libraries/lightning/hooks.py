"""The training loop that Lightning runs for the code."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.facts import DTYPE
from mllint.domain.kinds import Role
from mllint.domain.values import Value
from mllint.interpreter import attributes, containers, dispatch, loops
from mllint.libraries.hooks import (
    handles,
    handles_methods_of,
)
from mllint.libraries.shared import (
    models,
    wrappers,
)

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_BATCH_TRANSFER_HOOKS = ("on_before_batch_transfer", "on_after_batch_transfer", "transfer_batch_to_device")


@handles_methods_of(("lightning", Role.TRAINER))
def _fit(run: Run, call: Call, trainer: Value) -> Value | None:
    model = call.argument(0, "model")
    if call.method != "fit" or model is None:
        return None
    if trainer.call is not None and "precision" in trainer.call.kwargs:
        for part in models.submodules(model):
            run.set_fact(part, DTYPE, None, call)
    source = call.argument(1, "train_dataloaders", "datamodule") or model
    if any(attributes.method(run, o, hook, call.node) for o in (source, model) for hook in _BATCH_TRANSFER_HOOKS):
        return None
    for hook in ("setup", "train_dataloader"):
        if (method := attributes.method(run, source, hook, call.node)) is not None:
            made = dispatch.invoke(run, call.node, method, [], synthetic=True)
            source = made if hook == "train_dataloader" else source
    step = attributes.method(run, model, "training_step", call.node)
    if step is not None and source.element is not None:
        batch = containers.next_of(run, source, call.node, None)
        loops.repeat(run, call.node, source, lambda: dispatch.invoke(run, call.node, step, [batch], synthetic=True))
    return dispatch.result_of(run, call)


@handles("lightning.Fabric.setup", "lightning.Fabric.setup_module")
def _setup(run: Run, call: Call) -> None:
    wrappers.wrap_models_among(run, call)
