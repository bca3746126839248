from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from mllint.api import Call, Container, Finding, Module, Op, Premise, Severity, Value, flow, rule
from mllint.domain.rows import Action, Trait

from ._tensors import forwards, layout_source, name_of, token_ids

_DEEPEST = 8


class Window(NamedTuple):
    """Tokens that begin `start` positions into `whole`."""

    whole: Value
    start: Counter[Hashable]
    """A sum: each term with its factor. The constant's term is 1."""
    cut: Value | None
    is_changed: bool


@rule("MLL821", "label-shift", Severity.ERROR, preview=True, needs={"transformers"})
def check(module: Module) -> Iterator[Finding]:
    """The labels of a causal language model are shifted twice, or not at all.

    A causal model from `transformers` shifts `labels` by itself. Given labels that are already one position ahead, it
    learns to predict the token after the next. Its logits are not shifted, so a cross-entropy against the input ids
    teaches it to copy. Either way the loss falls as usual, and generation gives nonsense.

    Bad:
    ```python
    from transformers import AutoModelForCausalLM

    def fine_tune(name, tokens):
        model = AutoModelForCausalLM.from_pretrained(name)
        model(input_ids=tokens[:, :-1], labels=tokens[:, 1:]).loss.backward()
    ```

    Good:
    ```python
    from transformers import AutoModelForCausalLM

    def fine_tune(name, tokens):
        model = AutoModelForCausalLM.from_pretrained(name)
        model(input_ids=tokens, labels=tokens).loss.backward()
    ```

    Not reported: shifted labels with the caller's own loss; `shift_labels=`; a model's loss that is not used;
    encoder-decoder and masked models; the project's own models, as in nanoGPT; `trust_remote_code`; inputs and labels
    that are cut alike.

    Fix: none.
    """
    outputs = {call.result: call for call in forwards(module, Trait.SHIFTS_LABELS)}
    for call in outputs.values():
        if (labels := call.kwargs.get("labels")) is not None and _lead(labels, token_ids(call)) == 1:
            use = _use_of_loss(module, call.result)
            yield _shifted_twice(call, name_of(call), labels, Premise("the model's loss is used", bool(use), at=use))
    for call in module.events(Action.MODEL_LOSS):
        logits, labels = call.slot("logits"), call.slot("labels")
        if logits and labels and (forward := _forward_of(logits, outputs)) and _gap(forward, logits, labels) == 1:
            yield _shifted_twice(call, call.title, labels)
    for loss in module.record.loss_calls:
        forward = _forward_of(loss.prediction, outputs) if loss.options.has(Trait.TAKES_CLASS_INDICES) else None
        if forward is not None and _gap(forward, loss.prediction, loss.target) == 0:
            yield Finding(
                loss.call,
                f"the logits of `{name_of(forward)}` meet its unshifted input ids, so it learns to copy its input",
                "compare `logits[:, :-1]` with `ids[:, 1:]`, or pass `labels=ids` and use the model's loss",
                because=[Premise("each position's logits predict the next token", True, at=forward)],
                cause=forward,
            )


def _shifted_twice(call: Call, name: str, labels: Value, *premises: Premise) -> Finding:
    cut = _window(labels).cut
    return Finding(
        call,
        f"`{name}` shifts labels that are already shifted, so the model learns the token after the next",
        "pass the input ids themselves as `labels`, or compute the cross-entropy from the logits yourself",
        because=[
            Premise("these labels are one position ahead of the inputs", True, at=cut),
            Premise("nothing tells the model so", "shift_labels" not in call.kwargs),
            *premises,
        ],
        cause=cut,
    )


def _use_of_loss(module: Module, output: Value) -> Value | None:
    for holder in flow.derived(module, output, lambda user: user.op is Op.JOIN):
        fields = {**(holder.entries or {}), **(holder.members or {})}
        if loss := fields.get("loss") or fields.get(0):
            return loss
    return None


def _forward_of(logits: Value, outputs: dict[Value, Call]) -> Call | None:
    field = _window(logits, of_logits=True).whole
    call = outputs.get(field.inputs[0]) if field.key is not None and field.inputs else None
    return call if call and field.key in ("logits", int("labels" in call.kwargs)) else None


def _gap(forward: Call, logits: Value, labels: Value) -> int | None:
    """How far each label lies ahead of the input at its logits' position."""
    return _lead(labels, token_ids(forward), _window(logits, of_logits=True).start)


def _lead(labels: Value, inputs: Value | None, skipped: Counter[Hashable] | None = None) -> int | None:
    if inputs is None:
        return None
    ahead, behind = _window(labels), _window(inputs)
    # Inputs with some tokens replaced are a denoising task.
    if behind.is_changed or _term(ahead.whole) != _term(behind.whole):
        return None
    difference = Counter(ahead.start)
    difference.subtract(behind.start)
    difference.subtract(skipped or {})
    return None if any(factor for term, factor in difference.items() if term != 1) else difference[1]


def _window(value: Value, *, of_logits: bool = False) -> Window:
    start: Counter[Hashable] = Counter()
    cut, is_changed = None, False
    while True:
        is_changed |= value.is_filled or value.op is Op.MASKED_FILL
        if (bound := _lower_bound(value)) is not None:
            start.update(_sum(bound))
            source, cut = value.inputs[0], cut if bound.constant in (0, None) else value
        elif value.op is Op.ROLL and value.call and type(shift := _roll(value.call)) is int:
            start[1] -= shift
            source, cut = value.inputs[0], value
        elif value.op is Op.MASKED_FILL or (of_logits and value.op in (Op.LOG_SOFTMAX, Op.DIVIDE)):
            source = value.inputs[0]
        elif (same := _padded_at_end(value) or layout_source(value)) is not None and not _is_sample(value, same):
            source = same
        else:
            return Window(value, start, cut, is_changed)
        value = source


def _is_sample(value: Value, source: Value) -> bool:
    """An element of something unknown, as opposed to one iteration's copy of a known sample."""
    return value.op in (Op.ELEMENT, Op.NEXT) and source.op in (Op.PARAMETER, Op.ATTRIBUTE, Op.CALL)


def _roll(call: Call) -> object:
    return call.constant(0 if call.method else 1, "shifts", None)


def _padded_at_end(value: Value) -> Value | None:
    """`ids` in `ids + [pad]` and in `cat([ids, pad])`."""
    if value.op is Op.ADD and type(value.inputs[1]) is Container:
        return value.inputs[0]
    parts = getattr(value.inputs[0], "items", None) if value.op is Op.CAT and value.inputs else None
    return parts[0] if parts and len(parts) == 2 and _lower_bound(parts[0]) is not None else None


def _lower_bound(value: Value) -> Value | None:
    """Where a slice of one axis begins."""
    if value.op is not Op.ITEM or len(value.inputs) < 2:
        return None
    index = value.inputs[1]
    parts = [part for part in getattr(index, "items", None) or [index] if part.constant is not ...]
    if any(part.op is not Op.SLICE or part.inputs[2].constant is not None for part in parts):
        return None
    cuts = [part for part in parts if any(bound.constant is not None for bound in part.inputs)]
    return cuts[0].inputs[0] if len(cuts) == 1 else None


def _sum(value: Value, depth: int = 0) -> Counter[Hashable]:
    if value.constant is None or type(value.constant) is int:
        return Counter({1: value.constant or 0})
    if value.op not in (Op.ADD, Op.SUBTRACT) or len(value.inputs) != 2 or depth > _DEEPEST:
        return Counter({_term(value): 1})
    total, other = (_sum(part, depth + 1) for part in value.inputs)
    (total.update if value.op is Op.ADD else total.subtract)(other)
    return total


def _term(value: Value, depth: int = 0) -> Hashable:
    """Equal for two values that the code computes alike, as two comprehensions over one list of offsets do."""
    if value.is_constant:
        return ("constant", value.constant)
    is_computed = value.op in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.NEGATIVE, Op.ITEM, Op.ELEMENT, Op.SLICE)
    if not is_computed or depth > _DEEPEST:
        return value
    return (value.op, *(_term(part, depth + 1) for part in value.inputs))
