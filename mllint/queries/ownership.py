"""What models and layers hold, and where they are made."""

from __future__ import annotations

from collections.abc import Iterator

from mllint.domain.context import Activation, Site
from mllint.domain.events import Write
from mllint.domain.kinds import Kind, Role
from mllint.domain.ops import Op
from mllint.domain.values import Instance, Value
from mllint.frameworks import catalogue, jax, operations, torch
from mllint.libraries.shared.models import submodules
from mllint.queries import flow, repetition
from mllint.queries.module import Module


def _kind(value: Value) -> Kind | None:
    is_library_layer = type(value) is Instance and value.cls is None and value.library not in jax.DEFINITION_LIBRARIES
    return catalogue.kind_of(value.name) if is_library_layer else None


def is_frozen(value: Value) -> bool:
    call = value.call
    if call is None:
        return False
    switches = [call.constant(None, name, True) for name in ("trainable", "elementwise_affine", "affine")]
    return False in (*switches, call.constant(1 if call.name == torch.PARAMETER else None, "requires_grad", True))


def has_weights(value: Value, made_in: Activation | None = None) -> bool:
    """`made_in` counts only the weights that this call made, and not those of existing layers that it regrouped."""
    parts = (part for part in submodules(value) if made_in is None or part.is_within(made_in))
    return any(_is_weight(part) and not is_frozen(part) for part in parts)


def _is_weight(value: Value) -> bool:
    if value.role is Role.VARIABLE:
        return value.library == "tf" or value.name in jax.TRAINABLE_VARIABLES
    kind = _kind(value)
    return is_new_state(value) if value.role is Role.PARAMETER else kind is not None and kind.has_weights


def part_with_mode(model: Value) -> Value | None:
    """A dropout or batch-norm layer of the model that really behaves differently in training."""
    for part in submodules(model):
        if repetition.is_switched_off(part):
            continue
        kind, options = _kind(part), part.call
        if part.name == "timm.create_model" and options is not None:
            if str(options.constant(0, "model_name", "")).startswith(torch.FAMILIES_WITH_MODE):
                return part
        elif part.name in torch.RECURRENT_LAYERS and options is not None:
            if type(rate_between := options.constant(None, "dropout", 0)) is float and rate_between > 0:
                return part
        elif kind is not None and kind.has_mode and options is not None:
            rate = options.argument(0, "p", "rate") if kind.operation == "dropout" else options.kwargs.get("dropout")
            if (rate is None or rate.constant != 0) and options.constant(None, "track_running_stats", True):
                return part
    return None


def is_new_state(value: Value) -> bool:
    """Whether `value` is the making of a layer, parameter or variable, rather than a use of one."""
    if value.library in jax.DEFINITION_LIBRARIES or value.call is None:
        return False
    if type(value) is Instance:
        return value.role in (Role.MODEL, Role.VARIABLE) and value.op is Op.INSTANCE
    return value.role is Role.PARAMETER and (value.op in (Op.PARAMETER_OF, Op.LEAF) or value.op in operations.EFFECTS)


def is_under_training_check(site: Site) -> bool:
    """Whether a branch on `training` leads here."""
    parts = (part for test in flow.conditions(site) for part in flow.sources(test))
    return any(p.key == "training" or (p.op is Op.PARAMETER and p.label in ("training", "train")) for p in parts)


def model_attributes(module: Module, library: str) -> Iterator[tuple[Write, Instance]]:
    for write in module.record.writes:
        owner = write.owner
        if (
            write.kind == "attribute"
            and type(owner) is Instance
            and (owner.role, owner.library) == (Role.MODEL, library)
        ):
            yield write, owner
