"""Calling models and layers, and their methods."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.kinds import Kind, Role
from mllint.domain.modes import EVALUATION, MODE, TRAINING
from mllint.domain.ops import Op
from mllint.domain.rows import Trait
from mllint.domain.values import SOME_AXES, Container, External, Instance, Shape, Transformed, Value
from mllint.interpreter import attributes, dispatch
from mllint.interpreter.joins import join
from mllint.libraries.hooks import (
    handles_calls_of,
)
from mllint.libraries.shared import clashes, dtypes, objects

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_BODIES = {"torch": ("__call__", "forward"), "keras": ("__call__", "call")}
_OUTPUT_LIBRARIES = {"torch": "torch", "keras": "tf", "tf.Module": "tf"}


def call_model(run: Run, call: Call, model: Value) -> Value:
    wrapper = run.library_state.get(("wrapper", model))  # the model was compiled in place
    if wrapper is not None and all(active.transformed is not wrapper for active in run.context.transforms):
        return dispatch.relay(run, call, wrapper, call.args)
    run.record.model_calls.append(call)
    if type(model) is Instance and model.cls is not None:
        _build_once(run, call, model)
        for name in _BODIES.get(model.library or "", ("__call__",)):
            if (body := attributes.method(run, model, name, call.node)) is not None:
                result = dispatch.relay(run, call, body, call.args)
                return result if not call.opaque else unknown_output(run, call, model)
    if type(model) is Instance and model.layers is not None and call.values:
        return _chain(run, call, model)
    if type(model) is not Instance or model.cls is not None or model.call is None:
        return unknown_output(run, call, model)
    if (hook := handles_calls_of.get(model.name)) and (output := hook(run, call, model)):
        return output
    if not call.values:
        return unknown_output(run, call, model)
    return _apply_layer(run, call, model, model.call, (model.row and model.row.kind) or Kind(Role.MODEL, ""))


def _build_once(run: Run, call: Call, model: Instance) -> None:
    for name in (
        model.cls.methods_with(Trait.BUILDER) if model.cls and ("built", model) not in run.library_state else ()
    ):
        run.library_state["built", model] = True
        if (build := attributes.method(run, model, name, call.node)) is not None:
            dispatch.invoke(run, call.node, build, [Value(run, call.node, Op.SIZE)])


def unknown_output(run: Run, call: Call, model: Value) -> Value:
    return dispatch.result_of(run, call, Op.FORWARD, model)


def _chain(run: Run, call: Call, model: Instance) -> Value:
    if id(model) in run.running:
        return unknown_output(run, call, model)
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
    output = dispatch.result_of(run, call, kind.operation, layer)
    weight = (layer.members or {}).get("weight")
    if weight is not None and weight.op is Op.PARAMETER_OF and weight.dtype != "float32":  # replaced by the code's own
        output.inputs = (*output.inputs, weight)
        return output.typed(library, weight.dtype if layer.has(Trait.EMBEDDING) else None, SOME_AXES)
    if kind.has_weights and not _has_weights(kind, options):
        dtype = source.dtype
    elif layer.has(Trait.ACCEPTS_FLOAT64):
        dtype = dtype if source.dtype == dtype else None
    elif layer.dtype == "float32" and kind.has_weights and not layer.has(Trait.EMBEDDING):
        if library == "torch" and clashes.refuse(run, call, call.values, layer):
            dtype = None
        elif library == "jax" and source.dtype == "float64" and dtypes.has_x64(run):
            clashes.note(run, call.node, source, layer, output).call = call
            dtype = None
    output.typed(library, dtype if dtype != "float64" or not kind.has_weights else None, _shape(kind, options, source))
    run.record.operations[output.op].append(output)
    activation = options.passed(layer.row and layer.row.activation)
    if kind.library != "keras" or activation is None or kind.operation not in (Op.LINEAR, Op.IDENTITY):
        return output if not (kind.library == "keras" and options.has_unknown_arguments) else _activate(run, output, "")
    name = activation.name.rpartition(".")[2] if type(activation) is External else activation.constant
    return output if name in (None, "linear") else _activate(run, output, name if type(name) is str else "", layer)


def _activate(run: Run, output: Value, name: str, layer: Value | None = None) -> Value:
    op = Op(name) if name in ("softmax", "sigmoid", "log_softmax") else Op.RESCALE
    return Value(run, output.node, op, (output, *([layer] if layer else []))).like(output)


def _has_weights(kind: Kind, options: Call) -> bool:
    """A norm can be built without them."""
    switches = (value for name, value in options.kwargs.items() if name.endswith("affine"))
    is_off = any(value.constant is not True for value in switches) or any(v.constant is False for v in options.args)
    return kind.operation is not Op.RESCALE or kind.library != "torch" or not is_off


def _shape(kind: Kind, options: Call, source: Value) -> Shape | None:
    if options.name.endswith((".Linear", ".Dense")):
        width = options.argument(1 if options.name.endswith("Linear") else 0, "out_features", "units", "features")
        size = width.constant if width is not None and type(width.constant) is int else None
        return (*source.shape[:-1], size) if source.shape and source.shape[-1] is not ... else (..., size)
    if kind.operation in (Op.LINEAR, Op.RESHAPE, Op.FORWARD):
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


def call_method(run: Run, call: Call, model: Value) -> Value | None:
    method = call.method
    if method in ("train", "eval"):
        _set_mode(run, call, model)
    if method in ("forward", "call", "__call__"):
        is_own = any(a.receiver is model for a in call.stack())
        if is_own and type(model) is Instance and model.layers is not None and call.values:
            return _chain(run, call, model)
        return unknown_output(run, call, model) if is_own else dispatch.relay(run, call, model, call.args)
    if method == "__init__":
        if type(model) is Instance and model.has(Trait.HOLDS_LAYERS) and model.has(Trait.SEQUENTIAL):
            objects.fill_container(run, call, model, is_chain=True)
        return dispatch.result_of(run, call)
    return None


def _set_mode(run: Run, call: Call, model: Value) -> None:
    trains = call.method == "train" and call.constant(0, "mode", True)
    mode = TRAINING if trains is True else EVALUATION if trains is False else None
    for part in submodules(model):
        if part.role is Role.MODEL:
            run.set_fact(part, MODE, mode, call)


def extend(run: Run, call: Call, model: Instance, layer: Value) -> Value:
    run.will_change(model)
    model.element = join(run, [layer, *([model.element] if model.element else [])])
    if model.layers is not None:
        model.layers = [*model.layers, layer]
    return model
