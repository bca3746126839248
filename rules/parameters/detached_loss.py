from collections.abc import Iterator

import libcst as cst

from mllint.api import Container, Finding, Module, Op, Patch, Severity, Value, codemods, rule
from mllint.queries import gradients, purpose, terms


@rule("MLL102", "detached-loss", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A term of the loss is cut off from the gradient.

    `state_dict()`, `.data`, `.detach()`, `.item()`, `.numpy()`, `get_weights()` and `torch.tensor([...])` give plain
    numbers with no link to the weights. The term still shows in the printed loss, but its gradient is zero, so it
    trains nothing and raises no error.

    Bad:
    ```python
    import torch
    from torch import nn

    def l2_penalty(net):
        return sum(p.data.square().sum() for p in net.parameters())
    ```

    Good:
    ```python
    import torch
    from torch import nn

    def l2_penalty(weights):
        return sum(p.square().sum() for p in weights)
    ```

    Not reported: a cut on one side of a term that still has a live side (targets, teachers, baselines, weights,
    straight-through estimators); a cut input to a model, as in a GAN; constants; values computed under `no_grad`; and
    values that are only reported.

    Fix: unsafe; drops the cut, or uses `named_parameters()`, `trainable_weights` or `torch.stack`. Training changes,
    because the term starts to count.
    """
    for objective in (*gradients.objectives(module), *gradients.named_objectives(module)):
        for cut, is_whole in terms.cut_off(module, objective):
            part = "the loss" if is_whole else "this term of the loss"
            yield Finding(
                cut,
                f"`{cut.label}` cuts {part} off from the gradient, so it trains nothing",
                _ADVICE.get(cut.op, "keep the term a tensor with its graph; detach only a copy that you log"),
                related=[] if objective.function else [(objective.site, "the loss is differentiated here")],
                fix=_reconnect(cut),
                cause=None if purpose.is_in_plain_loss(cut) else objective.site,
            )


_ADVICE = {
    "state_dict": "use `named_parameters()`: `state_dict()` holds detached tensors",
    "get_weights": "use `trainable_weights`: `get_weights()` returns NumPy copies",
    "tensor": "combine the terms with `torch.stack` or `sum`: `torch.tensor` copies their values only",
}


def _reconnect(cut: Value) -> Patch | None:
    node, tree, title = cut.node, cut.tree, "Keep the gradient"
    if type(node) is cst.Attribute:
        return codemods.rewrite(tree, node, "{tensor}", title=title, tensor=node.value)
    if type(node) is not cst.Call or cut.call is None:
        return None
    if (receiver := cut.call.receiver_node) is not None and cut.call.method:
        templates = {"state_dict": "dict({it}.named_parameters())", "get_weights": "{it}.weights"}
        is_numpy_next = cut.op is Op.NUMPY and cut.inputs[0].library != "tf"
        template = templates.get(cut.op, "{it}")
        return None if is_numpy_next else codemods.rewrite(tree, node, template, title=title, it=receiver)
    if not node.args:
        return None
    is_list = type(cut.inputs[0]) is Container
    return codemods.rewrite(
        tree, node, "<torch.stack>({it})" if is_list else "{it}", title=title, it=node.args[0].value
    )
