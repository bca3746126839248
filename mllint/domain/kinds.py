"""The row types of the library tables."""

from enum import Enum, auto
from typing import NamedTuple

from mllint.domain.ops import Op

ARRAY_LIBRARIES = frozenset({"torch", "jax", "tf", "numpy", "pandas"})


def named(prefix: str, names: str) -> frozenset[str]:
    """Qualified names from a prefix and a space-separated list."""
    return frozenset(f"{prefix}.{name}" for name in names.split())


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


class Role(Enum):
    MODEL = auto()
    PARAMETER = auto()
    VARIABLE = auto()
    """A box around a value that its framework tracks: `tf.Variable`, `nnx.Param`, `objax.TrainVar`."""
    LOSS = auto()
    OPTIMIZER = auto()
    GRADIENT_TRANSFORMATION = auto()
    TRAIN_STATE = auto()
    SCHEDULER = auto()
    SCALER = auto()
    TAPE = auto()
    DATASET = auto()
    LOADER = auto()
    TRAINER = auto()
    CALLBACK = auto()
    GENERATOR = auto()
    """Of random numbers."""
    PREPROCESSOR = auto()
    DEVICE = auto()
    RECORD = auto()
    """A base class that only holds fields."""


class Kind(NamedTuple):
    """What a library class makes."""

    role: Role
    library: str
    has_weights: bool = False
    has_mode: bool = False
    """Whether it behaves differently in training and evaluation."""
    operation: Op = Op.FORWARD
    """For a layer, what it does to its input."""
    inputs: int = 1
    """How many of a layer's first arguments are data, before its masks and options."""
    spatial_axes: int = 0
    """For a convolution or a pooling layer."""


class Rebuild(Enum):
    """What building a transform again costs."""

    RECOMPILES = auto()
    RECOMPILES_FRESH_FUNCTION = auto()
    """Its cache is keyed on the function object."""
    RECOMPILES_FRESH_CLOSURE = auto()
    """Its cache sees through bound methods and its own library's wrappers."""
    CACHED = auto()
    FREE = auto()


class Transform(NamedTuple):
    library: str
    rebuild: Rebuild
    traces: bool = False
    """Runs the Python code once, and replays the record."""
    differentiates: bool = False
    maps: bool = False
    """Vectorises."""
    tracks_state: bool = False
    """Sees changes to its own library's modules."""
    python_is_static: bool = False
    """Compiles again for each new Python value among its arguments."""
    returns_value: bool = True
    """False when only the gradient is returned."""
    value_last: bool = False
    """Whether the function's value is returned after the gradient."""
    control_flow: bool = False
    guards: bool = False
    """Checks what the code read, and compiles again when that changed."""


class Loss(NamedTuple):
    wants: str | None = None
    """"logits", "log-probabilities" or "probabilities"."""
    prediction: int = 0
    """The position of the prediction; the target has the other of the first two."""
    squash: str = "softmax"
    elementwise: bool = False
    rejects_float64_target: bool = False
    from_logits: int = -1
    """The position of the option that makes it want logits, if it has one."""
    log_target: int = -1
    """The position of the option without which its target must be probabilities, if it has one."""
