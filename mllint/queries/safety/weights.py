"""Whether a list of a model's weights, made once, can stand for each walk over the model."""

from __future__ import annotations

import libcst as cst

from mllint.domain.context import Site
from mllint.domain.events import Call
from mllint.domain.ops import Op
from mllint.domain.values import Instance, Value
from mllint.queries import flow
from mllint.queries.module import Module, remembered
from mllint.queries.safety import changes, outside, uses
from mllint.source import syntax


def needs_iterator(module: Module, node: cst.CSTNode) -> bool:
    statement, asked = module.tree.parent(node), _iterators_asked(module)
    targets = [syntax.dotted(target.target) for target in statement.targets] if type(statement) is cst.Assign else []
    # All that one variable is given has the same uses.
    key = (module.tree.scope_of(node), *targets) if targets and all(targets) else node
    if key not in asked:
        found = uses.of(module, module.tree, [node])
        asked[key] = any(use.callee == "next" or use.attribute in ("__next__", "send", "close") for use in found)
    return asked[key]


@remembered
def _iterators_asked(module: Module) -> dict[object, bool]:
    return {}


def is_called_elsewhere(module: Module, node: cst.CSTNode, functions: set[str]) -> bool:
    """Whether other files may call one of these globals, which lead to the walk at `node`."""
    return any(outside.may_use(module, name, walk) for walk in _walks(module, node) for name in functions)


def _walks(module: Module, node: cst.CSTNode) -> list[Value]:
    return [walk for walk in module.operations(Op.PARAMETERS) if walk.node is node]


def is_complete(module: Module, node: cst.CSTNode, place: cst.CSTNode) -> bool:
    """Whether each model that `node` walks has its final weights at a loop, an assignment, or the end of `__init__`."""
    for walk in _walks(module, node):
        model = walk.inputs[0]
        loop = next((loop for loop in walk.context.loops if loop.node is place), None)
        for change in changes.restructurings(module, model):
            is_earlier = loop is not None and change.time < loop.time
            is_built_there = loop is None or not change.is_within(loop)
            if not is_earlier and not (changes.is_during_init(change) and is_built_there):
                return False
        if walk.call is None and not _has_been_built(module, model, loop):
            return False
    return True


def _has_been_built(module: Module, model: Value, loop: Site | None) -> bool:
    """A Keras model has no weights until it knows its input."""
    if loop is not None and model.activation is not loop.activation and outside.may_be_imported(module):
        return False
    if type(model) is Instance and model.cls is None and model.call is not None and _knows_its_input(model.call):
        return True
    runs = [call for call in module.record.model_calls if call.callee is model]
    runs += [call for method in ("build", "fit", "predict") for call in flow.calls_on(module, model, method)]
    return loop is not None and any(run.precedes(loop) and run.accompanies(loop) and not run.loops for run in runs)


def _knows_its_input(maker: Call) -> bool:
    parts = [part for value in maker.values for part in flow.held(value)]
    options = (name for part in parts if part.call for name in part.call.kwargs)
    is_loaded = maker.name.endswith(".load_model")
    has_input = any(part.op is Op.INPUT or part.name.endswith(".InputLayer") for part in parts)
    return is_loaded or has_input or not {"input_shape", "input_dim"}.isdisjoint(options)
