from collections.abc import Iterator

import libcst as cst

from mllint.api import Finding, Module, Role, Severity, codemods, flow, registration, rule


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
    for write, container, item in registration.hidden_in_containers(module):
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
    for write, variable in registration.untracked_variables(module):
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
