"""What a library's model says about one of its names. docs/libraries.md gives the file format."""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum, auto
from types import MappingProxyType
from typing import NamedTuple

from mllint.domain.kinds import Kind, Loss, Transform


class Action(StrEnum):
    """What a call does, whatever its library calls it. `SLOTS` names the arguments that matter."""

    ATTENTION = auto()
    AUTOCAST = auto()
    """Makes a context manager for mixed precision."""
    BACKWARD = auto()
    CLIP = auto()
    CLOCK = auto()
    COLLECTIVE = auto()
    """Every process of a distributed run must make this call."""
    DROPOUT = auto()
    FIT = auto()
    """A library runs the training loop."""
    HOST_DRAW = auto()
    KEY_DRAW = auto()
    """Draws the numbers that a random key determines."""
    MODEL_LOSS = auto()
    """A model's own loss, on logits that the caller gives."""
    PREPARE = auto()
    """Wraps the models and shards the loaders among its arguments, for a distributed run."""
    REPLICATE = auto()
    """Wraps a model, so that a forward pass through the wrapper averages the gradients over all processes."""
    SEED = auto()
    """Seeds PyTorch's global generator."""
    SHARD = auto()
    """Makes a sampler that gives each process its share of a data set."""
    STEP = auto()
    TOKENIZE = auto()
    UNSCALE = auto()
    UNWRAP = auto()
    """Gives the model inside a distributed wrapper."""
    UPDATE = auto()
    """Applies updates to parameters, and returns the new ones."""
    ZERO_GRAD = auto()

    REPLACE_WEIGHTS = auto()
    """Gives a model new parameters in place of some that it had."""
    SCHEDULE = auto()
    """Makes a learning-rate schedule whose length is counted in its own steps."""

    # Of tables of rows.
    CROSS_VALIDATE = auto()
    FIT_TRANSFORMER = auto()
    FOLD = auto()
    """Yields the row numbers of each fold's training part and held-out part."""
    OVERSAMPLE = auto()
    RESAMPLE = auto()
    SPLIT = auto()
    """Gives the training part and the held-out part of each argument."""


SLOTS: dict[Action, tuple[str, ...]] = {
    Action.ATTENTION: ("mask", "rate"),
    Action.AUTOCAST: ("device", "dtype", "enabled", "cache"),
    Action.BACKWARD: ("loss",),
    Action.DROPOUT: ("rate", "training"),
    Action.KEY_DRAW: ("key",),
    Action.COLLECTIVE: ("tensor", "into", "group"),
    Action.FIT: ("model",),
    Action.MODEL_LOSS: ("logits", "labels"),
    Action.REPLICATE: ("model", "group", "buffers"),
    Action.SEED: ("seed", "apart"),
    Action.SHARD: ("dataset", "replicas", "shuffle", "seed"),
    Action.TOKENIZE: ("text",),
    Action.STEP: ("optimizer",),
    Action.UNSCALE: ("optimizer",),
    Action.ZERO_GRAD: ("optimizer",),
    Action.REPLACE_WEIGHTS: ("model", "only_if"),
    Action.SCHEDULE: ("length", "per_epoch"),
    Action.CROSS_VALIDATE: ("data",),
    Action.FIT_TRANSFORMER: ("data",),
    Action.FOLD: ("data",),
    Action.RESAMPLE: ("replace",),
}


class Trait(StrEnum):
    """Something that holds of a class, a function or a member."""

    # Of classes.
    ACCEPTS_FLOAT64 = auto()
    """A layer that takes float64 beside its float32 weights."""
    ADDS_MASKS = auto()
    """An attention layer that adds a float mask to its scores."""
    DEFINITION_ONLY = auto()
    """Its instances describe a network and hold no weights."""
    EMBEDDING = auto()
    ENCODES_AS_FLOAT64 = auto()
    HAS_FIELDS = auto()
    """A subclass's annotated names are its constructor's arguments."""
    HOLDS_LAYERS = auto()
    LOADED_IN_EVAL_MODE = auto()
    RECURRENT = auto()
    RETURNS_PAIR = auto()
    """A layer whose output comes first in a pair, before its state or its attention weights."""
    SEQUENCE_FIRST = auto()
    """A layer that takes (time, batch, features) unless it is built with `batch_first=True`."""
    SEQUENTIAL = auto()
    STACKS_ITS_ARGUMENT = auto()
    """It is made of copies of the layer that it is given."""
    STATELESS = auto()
    """An optimizer that holds no state of its own."""
    STEPS_ON_METRIC = auto()
    SWITCHES_OWN_MODE = auto()
    TAKES_CLASS_INDICES = auto()
    TRAINABLE = auto()

    # Of text models, tokenizers and collators.
    ADDS_END_TOKENS = auto()
    BIDIRECTIONAL = auto()
    CAUSAL = auto()
    CHECKPOINTS_IN_TRAINING = auto()
    """It switches on activation checkpointing, which works only in training mode."""
    END_TOKEN = auto()
    HAS_DROPOUT = auto()
    MASKS_PAD_LABELS = auto()
    PAD_TOKEN = auto()
    PADS = auto()
    """It pads a batch unless it is told not to."""
    SHIFTS_LABELS = auto()
    """Its loss compares each position's logits with the next position's label."""

    # Of distributed runs.
    COUNTS_PROCESSES = auto()
    """The number of processes; for a truth value, that there are several."""
    GATHERS_WITHOUT_GRADIENT = auto()
    HAS_BUFFERS = auto()
    MAIN_PROCESS_ONLY = auto()
    """A decorator that skips its function on every other process."""

    # Of functions, methods and attributes.
    BUILDS_SUBCLASS = auto()
    """A class method that builds the class it is called on, with saved arguments."""
    BY_RANK = auto()
    """Its value differs between the processes of a distributed run."""
    CAPTURES_STATE = auto()
    """A transform that looks at its module's variables or mode as it is built."""
    COMPILES_SOURCE = auto()
    """A transform that compiles the function's code, side effects included, instead of recording one run."""
    DRAWS_WHEN_CALLED = auto()
    """What it makes draws from the key that it is called with."""
    CONTEXT_MANAGER = auto()
    """Its result does nothing until it is entered, or decorates a function."""
    FORWARDS_ARGUMENTS = auto()
    """A transform whose result takes the function's own arguments, whatever their number."""
    GIVES_ITERATOR = auto()
    """Its result is empty after one use."""
    GRADIENTS_OFF = auto()
    KEEPS_ARGUMENTS = auto()
    """It may keep or change what it is given, in ways that the model does not describe."""
    PIPELINE_STAGE = auto()
    """A transform whose function runs wherever the pipeline is iterated."""
    PURE_UPDATE = auto()
    """It looks like an update, but only returns a new value."""
    REGISTERS = auto()
    REPEATS = auto()
    """It calls its `calls` argument many times."""
    RUNS_ON_HOST = auto()
    """Its `calls` argument, or the block that it manages, is not traced."""
    SUPPLIES_ARGUMENTS = auto()
    """It makes a decorator that calls the function with arguments of its own."""
    SHUFFLES = auto()
    SPLITS_KEY = auto()
    """It draws from parts of its key, so it shares no bits with another kind of draw."""
    SWITCHES_GRADIENTS = auto()
    TAKES_IN_AXES = auto()
    """A transform that maps each positional argument over the axis that its `in_axes` gives."""
    TAKES_NO_ARGUMENTS = auto()

    # Of mixed precision, schedules and the rest of a training loop.
    ACCUMULATES = auto()
    """In its block, the optimizer steps and clears only on every nth pass."""
    CASTS_TO_BFLOAT16 = auto()
    CLEARS_CASTS = auto()
    COUNTS_EPOCHS = auto()
    COUNTS_STEPS = auto()
    DESERIALISES = auto()
    RAISES_PAST_ITS_END = auto()
    RESIZES_EMBEDDINGS = auto()
    SETS_LEARNING_PHASE = auto()

    # Of data sets, loaders and what transforms tables.
    BY_WORKER = auto()
    """Its value differs between a loader's workers."""
    DRAWS_ORDER = auto()
    """A sampler whose order is random."""
    HAS_WORKERS = auto()
    HOLDS_TENSORS = auto()
    LISTS_STORED_DATA = auto()
    """Its result goes over the lines of a file, or the files of a folder."""
    READS_ITS_ARGUMENT = auto()
    REPLACES_BY_DEFAULT = auto()
    SELECTS_BY_LABELS = auto()
    STREAMS = auto()
    """A data set that is iterated, and not indexed."""
    VIEWS_DATASET = auto()
    """It stands for some rows of the data set that it is given."""

    # Of methods that a subclass defines and the library calls.
    BUILDER = auto()
    """Called once, before the first call of the object."""
    CONFIGURES_OPTIMIZERS = auto()
    CONSTRUCTOR = auto()
    """Called as part of construction."""
    EVALUATION_HOOK = auto()
    PER_BATCH = auto()
    TRAINING_HOOK = auto()


class Argument(NamedTuple):
    """Where a call takes something. With no position and no keyword, it is the receiver."""

    position: int | None
    keywords: tuple[str, ...] = ()


RECEIVER = Argument(None)


class Row(NamedTuple):
    name: str
    """As the model spells it, which may be a pattern."""
    traits: frozenset[Trait] = frozenset()
    action: Action | None = None
    slots: Mapping[str, Argument] = MappingProxyType({})
    consumes: Argument | None = None
    calls: Argument | None = None
    returns: Argument | str | None = None
    value: str | None = None
    """What a constant or an attribute is."""
    transform: Transform | None = None
    loss: Loss | None = None
    is_class: bool = False
    kind: Kind | None = None
    array: str | None = None
    """For an array type, its array library."""
    stateful_with: str | None = None
    """For an optimizer, the argument without which it keeps no state."""
    mode_with: Argument | None = None
    """For a layer, the argument that gives it a training mode, or takes it away by being zero."""
    activation: Argument | None = None
    """For a layer, the argument that names what it applies last."""
    logits: Argument | None = None
    probabilities: Argument | None = None
    """Where a distribution or a sampler takes each."""
    updated: Argument | None = None
    """What a pure update gives a changed copy of, when that is not its first argument."""
    members: Mapping[str, Row] = MappingProxyType({})
    ancestors: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    """The names of those that can be passed by position."""
