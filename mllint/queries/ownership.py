"""What models and layers hold, and where they are made."""

from __future__ import annotations

from collections.abc import Iterator

from mllint.domain.context import Activation, Site
from mllint.domain.kinds import Kind, Role
from mllint.domain.ops import Op
from mllint.domain.values import Instance, Value
from mllint.frameworks import catalogue, jax, operations, tensorflow, torch
from mllint.interpreter.calls.models import submodules
from mllint.queries import flow, purpose, repetition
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


def built_per_call(module: Module) -> Iterator[tuple[Value, Activation]]:
    """Layers and variables made in a model's forward pass or in traced TensorFlow code, with that function."""
    for call in module.record.calls:
        value = call.result
        if value.call is not call or not is_new_state(value) or (scope := _repeating_function(call)) is None:
            continue
        if (
            not _must_persist(value, scope)
            or repetition.is_guarded(module, value, scope)
            or is_under_training_check(call)
        ):
            continue
        is_part = any(c.result.call is c and c.result.role is Role.MODEL for c in flow.passed_to(module, value))
        is_trained_here = any(
            c.result.role is Role.OPTIMIZER for c in flow.between(module.record.calls, call.time, scope.end)
        )
        is_set_up_once = repetition.happens_once(value, scope) and any(
            c.name == "builtins.setattr" or c.opaque or c.followed for c in flow.passed_to(module, value)
        )
        if not is_part and not is_trained_here and not is_set_up_once:
            yield value, scope


def _must_persist(value: Value, scope: Activation) -> bool:
    if value.role is Role.PARAMETER and value.op is not Op.PARAMETER_OF:
        return False  # a tensor that asks for its own gradient
    if any(cls.name == torch.PARAMETER for check in flow.isinstance_checks(value) for cls in check.args[-1:]):
        return False  # it keeps the type of a Parameter that exists already
    is_tensorflow_variable = value.role is Role.VARIABLE and value.library == "tf"
    with_mode = part_with_mode(value) if value.library != "keras" else None  # Keras passes the mode down each call
    return is_tensorflow_variable or has_weights(value, scope) or (with_mode is not None and with_mode.is_within(scope))


def _repeating_function(site: Site) -> Activation | None:
    for activation in site.stack():
        function, application = activation.function, activation.call.traced_by
        if purpose.is_constructor(function) or function.cached or function.binding == "property":
            return None
        if purpose.is_forward(function) and function.owner is not None:
            return activation if function.owner.library not in jax.DEFINITION_LIBRARIES else None
        if application is not None and application.transformed.name == tensorflow.FUNCTION:
            return activation
    return None


def is_under_training_check(site: Site) -> bool:
    """Whether a branch on `training` leads here."""
    parts = (part for test in flow.conditions(site) for part in flow.sources(test))
    return any(p.key == "training" or (p.op is Op.PARAMETER and p.label in ("training", "train")) for p in parts)


def regularised_layer(output: Value) -> Value | None:
    """A Keras layer or weight with a regularizer, in a model or among what computed its output."""
    for part in flow.sources(output):
        for layer in submodules(part) if type(part) is Instance else [part] if part.op is Op.PARAMETER_OF else []:
            options = layer.call.kwargs if layer.call is not None and layer.library in ("keras", "tf") else {}
            if any(name in tensorflow.REGULARIZER_ARGUMENTS and _is_set(value) for name, value in options.items()):
                return layer
    return None


def _is_set(regularizer: Value) -> bool:
    name = regularizer.call.name if regularizer.call else ""
    return type(regularizer.constant) is str or (".regularizers." in name and not name.endswith(".get"))
