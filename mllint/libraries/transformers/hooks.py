"""Loading models by name, their outputs, and the loop that `Trainer` runs for the code."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.rows import Row, Trait
from mllint.domain.values import Class, Container, Instance, Value
from mllint.interpreter import attributes, containers, dispatch, expressions, loops
from mllint.libraries.hooks import handles, handles_calls_of, handles_constructors_of, handles_methods_of
from mllint.libraries.shared import models, objects
from mllint.source import syntax

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_LOADED, _BUILT = "transformers.PreTrainedModel.from_pretrained", "transformers.PreTrainedModel"
_FAMILIES = {
    "modernbert": "ModernBert",
    "albert": "Albert",
    "(distil)?roberta|codebert": "Roberta",
    "(distil|sci|bio|fin)?bert|minilm": "Bert",
    "camembert": "Camembert",
    "m?deberta": "Deberta",
    "electra": "Electra",
    "mpnet": "MPNet",
    "longformer": "Longformer",
    "(distil)?gpt2|dialogpt": "GPT2",
    "opt": "OPT",
    "m?t5": "T5",
    "bart": "Bart",
    r"(tiny|code)?llama\d*|smollm\d*": "Llama",
    "mi[sx]tral": "Mistral",
    r"qwen\d*": "Qwen2",
    "pythia": "GPTNeoX",
}
"""A word of a checkpoint's name, and a family of classes that behaves as its model does."""
_KEEP_LABELS = ("default_data_collator", "DefaultDataCollator", "DataCollatorWithPadding", "DataCollatorForSeq2Seq")


@handles("transformers.*.from_pretrained", "transformers.*.from_config")
def _load(run: Run, call: Call) -> Value | None:
    name, _, method = call.name.rpartition(".")
    row = run.libraries.names.row(name)
    if row is None or not row.is_class:
        return None
    if row.kind is None or row.kind.role is not Role.MODEL:
        return objects.construct(run, call, row, name)
    family = _family(call) if ".AutoModel" in name else ""
    if call.constant(None, "trust_remote_code", False) is True or _is_own_subclass(run, call):
        row = run.libraries.names.row(_BUILT) or row
    elif family:
        head = "LMHeadModel" if family == "GPT2" and name.endswith("CausalLM") else name.partition("AutoModel")[2]
        row = run.libraries.names.row(f"transformers.{family}{head or 'Model'}") or row
    return _model(run, call, row, is_loaded=method == "from_pretrained")


def _is_own_subclass(run: Run, call: Call) -> bool:
    """Its `forward` may do anything."""
    written = call.receiver_node
    return written is not None and bool(syntax.dotted(written)) and type(expressions.evaluate(run, written)) is Class


def _family(call: Call) -> str:
    checkpoint = call.argument(0, "pretrained_model_name_or_path")
    if checkpoint is None or type(checkpoint.constant) is not str:
        return ""
    words = re.split(r"[^a-z0-9]+", checkpoint.constant.rstrip("/").rpartition("/")[2].lower())
    return next((family for word in words for key, family in _FAMILIES.items() if re.fullmatch(key, word)), "")


def _model(run: Run, call: Call, row: Row, *, is_loaded: bool) -> Value:
    assert row.kind is not None
    traits = row.traits | ({Trait.LOADED_IN_EVAL_MODE} if is_loaded else set())
    is_off = _may_switch_dropout_off(call)
    # A checkpoint of an unknown family may have dropout, and so may the adapters that are put into one.
    has_mode = not is_off and (is_loaded or Trait.HAS_DROPOUT in traits)
    row = row._replace(
        traits=traits - {Trait.HAS_DROPOUT} if is_off else traits, kind=row.kind._replace(has_mode=has_mode)
    )
    model = objects.construct(run, call, row, _LOADED if is_loaded else _BUILT)
    model.dtype = None  # a checkpoint or a configuration brings its own
    return model


def _may_switch_dropout_off(call: Call) -> bool:
    configs = [value for value in call.values if value.name.endswith("Config")]
    given = [call.kwargs, *(config.members or {} for config in configs), *(c.call.kwargs for c in configs if c.call)]
    rates = (rate for options in given for name, rate in options.items() if "drop" in name)
    return any(not rate.is_constant or not rate.constant for rate in rates)


@handles_constructors_of("transformers.PreTrainedModel")
def _construct(run: Run, call: Call, row: Row) -> Value:
    return _model(run, call, row, is_loaded=False)


@handles_calls_of(_LOADED, _BUILT)
def _forward(run: Run, call: Call, model: Value) -> Value:
    output = models.unknown_output(run, call, model)
    output.row = run.libraries.names.row("transformers.ModelOutput")
    return output


@handles_methods_of(("transformers", Role.TRAINER))
def _train(run: Run, call: Call, trainer: Value) -> None:
    """Passes one batch to a library's model, where the data set shows what a batch holds."""
    built = trainer.call
    if call.method != "train" or built is None:
        return
    model, dataset = built.argument(0, "model"), built.argument(3, "train_dataset")
    if model is None or dataset is None or model.name not in (_LOADED, _BUILT):
        return
    if type(trainer) is Instance and attributes.method(run, trainer, "training_step", call.node):
        return
    node = built.node if built.tree is call.tree else call.node

    def step() -> Value:
        batch, collator = containers.next_of(run, dataset, node, None), built.argument(2, "data_collator")
        if collator is not None and not collator.name.endswith(_KEEP_LABELS):
            batch = dispatch.invoke(run, node, collator, [containers.of(run, node, "list", batch)])
        if type(batch) is not Container or not batch.entries:
            return batch
        if (own_loss := attributes.method(run, trainer, "compute_loss", node)) is not None:
            return dispatch.invoke(run, node, own_loss, [model, batch], synthetic=True)
        inputs = {name: value for name, value in batch.entries.items() if type(name) is str}
        output = dispatch.relay(run, Call(run, node, model, [], inputs), model, [])
        return attributes.read(run, output, "loss", node)

    loops.repeat(run, node, dataset, step)
