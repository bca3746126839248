from collections.abc import Iterator

import libcst as cst

from mllint.api import Finding, Module, Premise, Severity, codemods, rule
from mllint.domain.context import Activation
from mllint.domain.events import Access, Read, Write
from mllint.domain.kinds import Role
from mllint.domain.values import Container, Instance, Value
from mllint.queries import flow, ownership, purpose, repetition
from mllint.queries.module import remembered

from . import _shared_state


@rule(
    "MLL503", "non-const-global", Severity.NOTE, yields_to=("MLL101", "MLL102", "MLL103", "MLL104", "MLL501", "MLL504")
)
def check(module: Module) -> Iterator[Finding]:
    """A loss or training step depends on a global that is not constant.

    It costs no time in eager code. The hazard is that the function's result depends on state that its arguments do not
    show: it silently uses the wrong batch or model when it is called from elsewhere, and the value freezes once the
    function is compiled.

    Bad:
    ```python
    import torch
    from torch import nn

    net = nn.Linear(4, 1)

    def loss(x, y):
        return nn.functional.mse_loss(net(x), y)
    ```

    Good:
    ```python
    from typing import Final

    import torch
    from torch import nn

    net: Final = nn.Linear(4, 1)

    def loss(x, y):
        return nn.functional.mse_loss(net(x), y)
    ```

    Not reported: imports, functions, classes, devices and parsed arguments; names marked by `Final` or upper case that
    do not change; linen and Haiku definitions; Objax and traced code, which work by closure. A variable that changes is
    reported in losses, metrics, `forward` and `train_step`; an unmarked model, trainable tensor or mutable container
    only in losses and metrics.

    Fix: safe; annotates the variable as `Final`, when it is bound once, at module level, outside loops.
    """
    for use, write in changing(module):
        yield Finding(
            use,
            f"`{_shared_state.user(use)}` depends on the global `{use.key}`, which changes while it is in use",
            "pass it as an argument",
            because=[Premise("it changes here", not repetition.is_switched_off(write), at=write)],
            subject=_shared_state.subject(use),
        )
    for read in unmarked_state(module):
        yield Finding(
            read,
            f"`{_shared_state.user(read)}` depends on the global `{read.key}`, which is not marked constant",
            "pass it as an argument, or mark it with `Final` or an UPPER_CASE name",
            fix=codemods.mark_final(read.tree, read.node) if type(read.node) is cst.Name else None,
            subject=_shared_state.subject(read),
        )


def _is_eager(module: Module, access: Access) -> bool:
    by_closure = any(application.transform.library == "objax" for application in access.context.transforms)
    is_compiled = any(application.transform.guards for application in access.context.transforms)
    return not by_closure and not is_compiled and not repetition.may_be_traced(module, access)


def _is_loss_or_metric(module: Module, activation: Activation | None) -> bool:
    if activation is None:
        return False
    is_metric = purpose.is_metric(activation.function) and activation in _computing_activations(module)
    return is_metric or _shared_state.is_loss_code(module, activation)


@remembered
def _computing_activations(module: Module) -> set[Activation]:
    """As opposed to those that register, list or reset metrics."""
    results = (value for values in module.record.operations.values() for value in values)
    return {activation for site in (*results, *module.record.model_calls) for activation in site.stack()}


def changing(module: Module) -> Iterator[tuple[Access, Write]]:
    """Uses by a loss, metric or step of a global that changes while that function is in use."""
    assignments = [w for w in module.record.writes if w.is_global and w.activation is not None and module.owns(w)]
    for use in sorted([*_shared_state.global_reads(module), *assignments], key=lambda access: access.time):
        activation = use.activation
        if activation is None or not (_is_loss_or_metric(module, activation) or purpose.is_step(activation.function)):
            continue
        if activation.function.name == "<lambda>" or not _is_eager(module, use) or _shared_state.is_setting(use.value):
            continue
        rebinds = [write for write in flow.writes_to(module, use.owner) if write.key == use.key]
        if write := next(
            (w for w in (*rebinds, *_mutations(module, use)) if _is_while_in_use(w, use, activation)), None
        ):
            yield use, write


def _mutations(module: Module, use: Access) -> list[Write]:
    """Changes by other code to the part of a container that is read. A log that the function fills is no input."""
    parent = use.tree.parent(use.node)
    if type(use.value) is not Container or type(use) is not Read or type(parent) is not cst.Subscript:
        return []
    index = getattr(parent.slice[0].slice, "value", None)
    key = index.evaluated_value if isinstance(index, cst.SimpleString | cst.Integer) else None
    writes = [write for write in flow.writes_to(module, use.value) if key is None or write.key in (key, None)]
    is_filled_here = any(use.activation is not None and write.is_within(use.activation) for write in writes)
    return [] if is_filled_here else writes


def _is_while_in_use(write: Write, use: Access, activation: Activation) -> bool:
    if write.activation is not None and write.activation.function.node is activation.function.node:
        return not repetition.happens_once(write, write.activation)
    if write.context.entry != use.context.entry:
        return any(purpose.is_training_hook(caller.function) for caller in write.stack())
    # A function defined in the loop closes over that iteration's values on purpose.
    return any(loop not in activation.function.context.loops for loop in write.shared_loops(use))


def unmarked_state(module: Module) -> Iterator[Read]:
    """Reads by a loss or metric of a model, trainable tensor or mutable container that is not marked constant."""
    for read in _shared_state.global_reads(module):
        if (
            not any(map(_is_state, read.value.options))
            or _shared_state.is_marked_constant(read)
            or _shared_state.user(read) == "<lambda>"
        ):
            continue
        if (
            _is_loss_or_metric(module, read.activation)
            and _is_eager(module, read)
            and not _lends_structure(module, read)
        ):
            yield read


def _is_state(value: Value) -> bool:
    if value.role is Role.MODEL:
        is_stateless_layer = type(value) is Instance and value.cls is None and value.name != "keras.Model"
        return not is_stateless_layer or ownership.has_weights(value)
    is_mutable = type(value) is Container and value.kind in ("list", "dict", "set")
    return is_mutable or value.role in (Role.PARAMETER, Role.VARIABLE)


def _lends_structure(module: Module, read: Read) -> bool:
    return any(call.node_of(read.value) is read.node for call in module.calls_to("torch.func.functional_call"))
