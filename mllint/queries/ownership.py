"""What models and layers hold, and where they are made."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from mllint.domain import operations
from mllint.domain.context import Activation, Site
from mllint.domain.events import Write
from mllint.domain.kinds import Kind, Role
from mllint.domain.ops import Op
from mllint.domain.rows import Trait
from mllint.domain.values import Instance, Value
from mllint.libraries.shared.models import submodules
from mllint.queries import flow, repetition
from mllint.queries.module import Module


def _kind(value: Value) -> Kind | None:
    is_library_layer = type(value) is Instance and value.cls is None and not value.has(Trait.DEFINITION_ONLY)
    return value.row.kind if is_library_layer and value.row else None


def is_frozen(value: Value) -> bool:
    call = value.call
    if call is None:
        return False
    switches = [call.constant(None, name, True) for name in ("trainable", "elementwise_affine", "affine")]
    return False in (
        *switches,
        call.constant(1 if value.op is Op.PARAMETER_OF and call.name else None, "requires_grad", True),
    )


def has_weights(value: Value, made_in: Activation | None = None) -> bool:
    """`made_in` counts only the weights that this call made, and not those of existing layers that it regrouped."""
    parts = (part for part in submodules(value) if made_in is None or part.is_within(made_in))
    return any(_is_weight(part) and not is_frozen(part) for part in parts)


def _is_weight(value: Value) -> bool:
    if value.role is Role.VARIABLE:
        return value.library == "tf" or value.has(Trait.TRAINABLE)
    kind = _kind(value)
    return is_new_state(value) if value.role is Role.PARAMETER else kind is not None and kind.has_weights


def part_with_mode(model: Value, besides: Collection[Value] = ()) -> Value | None:
    """A dropout or batch-norm layer of the model that really behaves differently in training."""
    parts = (part for part in submodules(model) if part not in besides)
    return next((part for part in parts if _has_mode(part) and not repetition.is_switched_off(part)), None)


def _has_mode(layer: Value) -> bool:
    kind, options = _kind(layer), layer.call
    if kind is None or options is None or layer.row is None:
        return False
    if layer.has(Trait.RECURRENT) and options.constant(2, "num_layers", 1) == 1:
        return False  # its dropout lies between layers
    if (switch := options.passed(layer.row.mode_with)) is not None:
        return _is_on(switch) or (kind.has_mode and not switch.is_constant)
    is_fixed = any(
        options.constant(None, name, False) is not False for name in ("deterministic", "use_running_average")
    )
    inner = [value for value in options.values if value.role is Role.MODEL and _kind(value) is not None]
    return (
        kind.has_mode
        and not is_fixed
        and (not layer.has(Trait.STACKS_ITS_ARGUMENT) or any(map(_has_mode, inner)) or not inner)
    )


def _is_on(switch: Value) -> bool:
    setting = switch.constant if switch.is_constant else switch.default_constant
    return type(setting) in (int, float, bool) and setting > 0


def is_new_state(value: Value) -> bool:
    """Whether `value` is the making of a layer, parameter or variable, rather than a use of one."""
    if value.has(Trait.DEFINITION_ONLY) or value.call is None:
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
