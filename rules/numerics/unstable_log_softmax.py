from collections.abc import Iterator

import libcst as cst

from mllint.api import Finding, Module, Op, Patch, Severity, Value, codemods, rule, syntax
from mllint.queries import outputs


@rule("MLL702", "unstable-log-softmax", Severity.WARNING)
def check(module: Module) -> Iterator[Finding]:
    """`log` is taken of a softmax or sigmoid.

    The probability underflows to 0 once logits differ by about 110 in float32, or 20 in float16. Its log is then `-inf`
    and the gradient NaN. The fused functions stay finite.

    Bad:
    ```python
    import torch

    def log_likelihood(z: torch.Tensor):
        return torch.log(torch.softmax(z, dim=-1))
    ```

    Good:
    ```python
    import torch

    def log_likelihood(z: torch.Tensor):
        return torch.log_softmax(z, dim=-1)
    ```

    Not reported: a clamp or an epsilon between the two; NumPy code.

    Fix: unsafe; uses `log_softmax` or `log_sigmoid`, when the two calls are nested.
    """
    for log, activation in logs_of_probabilities(module):
        yield Finding(
            log,
            f"`{log.label}` is -inf, with a NaN gradient, when the {activation.op} underflows",
            f"use the fused `log_{activation.op}` on the logits",
            related=[(activation, f"the {activation.op}")],
            fix=_fuse(log, activation),
            cause=activation,
        )


def can_recompute(value: Value, later: Value) -> bool:
    """Whether `value`'s expression would give the same at `later`: it is nested there, or its names are bound once."""
    if value.tree.contains(later.node, value.node):
        return True
    scope, nodes = value.context.frame.scope, list(syntax.walk(value.node))
    owners = [(scope.owner(node.value), node.value) for node in nodes if type(node) is cst.Name]
    is_stable = all(owner is None or len(owner.bindings[name]) == 1 for owner, name in owners)
    has_inner_calls = sum(type(node) is cst.Call for node in nodes) > 1
    return value.context.frame is later.context.frame and is_stable and not has_inner_calls


def logs_of_probabilities(module: Module) -> Iterator[tuple[Value, Value]]:
    for log in module.operations(Op.LOG):
        if log.inputs and log.library != "numpy":
            source = log.inputs[0]
            is_complement = source.op is Op.SUBTRACT and len(source.inputs) == 2 and source.inputs[0].constant == 1
            activation = outputs.last_activation(source.inputs[1] if is_complement else source)
            if activation is not None and activation.op in (Op.SOFTMAX, Op.SIGMOID) and activation.library != "numpy":
                yield log, activation


_FUSED = {
    "torch": {"softmax": "torch.log_softmax", "sigmoid": "torch.nn.functional.logsigmoid"},
    "jax": {"softmax": "jax.nn.log_softmax", "sigmoid": "jax.nn.log_sigmoid"},
    "tf": {"softmax": "tensorflow.nn.log_softmax", "sigmoid": "tensorflow.math.log_sigmoid"},
}


def _fuse(log: Value, activation: Value) -> Patch | None:
    inner, call = activation.node, activation.call
    fused = _FUSED.get(activation.library or log.library or "torch", {}).get(activation.op)
    if log.inputs[0] is not activation or type(inner) is not cst.Call or call is None or not (call.name or call.method):
        return None
    if fused is None or not can_recompute(activation, log):
        return None
    receiver = [syntax.code(call.receiver_node)] if call.method and call.receiver_node else []
    arguments = [syntax.code(argument.with_changes(comma=cst.MaybeSentinel.DEFAULT)).strip() for argument in inner.args]
    if fused == "torch.log_softmax" and len(receiver + arguments) < 2:
        fused = "torch.nn.functional.log_softmax"
    return codemods.rewrite(
        log.tree, log.node, f"<{fused}>({{arguments}})", title="Fuse them", arguments=", ".join(receiver + arguments)
    )
