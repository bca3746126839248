from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import Call, Container, Finding, Module, Op, Patch, Premise, Severity, Site, Value, codemods, flow, rule
from mllint.domain.rows import Action, Trait
from mllint.queries import purpose
from mllint.source import syntax

from ._tensors import before_layout, forwards, name_of, token_ids


@rule("MLL822", "missing-attention-mask", Severity.ERROR, preview=True, needs={"transformers"})
def check(module: Module) -> Iterator[Finding]:
    """Padded token ids reach a model without their `attention_mask`.

    With no mask a model attends to the padding as if it were text. In a bidirectional model, or in a causal one that is
    padded on the left, every real token's state then depends on how long the other texts of its batch are.

    Bad:
    ```python
    from transformers import AutoTokenizer, BertModel

    tokenizer = AutoTokenizer.from_pretrained("bert-base-uncased")
    model = BertModel.from_pretrained("bert-base-uncased")
    batch = tokenizer(["short", "a longer text"], padding=True, return_tensors="pt")
    states = model(batch["input_ids"]).last_hidden_state
    ```

    Good:
    ```python
    from transformers import AutoTokenizer, BertModel

    tokenizer = AutoTokenizer.from_pretrained("bert-base-uncased")
    model = BertModel.from_pretrained("bert-base-uncased")
    batch = tokenizer(["short", "a longer text"], padding=True, return_tensors="pt")
    states = model(**batch).last_hidden_state
    ```

    Not reported: `**batch`; a mask that is passed by position; one text with `padding=True`; causal models with right
    or unknown padding; CLIP and SigLIP text towers and the text encoders of diffusion models, which are used unmasked;
    an `AutoModel` whose checkpoint is not known.

    Fix: unsafe; passes the mask, when the ids are written as a field of the tokenizer's own tensors.
    """
    for call in forwards(module, Trait.BIDIRECTIONAL, Trait.CAUSAL):
        ids, mask = token_ids(call), call.argument(1, "attention_mask")
        if ids is None or call.has_unknown_arguments or (mask is not None and mask.constant is not None):
            continue
        if len(call.args) > 2 or (encoding := _encoding(ids)) is None:
            continue
        premises = [Premise("the tokenizer pads here", _pads(encoding), at=encoding)]
        if call.callee.has(Trait.CAUSAL):
            side = _left_padding(module, encoding)
            premises.append(Premise("the padding comes first", side is not None, at=side))
        yield Finding(
            call,
            f"`{name_of(call)}` gets padded ids and no `attention_mask`, so it attends to the padding",
            "pass the tokenizer's `attention_mask` along with the ids",
            because=[*premises, Premise("it is no diffusion model's encoder", "diffusers" not in module.libraries)],
            cause=encoding if module.owns(encoding) else call.callee,
            fix=partial(_pass_mask, module, call, ids, encoding),
        )


def _encoding(ids: Value) -> Call | None:
    """The tokenizer's call that made these ids."""
    value = before_layout(ids)
    while value.op is Op.ITEM and value.key == 0:  # one text's row
        value = before_layout(value.inputs[0])
    if value.key == "input_ids" and value.inputs:
        value = before_layout(value.inputs[0])
    return value.call if value.call is not None and value.call.action is Action.TOKENIZE else None


def _pads(encoding: Call) -> bool | None:
    padding = encoding.constant(None, "padding", encoding.has(Trait.PADS))
    if padding == "max_length" or encoding.constant(None, "pad_to_max_length", False) is True:
        return True
    return _is_batch(encoding) if padding in (True, "longest") else None


def _is_batch(encoding: Call) -> bool | None:
    """Whether several texts are encoded. Of an unknown value, its name tells."""
    text = encoding.slot("text")
    if encoding.has(Trait.PADS) or text is None:
        return encoding.has(Trait.PADS)
    if type(text) is Container:
        return text.items is None or len(text.items) > 1
    if text.op is Op.ITEM and len(text.inputs) > 1 and text.inputs[1].op is Op.SLICE:
        return True
    if text.dtype == "str" or any(activation.name == "__getitem__" for activation in encoding.stack()):
        return False
    node = encoding.node_of(text)
    words = purpose.words_of(syntax.code(node)) if node is not None else ()
    return True if words and ("batch" in words or (words[-1].endswith("s") and not words[-1].endswith("ss"))) else None


def _left_padding(module: Module, encoding: Call) -> Site | None:
    tokenizer = encoding.receiver
    side = encoding.kwargs.get("padding_side")
    if side is None and tokenizer is not None:
        writes = (w for w in flow.back_from(flow.writes_to(module, tokenizer), encoding.time) if w.sets("padding_side"))
        if (last := next(writes, None)) is not None:
            return last if last.value.constant == "left" and last.accompanies(encoding) else None
        side = tokenizer.call.kwargs.get("padding_side") if tokenizer.call else None
    return side if side is not None and side.constant == "left" else None


def _pass_mask(module: Module, call: Call, ids: Value, encoding: Call) -> Patch | None:
    node = call.node_of(ids)
    has_mask = (
        encoding.constant(None, "return_tensors", None) == "pt"
        and encoding.constant(None, "return_attention_mask", True) is True
    )
    whole = ids.inputs[0] if ids.key == "input_ids" else None
    if not has_mask or whole is not encoding.result or type(call.node) is not cst.Call:
        return None
    if not isinstance(node, cst.Attribute | cst.Subscript) or not syntax.dotted(node.value):
        return None
    if type(node) is cst.Attribute and node.attr.value != "input_ids":
        return None
    if type(node) is cst.Subscript and "input_ids" not in syntax.code(node.slice[0]):
        return None
    is_replaced = any(write.key in ("input_ids", "attention_mask") for write in flow.writes_to(module, whole))
    if is_replaced or any(flow.calls_on(module, whole, method) for method in ("pop", "clear")):
        return None
    template = "{batch}.attention_mask" if type(node) is cst.Attribute else '{batch}["attention_mask"]'
    return codemods.add_keyword(
        call.tree, call.node, "attention_mask", template, title="Pass the mask", batch=node.value
    )
