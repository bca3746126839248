"""Calling models and layers, and their methods."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mllint.domain.events import Call, Clash
from mllint.domain.kinds import Kind, Role
from mllint.domain.ops import Op
from mllint.domain.values import SOME_AXES, Container, External, Instance, Shape, Transformed, Value
from mllint.frameworks import catalogue, torch
from mllint.interpreter import attributes, containers, dispatch
from mllint.interpreter.calls import dtypes, objects, training
from mllint.interpreter.calls.registry import handles, handles_methods_of
from mllint.interpreter.joins import join

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_BODIES = {"torch": ("__call__", "forward"), "keras": ("__call__", "call")}
_OUTPUT_LIBRARIES = {"torch": "torch", "keras": "tf", "tf.Module": "tf"}


def call_model(run: Run, call: Call, model: Value) -> Value:
    run.record.model_calls.append(call)
    if type(model) is Instance and model.cls is not None:
        _build_once(run, call, model)
        for name in _BODIES.get(model.library or "", ("__call__",)):
            if (body := attributes.method(run, model, name, call.node)) is not None:
                result = dispatch.relay(run, call, body, call.args)
                return result if not call.opaque else _unknown_output(run, call, model)
    if type(model) is Instance and model.layers is not None and call.values:
        return _chain(run, call, model)
    if type(model) is not Instance or model.cls is not None or model.call is None or not call.values:
        return _unknown_output(run, call, model)
    if model.name == torch.PRETRAINED_EMBEDDING and (table := model.call.argument(0, "embeddings")) is not None:
        return dispatch.result_of(run, call, Op.FORWARD, table, model).typed("torch", table.dtype, SOME_AXES)
    if model.name == torch.PRETRAINED_TRANSFORMER:
        return _unknown_output(run, call, model)
    if model.name == "keras.Model" and (outputs := model.call.argument(1, "outputs")) is not None:
        output = dispatch.result_of(run, call, Op.IDENTITY, outputs, model).like(outputs)
        return output if type(outputs) is Value else outputs
    return _apply_layer(run, call, model, model.call, catalogue.kind_of(model.name) or Kind(Role.MODEL, ""))


def _build_once(run: Run, call: Call, model: Instance) -> None:
    if model.library == "keras" and model not in run.built:
        run.built.add(model)
        if (build := attributes.method(run, model, "build", call.node)) is not None:
            dispatch.invoke(run, call.node, build, [Value(run, call.node, Op.SIZE)])


def _unknown_output(run: Run, call: Call, model: Value) -> Value:
    return dispatch.result_of(run, call, Op.FORWARD, model)


def _chain(run: Run, call: Call, model: Instance) -> Value:
    if id(model) in run.running:
        return _unknown_output(run, call, model)
    run.running.append(id(model))
    value = call.values[0]
    for layer in model.layers or ():
        if layer.op is Op.SOME_LAYERS:
            for option in [option for part in layer.inputs for option in part.options][:1]:
                dispatch.relay(run, call, option, [value], {})
            value = Value(run, call.node, Op.FORWARD, (*layer.inputs, value))
        elif layer.op is not Op.INPUT:
            value = dispatch.relay(run, call, layer, [value], {})
    run.running.pop()
    call.opaque, call.followed = False, None
    return value


def _apply_layer(run: Run, call: Call, layer: Instance, options: Call, kind: Kind) -> Value:
    source, library = call.values[0], _OUTPUT_LIBRARIES.get(kind.library, "jax")
    dtype = layer.dtype if kind.has_weights or kind.library == "keras" else source.dtype
    output = dispatch.result_of(run, call, Op(kind.operation), layer)
    weight = (layer.members or {}).get("weight")
    if weight is not None and weight.op is Op.PARAMETER_OF and weight.dtype != "float32":  # replaced by the code's own
        output.inputs = (*output.inputs, weight)
        return output.typed(library, weight.dtype if layer.name in torch.EMBEDDINGS else None, SOME_AXES)
    if (
        source.dtype == "float64"
        and layer.dtype == "float32"
        and kind.has_weights
        and layer.name not in torch.EMBEDDINGS
    ):
        if library == "torch" and source.library == "torch":
            _clash(run, call, source, layer, None)
            dtype = None
        elif library == "jax" and run.jax_x64:
            _clash(run, call, source, layer, output)
            dtype = None
    output.typed(library, dtype if dtype != "float64" or not kind.has_weights else None, _shape(kind, options, source))
    run.record.operations[output.op].append(output)
    activation = options.argument(0 if layer.name.endswith(".Activation") else 1, "activation")
    if kind.library != "keras" or activation is None or kind.operation not in ("linear", "identity"):
        return output if not (kind.library == "keras" and options.has_unknown_arguments) else _activate(run, output, "")
    name = activation.name.rpartition(".")[2] if type(activation) is External else activation.constant
    return output if name in (None, "linear") else _activate(run, output, name if type(name) is str else "", layer)


def _activate(run: Run, output: Value, name: str, layer: Value | None = None) -> Value:
    op = Op(name) if name in ("softmax", "sigmoid", "log_softmax") else Op.RESCALE
    return Value(run, output.node, op, (output, *([layer] if layer else []))).like(output)


def _clash(run: Run, call: Call, source: Value, layer: Value, result: Value | None) -> None:
    clash = Clash(run, call.node, source, layer, result)
    clash.call = call
    run.record.clashes.append(clash)


def _shape(kind: Kind, options: Call, source: Value) -> Shape | None:
    if options.name.endswith((".Linear", ".Dense")):
        width = options.argument(1 if options.name.endswith("Linear") else 0, "out_features", "units", "features")
        size = width.constant if width is not None and type(width.constant) is int else None
        return (*source.shape[:-1], size) if source.shape and source.shape[-1] is not ... else (..., size)
    if kind.operation in ("linear", "reshape", "forward"):
        return SOME_AXES
    return source.shape or SOME_AXES


def submodules(model: Value) -> Iterator[Value]:
    """A model and every layer and parameter that it is known to hold."""
    pending, seen = [model], set()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if type(value) is Transformed:
            pending.append(value.function)
        elif type(value) is Container:
            pending += value.contents()
        elif value.op in (Op.JOIN, Op.MANY, Op.SOME_LAYERS):
            pending += value.inputs
        elif value.role in (Role.MODEL, Role.PARAMETER, Role.VARIABLE) or value is model:
            yield value
            if type(value) is Instance and value.role is Role.MODEL:
                pending += (*(value.members or {}).values(), *(value.layers or ()))
                pending += [value.element] if value.element and value.op is not Op.DEEPCOPY else []


@handles("torch.func.functional_call")
def _functional_call(run: Run, call: Call) -> Value:
    # The model lends only its structure here, so the result does not depend on its own weights.
    result = Value(run, call.node, Op.FORWARD, tuple(call.args[1:]) or call.values)
    result.call = call
    return result


@handles_methods_of(Role.MODEL)
def _method(run: Run, call: Call, model: Value) -> Value | None:
    method = call.method
    if method in ("forward", "call", "__call__"):
        is_own = any(a.receiver is model for a in call.stack())
        if is_own and type(model) is Instance and model.layers is not None and call.values:
            return _chain(run, call, model)
        return _unknown_output(run, call, model) if is_own else dispatch.relay(run, call, model, call.args)
    if method == "__init__":
        if type(model) is Instance and model.derives_from("torch.nn.Sequential"):
            objects.fill_container(run, call, model, is_chain=True)
        return dispatch.result_of(run, call)
    if model.library == "torch":
        return _torch_method(run, call, model)
    if model.library == "linen" and method == "apply" and call.args:
        return _linen_apply(run, call, model)
    if model.library == "linen" and method == "init":
        return dispatch.result_of(run, call, Op.INIT)
    if model.library == "keras":
        if method == "add" and type(model) is Instance and model.layers is not None and call.args:
            return _extend(run, call, model, call.args[0])
        if method == "add_weight":
            weight = dispatch.result_of(run, call, Op.PARAMETER_OF).typed("tf", None)
            weight.role = Role.PARAMETER
            return weight
        return training.keras_method(run, call, model)
    return None


def _linen_apply(run: Run, call: Call, model: Value) -> Value:
    options = {name: value for name, value in call.kwargs.items() if name not in ("rngs", "mutable", "method")}
    if "method" in call.kwargs or "capture_intermediates" in call.kwargs:
        return _unknown_output(run, call, model)
    inner = dispatch.relay(run, call, model, call.args[1:], options)
    output = (
        inner if type(inner) is not Value else Value(run, call.node, Op.IDENTITY, (inner, call.args[0])).like(inner)
    )
    if call.constant(None, "mutable", False) is False:
        return output
    return containers.make(run, call.node, "tuple", [output, dispatch.result_of(run, call)])


def _extend(run: Run, call: Call, model: Instance, layer: Value) -> Value:
    model.element = join(run, [layer, *([model.element] if model.element else [])])
    if model.layers is not None:
        is_certain = run.context.guards == model.context.guards
        model.layers = [*model.layers, layer if is_certain else Value(run, call.node, Op.SOME_LAYERS, (layer,))]
    return model


def _torch_method(run: Run, call: Call, model: Value) -> Value | None:
    method = call.method
    if method in torch.SELF_RETURNING_METHODS:
        is_cast = method in ("float", "double", "half", "bfloat16", "type")
        if is_cast or (method == "to" and not dtypes.only_moves(call, call.args)):
            dtype = dtypes.cast_target(call, Op(method), call.args)
            for part in submodules(model):
                buffers = (member for member in (part.members or {}).values() if member.is_array)
                for converted in (part, *(buffer for buffer in buffers if buffer.dtype in ("float32", "float64"))):
                    converted.dtype = dtype if dtype == "float32" and not run.context.guards else None
        return model
    if method in ("register_buffer", "register_parameter", "add_module", "register_module") and len(call.args) > 1:
        if type(model) is Instance and model.layers is not None and method.endswith("module"):
            _extend(run, call, model, call.args[1])
        elif type(model) is Instance and model.cls is None:
            return _extend(run, call, model, call.args[1])
        if type(call.args[0].constant) is str:
            attributes.write(run, model, call.args[0].constant, call.args[1], call.node)
        return dispatch.result_of(run, call)
    if type(model) is Instance and model.name in torch.MODULE_CONTAINERS and call.args:
        if method in ("append", "insert"):
            return _extend(run, call, model, call.args[-1])
        if method == "extend":
            added = containers.element_of(run, call.args[0], call.node)
            return _extend(run, call, model, Value(run, call.node, Op.SOME_LAYERS, (added,)))
    if method == "register_forward_pre_hook":  # it may cast the input
        for part in submodules(model):
            part.dtype = None
    if method in ("log", "log_dict", "save_hyperparameters", "load_state_dict", "zero_grad"):
        return dispatch.result_of(run, call)
    return None
