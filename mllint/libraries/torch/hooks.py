"""PyTorch's modules and settings."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.facts import DTYPE
from mllint.domain.kinds import Role, words
from mllint.domain.ops import Op
from mllint.domain.rows import Trait
from mllint.domain.values import SOME_AXES, Instance, Value
from mllint.interpreter import attributes, containers, dispatch
from mllint.libraries.hooks import (
    handles,
    handles_attributes_of,
    handles_calls_of,
    handles_methods_of,
)
from mllint.libraries.shared import (
    dtypes,
    models,
    transforms,
)
from mllint.libraries.torch import distributed, loaders  # noqa: F401  (importing them registers their hooks)

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_SELF_RETURNING = words("to cuda cpu float double half bfloat16 type train eval requires_grad_ apply share_memory")


@handles_methods_of(("torch", Role.MODEL))
def _method(run: Run, call: Call, model: Value) -> Value | None:
    method = call.method
    if method in _SELF_RETURNING:
        is_cast = method in ("float", "double", "half", "bfloat16", "type")
        if is_cast or (method == "to" and not dtypes.only_moves(call, call.args)):
            dtype = dtypes.cast_target(call, Op(method), call.args)
            for part in models.submodules(model):
                buffers = (member for member in (part.members or {}).values() if member.is_array)
                for converted in (part, *(buffer for buffer in buffers if buffer.dtype in ("float32", "float64"))):
                    run.set_fact(converted, DTYPE, dtype if dtype == "float32" else None, call)
        return model
    if method in ("register_buffer", "register_parameter", "add_module", "register_module") and len(call.args) > 1:
        if type(model) is Instance and model.layers is not None and method.endswith("module"):
            models.extend(run, call, model, call.args[1])
        elif type(model) is Instance and model.cls is None:
            return models.extend(run, call, model, call.args[1])
        if type(call.args[0].constant) is str:
            attributes.write(run, model, call.args[0].constant, call.args[1], call.node)
        return dispatch.result_of(run, call)
    if type(model) is Instance and model.cls is None and model.has(Trait.HOLDS_LAYERS) and call.args:
        if method in ("append", "insert"):
            return models.extend(run, call, model, call.args[-1])
        if method == "extend":
            added = containers.element_of(run, call.args[0], call.node)
            return models.extend(run, call, model, Value(run, call.node, Op.SOME_LAYERS, (added,)))
    if method == "compile":
        run.library_state["wrapper", model] = transforms.transformed(run, call, "torch.compile", model)
        return dispatch.result_of(run, call)
    if method == "register_forward_pre_hook":  # it may cast the input
        for part in models.submodules(model):
            run.set_fact(part, DTYPE, None, call)
    if method in ("log", "log_dict", "save_hyperparameters", "load_state_dict", "zero_grad"):
        return dispatch.result_of(run, call)
    return None


@handles_methods_of(("torch", Role.LOSS))
def _loss_method(run: Run, call: Call, loss: Value) -> Value | None:
    """A loss object is a module too. A cast changes its class weights, which is not followed."""
    is_move = call.method in ("cuda", "cpu") or (call.method == "to" and dtypes.only_moves(call, call.args))
    return loss if is_move else None


@handles("torch.func.functional_call")
def _functional_call(run: Run, call: Call) -> Value:
    # The model lends only its structure here, so the result does not depend on its own weights.
    result = Value(run, call.node, Op.FORWARD, tuple(call.args[1:]) or call.values)
    result.call = call
    return result


@handles("torch.autograd.Variable")
def _variable(run: Run, call: Call) -> Value | None:
    if call.args and call.constant(None, "requires_grad", False) is True:
        leaf = dispatch.result_of(run, call, Op.LEAF).like(call.args[0])
        leaf.role, leaf.library = Role.PARAMETER, "torch"
        return leaf
    return call.argument(0)


@handles("torch.set_default_dtype", "torch.set_default_tensor_type")
def _set_default_dtype(run: Run, call: Call) -> None:
    dtypes.set_default(run, call)


@handles("torch.autograd.grad")
def _autograd(run: Run, call: Call) -> Value:
    if (inputs := call.argument(1, "inputs")) is not None:
        containers.consume(run, inputs, call.node_of(inputs) or call.node)
    return dispatch.result_of(run, call, Op.GRADIENT)


@handles_attributes_of("torch")
def _attribute(run: Run, value: Value, owner: Value, name: str) -> None:
    if owner.role is Role.MODEL and name in ("weight", "bias"):
        value.role = Role.PARAMETER
        is_layer = type(owner) is Instance and owner.cls is None
        value.typed("torch", owner.dtype if is_layer and owner.dtype != "float64" else None, SOME_AXES)


@handles_calls_of("torch.nn.Embedding.from_pretrained")
def _look_up(run: Run, call: Call, layer: Value) -> Value | None:
    table = layer.call.argument(0, "embeddings") if layer.call else None
    return table and dispatch.result_of(run, call, Op.FORWARD, table, layer).typed("torch", table.dtype, SOME_AXES)


@handles("torch.jit.trace")
def _trace(run: Run, call: Call) -> Value:
    built = transforms.build(run, call)
    if (example := call.argument(1, "example_inputs")) is not None:
        dispatch.invoke(run, call.node, built, containers.items_of(example) or [example])
    return built
