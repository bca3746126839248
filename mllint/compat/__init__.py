"""What `mllint.api` exported in 0.1.0 and has moved since. It loads only when a rule pack asks for such a name."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from mllint.domain.context import Context
from mllint.domain.values import Value

# Where the names of each released namespace are now. The first module that has a name gives it, so a module here in
# `compat`, which adapts a function whose form has changed, goes first.
HOMES = {
    "accumulation": (
        "mllint.compat.training",
        "mllint_rules.allocation.graph_accumulation",
    ),
    "broadcasts": ("mllint_rules.numerics.loss_broadcast",),
    "caches": (
        "mllint.compat.fixes",
        "mllint_rules.transforms._caches",
    ),
    "clipping": ("mllint_rules.loop.step_order",),
    "closures": ("mllint_rules.parameters.closed_over_params",),
    "collection": ("mllint_rules.parameters.params_in_loss",),
    "discards": (
        "mllint.compat.training",
        "mllint_rules.loop.discarded_result",
    ),
    "gradients": ("mllint.queries.gradients",),
    "guards": ("mllint_rules.purity.recompiling_global",),
    "iterators": (
        "mllint.compat.training",
        "mllint_rules.parameters.exhausted_params",
    ),
    "keras_loops": ("mllint_rules.transforms.predict_in_loop", "mllint_rules.loop.ignored_regularizer"),
    "modes": (
        "mllint.compat.training",
        "mllint_rules.loop.eval_mode",
    ),
    "keys": ("mllint.compat.tracing",),
    "optimizers": ("mllint.queries.optimizers", "mllint_rules.transforms.update_outside_jit"),
    "outputs": (
        "mllint.compat.training",
        "mllint.queries.outputs",
        "mllint_rules.numerics.double_activation",
        "mllint_rules.numerics.unstable_log_softmax",
    ),
    "ownership": (
        "mllint.queries.ownership",
        "mllint_rules.allocation.layer_in_forward",
        "mllint_rules.loop.ignored_regularizer",
    ),
    "precision": (
        "mllint.compat.precision",
        "mllint_rules.float64._mismatches",
        "mllint_rules.float64._casting",
        "mllint_rules.float64.float64_input",
    ),
    "properties": ("mllint_rules.allocation.allocating_property", "mllint_rules.allocation.state_in_property"),
    "purity": ("mllint.queries.purity", "mllint_rules.purity.impure_trace"),
    "purpose": ("mllint.queries.purpose",),
    "registration": (
        "mllint.compat.training",
        "mllint_rules.allocation.unregistered_module",
        "mllint_rules.allocation.unregistered_parameter",
    ),
    "rebuilding": (
        "mllint.compat.tracing",
        "mllint_rules.transforms._rebuilding",
        "mllint_rules.transforms.raw_vmap_on_module",
    ),
    "restarts": (
        "mllint.compat.training",
        "mllint_rules.loop.optimizer_in_loop",
    ),
    "shared_state": (
        "mllint_rules.purity._shared_state",
        "mllint_rules.purity.non_const_global",
        "mllint_rules.purity.unmarked_constant",
    ),
    "snapshots": (
        "mllint.compat.training",
        "mllint_rules.allocation.aliased_best_state",
    ),
    "staleness": ("mllint_rules.purity._staleness",),
    "statics": ("mllint.queries.statics", "mllint_rules.transforms.varying_static_arg"),
    "steps": (
        "mllint.compat.training",
        "mllint.queries.steps",
        "mllint_rules.loop.missing_zero_grad",
        "mllint_rules.loop.step_order",
    ),
    "terms": ("mllint.queries.terms", "mllint_rules.parameters.detached_loss"),
    "tracers": ("mllint_rules.purity.tracer_concretization", "mllint_rules.numerics.nan_gradient"),
    "weak_types": ("mllint_rules.transforms.weak_typed_state",),
    "workers": ("mllint_rules.loop.shared_worker_rng",),
    "jax": ("mllint.compat.tables.jax",),
    "numpy": ("mllint.compat.tables.numpy",),
    "tensorflow": ("mllint.compat.tables.tensorflow",),
    "torch": ("mllint.compat.tables.torch",),
}
_RENAMED_ATTRIBUTES: dict[type, dict[str, str]] = {
    Value: {"usual": "default_constant"},
    Context: {"managed": "in_unknown_manager"},
}


@cache
def released(name: str) -> ModuleType:
    """A namespace of `mllint.api`, with the names that it had."""
    if name not in HOMES:
        raise AttributeError(f"module 'mllint.api' has no attribute {name!r}")
    namespace = ModuleType(f"mllint.api.{name}")
    for home in reversed(HOMES[name]):
        vars(namespace).update((key, value) for key, value in vars(import_module(home)).items() if key[0] != "_")
    return namespace


def _alias(name: str) -> Any:
    return property(lambda holder: getattr(holder, name))


for _cls, _names in _RENAMED_ATTRIBUTES.items():
    for _old, _new in _names.items():
        setattr(_cls, _old, _alias(_new))
