from collections.abc import Iterator

import libcst as cst

from mllint.api import Container, Finding, Module, Op, Role, Severity, Value, Write, codemods, flow, rule
from mllint.frameworks import tensorflow, torch
from mllint.libraries.shared.models import submodules
from mllint.queries import optimizers, ownership


@rule("MLL304", "unregistered-module", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """Layers or parameters are kept where their module cannot find them.

    `nn.Module` does not look inside plain lists, tuples and dicts, so what they hold is not trained, saved or moved to
    the device. A Keras 3 layer likewise ignores a `tf.Variable` attribute.

    Bad:
    ```python
    import torch
    from torch import nn

    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = [nn.Linear(4, 4) for _ in range(3)]
    ```

    Good:
    ```python
    import torch
    from torch import nn

    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([nn.Linear(4, 4) for _ in range(3)])
    ```

    Not reported: layers that are also registered another way; layers without weights; models that were passed in;
    weights that the code trains or assigns by hand; lists in Keras, which it tracks.

    Fix: unsafe; wraps the container in `ModuleList`, `ModuleDict`, `ParameterList` or `ParameterDict`, or uses
    `keras.Variable`.
    """
    for write, container, item in hidden_in_containers(module):
        holder = ("Module" if item.role is Role.MODEL else "Parameter") + (
            "Dict" if container.kind == "dict" else "List"
        )
        is_flat = all(part.role is item.role for part in flow.held(container) if part is not container)
        assigned = getattr(write.tree.statement(write.node), "value", None)
        template, title = f"<torch.nn.{holder}>({{0}})", f"Use nn.{holder}"
        yield Finding(
            write,
            f"`{write.label}` is a plain {container.kind}, so what it holds is not trained, saved or moved",
            f"use `nn.{holder}`",
            related=[(item, "this is not registered")],
            fix=codemods.rewrite(write.tree, assigned, template, title=title) if is_flat and assigned else None,
        )
    for write, variable in untracked_variables(module):
        call = variable.node
        is_plain = type(call) is cst.Call and len(call.args) == 1 and call.args[0].keyword is None
        yield Finding(
            write,
            f"Keras 3 does not track the `tf.Variable` in `{write.label}`, so it is not trained or saved",
            "use `self.add_weight(...)` or `keras.Variable`",
            fix=codemods.replace_call(write.tree, call, "<keras.Variable>")
            if type(call) is cst.Call and is_plain
            else None,
        )


def hidden_in_containers(module: Module) -> Iterator[tuple[Write, Container, Value]]:
    """Plain containers on a torch module, each with a layer or parameter that the module has no other way to."""
    for write, owner in ownership.model_attributes(module, "torch"):
        container, members = write.value, owner.members or {}
        if type(container) is not Container or container.kind not in ("list", "tuple", "dict"):
            continue
        own = [item for item in flow.held(container) if _is_own_weight(item, owner)]
        if not own or not flow.holds(members.get(write.key, owner), container):
            continue
        proper = [member for member in members.values() if not any(type(o) is Container for o in member.options)]
        registered = {part for member in proper for part in submodules(member)}
        if hidden := [item for item in own if item not in registered and not _is_handed_on(module, item)]:
            yield write, container, hidden[0]


def _is_own_weight(item: Value, owner: Value) -> bool:
    """A model that was passed in, or copied, is often hidden on purpose: a teacher, or a moving average."""
    is_layer = item.role is Role.MODEL or item.op is Op.PARAMETER_OF
    is_clone = item.op is Op.DEEPCOPY and bool(item.loops)  # a stack of equal layers
    return (
        is_layer
        and (is_clone or ownership.is_new_state(item))
        and item.time > owner.time
        and ownership.has_weights(item)
    )


def _is_handed_on(module: Module, item: Value) -> bool:
    for call in flow.passed_to(module, item):
        is_registered = call.method in torch.REGISTERING_METHODS or call.name == "builtins.setattr"
        if is_registered or call.opaque or call.result.role is Role.OPTIMIZER:
            return True
    if any(
        w.kind == "item" and isinstance(w.owner, Value) and w.owner.role is Role.MODEL
        for w in flow.stores(module, item)
    ):
        return True
    made = (call.result for call in module.record.calls if call.result.role is Role.OPTIMIZER)
    if any(item in optimizers.trained_by(optimizer) for optimizer in made):
        return True
    return any(write.sets("grad") and write.owner is item for write in module.record.writes)  # trained by hand


def untracked_variables(module: Module) -> Iterator[tuple[Write, Value]]:
    """Trainable `tf.Variable`s kept on a Keras layer."""
    for write, _ in ownership.model_attributes(module, "keras"):
        for item in flow.held(write.value):
            is_variable = item.name == tensorflow.VARIABLE and ownership.is_new_state(item)
            is_trainable = is_variable and not ownership.is_frozen(item) and item.dtype not in ("int", "bool")
            if is_trainable and not _is_trained_by_hand(module, item):
                yield write, item


def _is_trained_by_hand(module: Module, variable: Value) -> bool:
    given = [call.argument(1, "sources") for call in module.method_calls("gradient")]
    given += [call.receiver for call in module.method_calls("assign", "assign_add", "assign_sub")]
    return any(item.node is variable.node for value in given if value is not None for item in flow.held(value))
