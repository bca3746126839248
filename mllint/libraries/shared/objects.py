"""Building the libraries' objects: layers, optimizers, variables."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.rows import Row, Trait
from mllint.domain.values import Container, Instance, Value
from mllint.interpreter import containers, dispatch
from mllint.interpreter.joins import join
from mllint.libraries.shared import dtypes, promotion, shapes

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


def construct(run: Run, call: Call, row: Row, name: str) -> Value:
    kind = row.kind
    if kind is not None and kind.role is Role.PARAMETER:
        initial = call.argument(0, "data")
        parameter = dispatch.result_of(run, call, Op.PARAMETER_OF)
        parameter.typed("torch", initial.dtype if initial else None, initial.shape if initial else None)
        parameter.role, parameter.name, parameter.row = Role.PARAMETER, name, row
        return parameter
    instance = Instance(run, call.node, Op.INSTANCE, (*call.values, *call.spread))
    instance.name, instance.row, instance.call = name, row, call
    if kind is None:
        return instance
    instance.role, instance.library = kind.role, kind.library
    if kind.role is Role.MODEL:
        _describe_model(run, call, instance)
    elif kind.role is Role.VARIABLE and (initial := call.argument(0, "initial_value", "value", "tensor")) is not None:
        given = call.kwargs.get("dtype")
        dtype = dtypes.named_by(given, kind.library) if given else promotion.content_dtype(initial)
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
    has_spread_options = call.has_unknown_arguments and not model.has(Trait.SEQUENTIAL)
    default = dtypes.default_dtype(run) if model.library in ("torch", "keras") else "float32"
    model.dtype = dtypes.named_by(given) if given else None if has_spread_options else default
    if model.has(Trait.SEQUENTIAL) or model.has(Trait.HOLDS_LAYERS):
        fill_container(run, call, model, is_chain=model.has(Trait.SEQUENTIAL))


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
