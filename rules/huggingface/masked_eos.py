from collections.abc import Iterator

import libcst as cst

from mllint.api import Container, Finding, Module, Op, Premise, Severity, Site, Value, flow, rule
from mllint.domain.conditions import Relation
from mllint.domain.rows import Action, Trait
from mllint.queries import excuses, gradients

_IGNORED = -100
_END = ("eos_token", "eos_token_id")
_PAD = ("pad_token", "pad_token_id")
_KEEPS_A_MASK = (Op.COMPARE, Op.EQ, Op.NE, Op.NOT, Op.NEGATIVE, Op.LOGICAL_NOT, Op.BOOL, Op.LONG, Op.INT, Op.TO)


@rule("MLL823", "masked-eos", Severity.ERROR, preview=True, needs={"transformers"})
def check(module: Module) -> Iterator[Finding]:
    """End tokens are masked out of the labels along with the padding, so the model never learns to stop.

    Many tokenizers have no pad token, and it is usual to lend them the end token. Whatever then masks labels by the pad
    id, as `DataCollatorForLanguageModeling` does, also masks the end token of each text. The loss looks normal, and the
    model generates until it reaches the length limit.

    Bad:
    ```python
    from transformers import AutoTokenizer

    def train_step(name, model, texts):
        tokenizer = AutoTokenizer.from_pretrained(name)
        tokenizer.pad_token = tokenizer.eos_token
        batch = tokenizer([text + tokenizer.eos_token for text in texts], padding=True, return_tensors="pt")
        labels = batch.input_ids.masked_fill(batch.input_ids == tokenizer.pad_token_id, -100)
        model(**batch, labels=labels).loss.backward()
    ```

    Good:
    ```python
    from transformers import AutoTokenizer

    def train_step(name, model, texts):
        tokenizer = AutoTokenizer.from_pretrained(name)
        tokenizer.pad_token = tokenizer.eos_token
        batch = tokenizer([text + tokenizer.eos_token for text in texts], padding=True, return_tensors="pt")
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        model(**batch, labels=labels).loss.backward()
    ```

    Not reported: the assignment alone; masking by `attention_mask` or by length; `DataCollatorForSeq2Seq`; TRL's
    collator of the same name; texts with no visible end token, or with a chat template, which may have its own; an end
    label that is put back; generation and perplexity.

    Fix: none.
    """
    lending = _lending(module)
    trainings = [*gradients.backward_calls(module), *module.events(Action.FIT)]
    if lending is None or not trainings or module.calls_with(Trait.ADDS_END_TOKENS):
        return
    values = list(_all_values(module))
    appending = _appending(module, values)
    for masking in _maskings(module, values):
        yield Finding(
            masking,
            "this masks the end token too, since it is also the pad token, so the model never learns to stop",
            "give the tokenizer a pad token of its own, or mask the labels where `attention_mask` is 0",
            because=[
                Premise("the end token becomes the pad token", not lending.excludes(masking), at=lending),
                Premise("the texts get an end token", appending is not None, at=appending),
                Premise("the labels are trained on", not masking.context.no_grad),
                Premise("no end label is put back", not _puts_back(module)),
            ],
            harm=(trainings[0], "no end token counts in the loss"),
            cause=lending,
        )


def _is_end(value: Value) -> bool:
    return value.key in _END


def _lending(module: Module) -> Site | None:
    """Where the pad token is set, if each such place sets it to the end token."""
    settings: list[tuple[Site, Value]] = [
        (write, write.value)
        for write in module.record.writes
        if write.sets(*_PAD) and isinstance(write.owner, Value) and not str(write.owner.key).endswith("config")
    ]
    for call in module.method_calls("add_special_tokens"):
        given = ((tokens.entries or {}).get("pad_token") for tokens in call.values)
        settings += [(call, token) for token in given if token is not None]
    return settings[0][0] if settings and all(_is_end(token) for _, token in settings) else None


def _all_values(module: Module) -> Iterator[Value]:
    record = module.record
    ends = [value for call in record.calls if not excuses.displays(call) for value in (call.result, *call.values)]
    ends += [write.value for write in record.writes]
    ends += [value for activation in record.activations for value, _ in activation.returned]
    return iter(flow.reaching((end, None) for end in ends))


def _appending(module: Module, values: list[Value]) -> Site | None:
    for value in values:
        is_joined = value.op in (Op.ADD, Op.FORMAT) or type(value.node) is cst.BinaryOperation
        last = value.inputs[-1:] if value.inputs else getattr(value, "items", None) or []
        if is_joined and any(_is_end(item) for part in last[-1:] for item in flow.held(part)):
            return value
    mutations = (write for write in module.record.writes if write.kind == "mutation" and _is_end(write.value))
    options = (call for call in module.record.calls if call.constant(None, "add_eos_token", False) is True)
    return next(mutations, None) or next(options, None)


def _maskings(module: Module, values: list[Value]) -> Iterator[Site]:
    for call in module.calls_with(Trait.MASKS_PAD_LABELS):
        if call.constant(1, "mlm", True) is False:
            yield call
    for write in module.record.writes:
        if write.index is not None and write.value.constant == _IGNORED and _finds_padding(write.index):
            yield write
    for call in module.method_calls("masked_fill", "masked_fill_", "where") + module.calls_to("torch.where"):
        if any(value.constant == _IGNORED for value in call.values) and any(map(_finds_padding, call.values)):
            yield call
    for loss in module.record.loss_calls:
        ignored = loss.options.kwargs.get("ignore_index")
        if ignored is not None and _is_pad_id(ignored) and gradients.reaches_loss(module, loss.call.result):
            yield loss.options
    for value in values:  # `-100 if token == pad_id else token`
        for test in value.conditions(value.activation)[-1:] if value.constant == _IGNORED else ():
            if test.relation is Relation.EQUALS and test.holds and sum(map(_is_pad_id, test.operands)) == 1:
                yield value


def _is_pad_id(value: Value) -> bool:
    return value.key in ("pad_token_id", "eos_token_id")


def _finds_padding(mask: Value) -> bool:
    if type(mask) is Container or mask.op not in _KEEPS_A_MASK:
        return False
    return any(map(_is_pad_id, flow.sources(mask, lambda part: part.op not in _KEEPS_A_MASK)))


def _puts_back(module: Module) -> bool:
    return any(
        write.kind == "item" and type(write.key) is not str and _is_end(write.value) for write in module.record.writes
    )
