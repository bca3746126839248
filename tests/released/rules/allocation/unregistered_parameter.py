from collections.abc import Iterator

import libcst as cst

from mllint.api import Finding, Module, Patch, Severity, Value, codemods, registration, rule, syntax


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

    Not reported: operations inside the constructor; `.float()` and `.to("cpu")`, which convert nothing; frozen
    Parameters.

    Fix: unsafe; moves the operation inside the constructor.
    """
    for write, parameter in registration.transformed_parameters(module):
        yield Finding(
            write,
            f"`{write.label}` gets the result of an operation on a Parameter, so it is not registered or trained",
            "apply the operation inside `nn.Parameter(...)`",
            fix=_move_inside(write.value, parameter),
        )


def _move_inside(result: Value, parameter: Value) -> Patch | None:
    tree, outer, call = result.tree, result.node, parameter.node
    if type(call) is not cst.Call or not call.args or not tree.contains(outer, call):
        return None
    first, *options = call.args
    data = first.value
    if not isinstance(data, cst.Call | cst.Name | cst.Attribute | cst.Subscript) and not data.lpar:
        data = data.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    inside = call.with_changes(args=[first.with_changes(value=outer.deep_replace(call, data)), *options])
    return codemods.rewrite(tree, outer, "{new}", title="Move the operation inside", new=syntax.code(inside))
