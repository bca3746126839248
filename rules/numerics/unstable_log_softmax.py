from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import Finding, Module, Op, Patch, Premise, Role, Severity, Value, codemods, flow, rule, syntax
from mllint.domain import operations
from mllint.queries import gradients, liveness, outputs, purpose, steps
from mllint.queries.module import remembered

_PICKS = (Op.GATHER, Op.ITEM, Op.TAKE_ALONG_AXIS)
_BOUNDED = (Op.TANH, Op.SIGMOID, Op.SOFTMAX, Op.NORMALIZE, Op.COSINE_SIMILARITY, Op.SIN, Op.COS, Op.RELU6)
_PRODUCTS = (Op.MULTIPLY, Op.MATMUL, Op.MM, Op.BMM, Op.MV, Op.DOT, Op.EINSUM)
_SUMS = (Op.ADD, Op.SUBTRACT, Op.NEGATIVE, Op.SUM, Op.MEAN)
_WRITTEN = (Op.LITERAL, Op.CONTAINER, Op.EXTERNAL, Op.SLICE)
_MILD_SCALE = 15
"""A sigmoid rounds to 1 from about 17 in float32."""


@rule("MLL702", "unstable-log-softmax", Severity.WARNING)
def check(module: Module) -> Iterator[Finding]:
    """A loss takes the `log` of a softmax or sigmoid.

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

    Not reported: a clamp or an epsilon between the two; a log that no gradient passes through; the chance of an action
    that the same policy has just drawn; a rate that is one learned number; logits that are written out or drawn at
    random, and never differentiated; a torch script that differentiates nothing; NumPy code.

    Only under `--preview`: float64 logits; logits made from a `tanh`, a cosine or a normalised vector; a softmax of
    free parameters alone.

    Fix: unsafe; uses `log_softmax` or `log_sigmoid`, when the two calls are nested.
    """
    for log, activation in logs_of_probabilities(module):
        loss = None if _is_in_script_without_autograd(module, log) else gradients.flows_back_to(module, log)
        logits = next((part for part in activation.inputs if part.role is not Role.MODEL), activation)
        can_underflow = not _is_learned_rate(activation) and not _is_chance_of_own_draw(module, log, activation)
        is_wide = logits.op is Op.DOUBLE or logits.dtype == "float64"
        yield Finding(
            log,
            f"`{log.label}` is -inf, with a NaN gradient, when the {activation.op} underflows",
            f"use the fused `log_{activation.op}` on the logits",
            because=[
                Premise(f"this {activation.op} can round to 0 or 1", can_underflow, activation),
                Premise("training moves the logits", gradients.reaches_loss(module, log) or not _is_made_up(logits)),
                Premise("a gradient passes through the log", True if loss or _is_likelihood(log) else None),
            ],
            harm=(loss.site, "the NaN reaches the weights from this loss") if loss and not loss.function else None,
            fix=partial(_fuse, log, activation),
            cause=activation,
            preview=is_wide or _is_held_in_range(logits) or _is_weight(logits),
        )


def _is_in_script_without_autograd(module: Module, log: Value) -> bool:
    """The script's own run gets here and asks for no gradient, so a loss is only a number to report."""
    is_differentiated = gradients.objectives(module) or module.calls_to("torch.autograd.grad")
    is_trainable = any(part.role is not None for part in flow.sources(log))
    return log.library == "torch" and log.context.entry == 0 and not is_differentiated and not is_trainable


def _is_made_up(logits: Value) -> bool:
    """Example numbers: no argument, weight or model goes into them."""
    return all(
        part.role is None and (part.op in _WRITTEN or part.op in operations.EFFECTS) for part in flow.sources(logits)
    )


def _is_held_in_range(value: Value, depth: int = 0) -> bool:
    """Whether it is bounded, or a product with a unit vector, and no low temperature sharpens it."""
    if value.op in _BOUNDED:
        return True
    arrays = [part for part in value.inputs if not part.is_constant]
    if not arrays or depth > 10:
        return False
    if value.op is Op.ITEM or value.op in operations.LAYOUT_ONLY:
        return _is_held_in_range(arrays[0], depth + 1)
    if value.op in _SUMS:
        return all(_is_held_in_range(part, depth + 1) for part in arrays)
    if value.op in _PRODUCTS and len(arrays) > 1:
        held = [_is_held_in_range(part, depth + 1) for part in arrays]
        return all(held) or (value.op is not Op.MULTIPLY and any(map(_is_unit_vector, arrays)))
    factor = next((part.constant for part in value.inputs if part.is_constant), None)
    if value.op not in (Op.MULTIPLY, Op.DIVIDE) or not isinstance(factor, int | float) or not factor:
        return False
    scale = factor if value.op is Op.MULTIPLY else 1 / factor
    return abs(scale) <= _MILD_SCALE and _is_held_in_range(arrays[0], depth + 1)


def _is_unit_vector(value: Value) -> bool:
    while value.inputs and (value.op is Op.ITEM or value.op in operations.LAYOUT_ONLY):
        value = value.inputs[0]
    return value.op is Op.NORMALIZE


def _is_likelihood(log: Value) -> bool:
    """Whether it goes into the result of a function that offers a log-likelihood for its callers to maximise."""
    offered = (f.result for f in log.stack() if f.is_entry and "likelihood" in purpose.words_of(f.name))
    return not log.context.no_grad and any(log in flow.sources(result, liveness.blocks) for result in offered if result)


def _is_learned_rate(activation: Value) -> bool:
    """A logit that is a weight itself moves by one small step at a time, whatever the data."""
    return activation.op is Op.SIGMOID and bool(activation.inputs) and _is_weight(activation.inputs[0])


def _is_weight(logit: Value) -> bool:
    while logit.inputs and logit.role is None and logit.op in operations.LAYOUT_ONLY:
        logit = logit.inputs[0]
    is_weight = logit.op is Op.PARAMETER_OF or logit.role is Role.VARIABLE
    return is_weight or (logit.call is not None and logit.call.method in ("add_weight", "add_variable"))


def _is_chance_of_own_draw(module: Module, log: Value, activation: Value) -> bool:
    """A policy gradient: what was just drawn has a chance above zero, until the policy is trained on it again."""
    picks = flow.sources(log.inputs[0], stop=lambda value: value is activation or value.op in _PICKS)
    pick = next((value for value in picks if value.op in _PICKS and len(value.inputs) > 1), None)
    if pick is None or id(outputs.layer_of(activation).node) not in _sampled(module):
        return False
    index = pick.inputs[-1]
    if any(not index.made_in(loop) and steps.during(module, loop) for loop in log.local_loops[-1:]):
        return False
    # Imitation maximises the plain likelihood of another's actions.
    return any(
        user.op is Op.MULTIPLY
        for user in flow.derived(module, log, lambda user: user.context.frame is log.context.frame)
    )


@remembered
def _sampled(module: Module) -> set[int]:
    """The nodes of the softmaxes whose probabilities something draws from."""
    draws = [call.receiver for call in module.method_calls("sample") if call.receiver]
    draws += module.operations(Op.MULTINOMIAL, Op.CHOICE, Op.CATEGORICAL)
    given = [part for draw in draws for part in (draw, *(draw.call.values if draw.call else ()))]
    sources = flow.reaching(((value, None) for value in given), stop=lambda value: value.op is Op.SOFTMAX)
    return {id(outputs.layer_of(value).node) for value in sources if value.op is Op.SOFTMAX}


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
