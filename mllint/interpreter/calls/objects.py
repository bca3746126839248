"""Building the libraries' objects: layers, optimizers, variables."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.kinds import Kind, Role
from mllint.domain.ops import Op
from mllint.domain.values import SOME_AXES, Container, Instance, Value
from mllint.frameworks import catalogue, torch
from mllint.interpreter import arithmetic, containers, dispatch
from mllint.interpreter.calls import dtypes, shapes
from mllint.interpreter.calls.registry import handles
from mllint.interpreter.joins import join

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


def construct(run: Run, call: Call, kind: Kind) -> Value:
    if kind.role is Role.PARAMETER:
        data = call.argument(0, "data")
        parameter = dispatch.result_of(run, call, Op.PARAMETER_OF)
        parameter.typed("torch", data.dtype if data else None, data.shape if data else None)
        parameter.role, parameter.name = Role.PARAMETER, call.name
        return parameter
    instance = Instance(run, call.node, Op.INSTANCE, (*call.values, *call.spread))
    instance.role, instance.library, instance.name, instance.call = kind.role, kind.library, call.name, call
    if kind.role is Role.MODEL:
        _describe_model(run, call, instance)
    elif kind.role is Role.VARIABLE and (initial := call.argument(0, "initial_value", "value", "tensor")) is not None:
        given = call.kwargs.get("dtype")
        dtype = dtypes.named_by(given) if given else arithmetic.content_dtype(initial)
        instance.typed(kind.library, "float32" if dtype == "float" else dtype, shapes.of_contents(initial))
    elif kind.role is Role.OPTIMIZER:
        for value in _parameter_sources(call):
            containers.consume(run, value, call.node_of(value) or call.node)
    return instance


def _parameter_sources(call: Call) -> list[Value]:
    source = call.argument(0, "params")
    if source is None:
        return []
    groups = [item for item in source.contents() if item.entries] if type(source) is Container else []
    return [source, *(group.entries["params"] for group in groups if group.entries and "params" in group.entries)]


def _describe_model(run: Run, call: Call, model: Instance) -> None:
    given = call.argument(None, "dtype", "param_dtype")
    has_spread_options = call.has_unknown_arguments and call.name not in catalogue.SEQUENTIALS
    default = run.default_dtype if model.library in ("torch", "keras") else "float32"
    model.dtype = dtypes.named_by(given) if given else None if has_spread_options else default
    if call.name in catalogue.SEQUENTIALS or call.name in torch.MODULE_CONTAINERS:
        fill_container(run, call, model, is_chain=call.name in catalogue.SEQUENTIALS)


def fill_container(run: Run, call: Call, model: Instance, *, is_chain: bool) -> None:
    """The layers of a `Sequential`, `ModuleList` or the like."""
    listed = call.argument(None, "layers", "modules")
    parts, is_whole = [listed] if listed else list(call.args), True
    if len(parts) == 1 and type(parts[0]) is Container:
        containers.consume(run, parts[0], call.node)
        parts, is_whole = parts[0].contents(), parts[0].element is None
    elif len(parts) == 1 and parts[0].role is not Role.MODEL and model.library == "torch":
        parts, is_whole = [containers.next_of(run, parts[0], call.node, None)], False
    known = parts if is_whole else []
    others = [*([] if is_whole else parts), *(containers.next_of(run, value, call.node, None) for value in call.spread)]
    model.element = join(run, [*known, *others]) if known or others else None
    if is_chain:
        # A stretch of unknown length stands in the chain as one step that may be any of its layers.
        model.layers = [*known, *([Value(run, call.node, Op.SOME_LAYERS, tuple(others))] if others else [])]
    elif not others and call.name.endswith("List"):
        model.layers = known


@handles(*torch.MODEL_WRAPPERS)
def _wrapper(run: Run, call: Call) -> Value | None:
    model = call.argument(0, "module")
    if model is not None and call.name.endswith("Parallel"):
        model.members = {"module": model, **(model.members or {})}
    return model


@handles("torch.autograd.Variable", "objax.Function", "flax.core.freeze", "flax.core.unfreeze", "jax.device_put")
def _transparent(run: Run, call: Call) -> Value | None:
    if call.args and call.constant(None, "requires_grad", False) is True:
        leaf = dispatch.result_of(run, call, Op.LEAF).like(call.args[0])
        leaf.role, leaf.library = Role.PARAMETER, "torch"
        return leaf
    return call.argument(0)


@handles("keras.Input")
def _keras_input(run: Run, call: Call) -> Value:
    return dispatch.result_of(run, call, Op.INPUT).typed("tf", None, SOME_AXES)


@handles(
    "torch.set_default_dtype", "torch.set_default_tensor_type", "keras.backend.set_floatx", "keras.config.set_floatx"
)
def _set_default_dtype(run: Run, call: Call) -> None:
    # float64 is then asked for, so none of it is a mistake; unknown says that.
    is_float32 = bool(call.args) and dtypes.named_by(call.args[0]) == "float32" and not run.context.guards
    run.default_dtype = "float32" if is_float32 else None


@handles("jax.config.update")
def _configure_jax(run: Run, call: Call) -> None:
    if len(call.args) == 2 and call.args[0].constant == "jax_enable_x64":
        run.jax_x64 = call.args[1].constant is True
