"""What a function is for. Names count here: they are the conventions that the rules document."""

from __future__ import annotations

import os
import re
from functools import lru_cache

import libcst as cst

from mllint.domain.context import Activation, Site
from mllint.domain.kinds import Role, words
from mllint.domain.rows import Trait
from mllint.domain.values import Function
from mllint.source import syntax

_LOSS = words("loss losses penalty penalties objective criterion cost nll elbo reg regularizer regulariser")
_LOSS_STEMS = ("regulariz", "regularis", "penali")
_REPORTING = words("estimate eval evaluate evaluation test testing val valid validate validation plot print report")
_EVALUATION = words("eval evaluate evaluation test testing val valid validate validation predict infer inference")
_DISPLAY = words("plot visualize visualise show render")
_METRIC = words("accuracy acc metric metrics precision recall f1 auc perplexity iou psnr")
_SET_UP = words("init initialize initialise setup build configure load restore create make prepare register compile")
_CONSTRUCTORS = words("__init__ __post_init__ __new__ __setstate__ setup build configure_optimizers configure_model")
_DRIVERS = words("main train fit run evaluate eval epoch loop optimize optimise solve benchmark learn")
_STEP_FUNCTIONS = words("forward train_step training_step")
_EVALUATION_HOOKS = words("validation_step test_step predict_step")
_PER_BATCH = _STEP_FUNCTIONS | _EVALUATION_HOOKS | words("call __call__")
_JAX_MODULES = words("jax nnx equinox objax linen haiku")
_FRESH_BY_DESIGN = words(
    "init initial start zero example dummy sample samples noise random mean mode variance stddev std entropy "
    "covariance state states snapshot copy new fresh empty default"
)


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*", name))


def _mentions(name: str, vocabulary: frozenset[str]) -> bool:
    return not vocabulary.isdisjoint(words_of(name))


def _class_name(function: Function) -> str:
    return function.owner.node.name.value if function.owner else ""


@lru_cache(maxsize=4096)
def says_loss(name: str) -> bool:
    is_loss = _mentions(name, _LOSS) or any(word.startswith(_LOSS_STEMS) for word in words_of(name))
    return is_loss and not _mentions(name, _REPORTING)


def gives_loss(name: str) -> bool:
    """`get_loss` and `loss_fn`, as opposed to `loss_scale`."""
    last = [word for word in words_of(name) if word not in ("fn", "func", "function")][-1:]
    return says_loss(name) and not _LOSS.isdisjoint(last)


def is_loss(function: Function) -> bool:
    """Plainly a loss, penalty or regulariser."""
    if function.name in ("forward", "__call__", "call") and function.owner is not None:
        bases = [base.name.rpartition(".")[2] for base in function.owner.library_bases]
        return function.owner.instance_role is Role.LOSS or any(map(says_loss, [_class_name(function), *bases]))
    return is_training_step(function) or (says_loss(function.name) and not is_set_up(function))


def is_training_step(function: Function) -> bool:
    """A method whose result a trainer differentiates. Lightning's name for it says so under any base class."""
    return function.has(Trait.TRAINING_HOOK) or function.name == "training_step"


def is_evaluation_hook(function: Function) -> bool:
    return function.has(Trait.EVALUATION_HOOK) or function.name in _EVALUATION_HOOKS


def is_metric(function: Function) -> bool:
    return _mentions(function.name, _METRIC) and not _mentions(function.name, _DISPLAY | {"log", "print", "update"})


def is_step(function: Function) -> bool:
    """`forward` or a training step."""
    return function.name in _STEP_FUNCTIONS or is_forward(function)


def is_forward(function: Function) -> bool:
    is_model = function.owner is not None and function.owner.instance_role is Role.MODEL
    return is_model and function.name in ("forward", "call", "__call__")


def is_per_batch(function: Function) -> bool:
    """A method that a framework calls on each batch, or a function named as a training step."""
    if function.owner is None:
        return function.name in ("train_step", "training_step")
    if function.name == "__getitem__":
        return function.owner.instance_role is Role.DATASET
    if function.owner.instance_role is Role.CALLBACK:
        return "batch" in function.name
    if function.name == "step":
        return function.owner.instance_role is Role.OPTIMIZER
    if function.name in ("call", "__call__"):
        return function.owner.instance_role in (Role.MODEL, Role.LOSS)
    return function.has(Trait.PER_BATCH) or function.name in _PER_BATCH


def is_training_hook(function: Function) -> bool:
    """A method such as `on_epoch_end`, which a framework calls while it trains."""
    is_hook = function.owner is not None and function.name.startswith("on_")
    return is_hook and _mentions(function.name, words("epoch step batch"))


def is_jax_module_method(function: Function) -> bool:
    """Such methods are written to be traced by whoever uses the module."""
    return function.owner is not None and function.owner.library in _JAX_MODULES


def is_constructor(function: Function) -> bool:
    return function.owner is not None and function.name in _CONSTRUCTORS


def is_set_up(function: Function) -> bool:
    return is_constructor(function) or not _SET_UP.isdisjoint(words_of(function.name)[:1])


def is_initialiser(function: Function) -> bool:
    return any(word.startswith("init") for word in words_of(function.name))


def is_evaluation(function: Function) -> bool:
    return _mentions(function.name, _EVALUATION) or is_metric(function)


def is_display(function: Function) -> bool:
    return _mentions(function.name, _DISPLAY)


def is_driver(function: Function) -> bool:
    """A script's outer function, which nobody compiles."""
    return _mentions(function.name, _DRIVERS) and not _mentions(function.name, frozenset({"step", "fn"}))


def returns_fresh_by_design(function: Function) -> bool:
    """An initial state, an example input, a distribution's moments or samples, or a snapshot."""
    bases = [base.name for base in function.owner.library_bases] if function.owner else []
    is_distribution = any("distribution" in name.lower() for name in (_class_name(function), *bases))
    return is_distribution or _mentions(function.name, _FRESH_BY_DESIGN)


def is_monte_carlo(function: Function) -> bool:
    vocabulary = words("mc monte bayesian bayes uncertainty stochastic")
    return _mentions(function.name, vocabulary) or _mentions(_class_name(function), vocabulary)


def is_in_plain_loss(site: Site) -> bool:
    """Whether the site's own file shows that it is loss code, so that checking that file reports it."""
    return any(is_loss(activation.function) for activation in site.stack() if activation.function.tree is site.tree)


def in_constructor(site: Site) -> bool:
    return any(is_constructor(activation.function) for activation in site.stack())


def per_batch_caller(site: Site) -> Activation | None:
    """The per-batch method that runs `site` on each call: not through a constructor or a cache."""
    for activation in site.stack():
        if is_constructor(activation.function) or activation.function.cached:
            return None
        if is_per_batch(activation.function):
            return activation
    return None


def is_test(site: Site) -> bool:
    """In a test. A script's `test(model, loader)` is evaluation, and it differs in that the script calls it."""
    if any(activation.is_entry and _is_test(activation.function) for activation in site.stack()):
        return True
    for place in (site, *(activation.call for activation in site.stack())):
        around = (node for node in place.tree.ancestors(place.node) if isinstance(node, cst.ClassDef | cst.FunctionDef))
        if is_in_test_file(place) and any("test" in node.name.value.lower() for node in around):
            return True
    return False


def is_in_test_file(site: Site) -> bool:
    file_name = os.path.basename(site.tree.path)
    return file_name.startswith(("test_", "conftest")) or file_name.endswith(("_test.py", "_tests.py"))


def _is_test(function: Function) -> bool:
    name = function.name
    if not name.startswith("test") or name == "test" or name in _PER_BATCH:
        return False
    return is_in_test_file(function) or "Test" in _class_name(function) or not syntax.parameters(function.node)
