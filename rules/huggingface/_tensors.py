"""The calls of `transformers` models, and what their token ids are made from."""

from collections.abc import Iterator

from mllint.api import Call, Container, Instance, Module, Value
from mllint.domain.kinds import words
from mllint.domain.rows import Trait

_SAME_TOKENS = words(
    "to cuda cpu long int type clone copy deepcopy detach contiguous view reshape flatten squeeze unsqueeze transpose "
    "permute float tensor as_tensor from_numpy array asarray astype LongTensor collate element next stack pad_sequence "
    "pin_memory argument"
)


def forwards(module: Module, *traits: Trait) -> Iterator[Call]:
    """The calls of the library's own models that have one of these traits."""
    for call in module.record.model_calls:
        model = call.callee
        if type(model) is Instance and model.cls is None and any(map(model.has, traits)):
            yield call


def name_of(call: Call) -> str:
    """The model, as the code calls it."""
    return call.title if call.written else call.callee.label


def token_ids(call: Call) -> Value | None:
    return call.argument(0, "input_ids")


def before_layout(value: Value) -> Value:
    """The value before it was moved, cast, reshaped or batched."""
    while (source := layout_source(value)) is not None:
        value = source
    return value


def layout_source(value: Value) -> Value | None:
    if type(value) is Container:
        contents = value.contents()
        return contents[0] if len(contents) == 1 and value.kind == "list" else None
    return value.inputs[0] if value.op in _SAME_TOKENS and value.inputs else None
