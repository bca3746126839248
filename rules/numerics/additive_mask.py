from collections.abc import Iterator

from mllint.api import Call, Finding, Module, Op, Premise, Severity, Value, flow, rule, syntax
from mllint.domain import axes, operations
from mllint.domain.rows import Action, Trait

_FLOATS = ("float16", "float32", "float64")
_MOVES = (Op.CLONE, Op.CONTIGUOUS, Op.CPU, Op.CUDA, Op.DETACH, Op.ITEM, Op.FROM_NUMPY, Op.TENSOR, Op.AS_TENSOR, Op.FLIP)


@rule("MLL708", "additive-mask", Severity.ERROR, needs={"torch"})
def check(module: Module) -> Iterator[Finding]:
    """Attention is given a float mask of zeros and ones, which hides nothing.

    `scaled_dot_product_attention`, `MultiheadAttention` and the `Transformer` layers add a float mask to the scores.
    Adding 1 or 0 shifts them a little, so the future and the padding are still attended to. No error is raised.

    Bad:
    ```python
    import torch
    import torch.nn.functional as F

    states = torch.randn(1, 2, 8, 4)
    visible = torch.ones(8, 8).tril()
    print(F.scaled_dot_product_attention(states, states, states, attn_mask=visible))
    ```

    Good:
    ```python
    import torch
    import torch.nn.functional as F

    states = torch.randn(1, 2, 8, 4)
    visible = torch.ones(8, 8, dtype=torch.bool).tril()
    print(F.scaled_dot_product_attention(states, states, states, attn_mask=visible))
    ```

    Not reported: bool masks; a mask that is filled, scaled or passed through `log` on the way; learned biases; all
    zeros or all ones; `is_causal=True`; Hugging Face models and attention written by hand, which take zeros and ones.

    Fix: none. In a bool mask True means "keep" to the function and "hide" to the layers, so only you know which way
    round it goes.
    """
    for call, mask in _masks(module):
        origin = _zeros_and_ones(module, mask)
        if origin is None:
            continue
        name = f"`{syntax.label(node)}`" if (node := call.node_of(mask)) else "the mask"
        meaning = "may be attended to" if call.action is Action.ATTENTION else "is to be hidden"
        yield Finding(
            call,
            f"`{call.title}` adds {name}, a float mask of zeros and ones, to its scores, so nothing is hidden",
            f"pass a bool mask that is True where a position {meaning}, or a float mask of 0 and `-inf`",
            because=[
                Premise("this makes floats that are 0 or 1", _is_float(mask), at=origin),
                Premise("the call does not mask by itself", not _is_causal(call)),
            ],
            harm=(call, "the mask is added to the scores"),
            cause=origin,
        )


def _masks(module: Module) -> Iterator[tuple[Call, Value]]:
    for call in module.events(Action.ATTENTION):
        if call.name.startswith("torch.") and (mask := call.slot("mask")) is not None:
            yield from ((call, option) for option in mask.options)
    for call in module.record.model_calls:
        kind = call.callee.row and call.callee.row.kind
        if kind is not None and call.callee.has(Trait.ADDS_MASKS):
            named = (value for name, value in call.kwargs.items() if name.endswith("mask"))
            yield from ((call, option) for mask in (*call.args[kind.inputs :], *named) for option in mask.options)


def _is_causal(call: Call) -> bool:
    flags = [value for name, value in call.kwargs.items() if name.endswith("is_causal")]
    return any(flag.constant is not False for flag in flags)


def _is_float(mask: Value) -> bool | None:
    """Integer masks raise, so a cast to the dtype of another tensor is to that of the scores."""
    while mask.dtype is None and (parts := axes.operands(mask)):
        call = mask.call
        if mask.op is Op.TYPE_AS or (call is not None and any(value.key == "dtype" for value in call.values)):
            return True
        if mask.op is Op.TO and len(parts) > 1 and parts[1].is_array:
            return True
        if mask.op not in operations.EFFECTS and mask.op is not Op.ITEM:
            return None
        mask = next((part for part in parts if not part.is_constant), parts[0])
    return mask.dtype in _FLOATS


def _zeros_and_ones(module: Module, value: Value, depth: int = 0) -> Value | None:
    """Where `value` came to hold both zeros and ones, if it has only been moved about since."""
    parts, effect = axes.operands(value), operations.EFFECTS.get(value.op)
    if depth > 20 or not parts:
        return None
    if value.is_filled:
        writes = flow.writes_to(module, value)
        is_cut = writes and all(write.call and write.call.method in ("tril_", "triu_") for write in writes)
        return value if is_cut and _is_ones(value) else None
    if value.op in (Op.TRIL, Op.TRIU) and _is_ones(parts[0]) and not parts[0].is_filled:
        return value
    if effect is operations.Effect.CAST and parts[0].dtype == "bool" and value.dtype != "bool":
        return None if _is_uniform(parts[0]) else value
    if value.op is Op.SUBTRACT and len(parts) == 2 and parts[0].constant == 1:
        return _zeros_and_ones(module, parts[1], depth + 1)
    is_moved = effect in (operations.Effect.CAST, operations.Effect.RESHAPE) or value.op in (*_MOVES, Op.TRIL, Op.TRIU)
    return _zeros_and_ones(module, parts[0], depth + 1) if is_moved else None


def _is_ones(value: Value) -> bool:
    while operations.EFFECTS.get(value.op) is operations.Effect.CAST or value.op in (Op.CUDA, Op.CPU):
        value = value.inputs[0]
    return value.op in (Op.ONES, Op.ONES_LIKE, Op.NEW_ONES)


def _is_uniform(value: Value) -> bool:
    return not value.is_filled and (_is_ones(value) or value.op in (Op.ZEROS, Op.ZEROS_LIKE, Op.NEW_ZEROS))
