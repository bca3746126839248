"""The libraries' tables merged, for lookup by qualified name."""

from mllint.domain.kinds import Kind, Role, words
from mllint.frameworks import jax, numpy, operations, python, tensorflow, torch

KNOWN_PACKAGES = words(
    "torch torchvision lightning pytorch_lightning jax flax equinox optax objax haiku tensorflow keras numba "
    "numpy pandas sklearn"
)
NAMESPACES = {**numpy.NAMESPACES, **torch.NAMESPACES, **jax.NAMESPACES, **tensorflow.NAMESPACES}
"""The array library behind each module of array functions."""
ARRAY_TYPES = {**numpy.ARRAY_TYPES, **torch.ARRAY_TYPES, **jax.ARRAY_TYPES, **tensorflow.ARRAY_TYPES}
TRANSFORMS = {**torch.TRANSFORMS, **jax.TRANSFORMS, **tensorflow.TRANSFORMS}
LOSSES = {**torch.LOSSES, **jax.LOSSES, **tensorflow.LOSSES}
STATELESS_UNLESS = {**torch.STATELESS_UNLESS, **jax.STATELESS_UNLESS, **tensorflow.STATELESS_UNLESS}
FLOAT_CONSTANTS = python.FLOAT_CONSTANTS | numpy.FLOAT_CONSTANTS | jax.FLOAT_CONSTANTS
FIELD_BASES = python.FIELD_BASES | jax.FIELD_BASES
HOST_CALLBACKS = jax.HOST_CALLBACKS | tensorflow.HOST_CALLBACKS
TRACE_ESCAPES = jax.TRACE_ESCAPES | tensorflow.TRACE_ESCAPES
SEQUENTIALS = jax.SEQUENTIALS | {"torch.nn.Sequential", "keras.Sequential"}
PER_BATCH_METHODS = torch.PER_BATCH_METHODS | tensorflow.PER_BATCH_METHODS

_ALIASES = {**python.ALIASES, **torch.ALIASES, **jax.ALIASES, **tensorflow.ALIASES}
_KINDS = {**python.KINDS, **numpy.KINDS, **torch.KINDS, **jax.KINDS, **tensorflow.KINDS}
_KINDS_BY_NAMESPACE = {**torch.KINDS_BY_NAMESPACE, **jax.KINDS_BY_NAMESPACE, **tensorflow.KINDS_BY_NAMESPACE}


def canonical(name: str) -> str:
    """The one spelling that the tables use. The name's parent must be canonical already."""
    if name.startswith("transformers.") and name.endswith(".from_pretrained"):
        is_torch_model = ("Model" in name or "For" in name) and not name.startswith(
            ("transformers.TF", "transformers.Flax")
        )
        return torch.PRETRAINED_TRANSFORMER if is_torch_model else name
    return _ALIASES.get(name, name)


def kind_of(name: str) -> Kind | None:
    if name in _KINDS:
        return _KINDS[name]
    namespace, _, last = name.rpartition(".")
    if namespace == "torch.nn" and last.endswith("Loss"):
        return Kind(Role.LOSS, "torch")
    if namespace == "torch_geometric.nn" and last.endswith("Conv"):
        return Kind(Role.MODEL, "torch", has_weights=True)
    if namespace == "transformers" and last.endswith("PreTrainedModel") and not last.startswith(("TF", "Flax")):
        return Kind(Role.MODEL, "torch")
    if last.lstrip("_")[:1].isupper():
        return _KINDS_BY_NAMESPACE.get(namespace)
    if namespace == "torchvision.models":
        return Kind(
            Role.MODEL,
            "torch",
            has_weights=True,
            has_mode=last.startswith((*torch.FAMILIES_WITH_MODE, *torch.TORCHVISION_WITH_DROPOUT)),
        )
    return None


def knows(name: str) -> bool:
    """Whether `from library import *` is known to give this name."""
    namespace, _, last = name.rpartition(".")
    is_operation = namespace in NAMESPACES and operations.SYNONYMS.get(last, last) in operations.EFFECTS
    return is_operation or name in _KINDS or name in TRANSFORMS or name in LOSSES or name in NAMESPACES
