"""Flax's linen modules, train states and NNX state."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import Instance, Value
from mllint.interpreter import containers, dispatch, standard_library
from mllint.libraries.hooks import (
    handles,
    handles_methods_of,
)
from mllint.libraries.jax.hooks import run_branch, run_loop
from mllint.libraries.shared import (
    conventions,
    models,
)

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_TRAIN_STATE = "flax.training.train_state.TrainState"

handles("flax.nnx.fori_loop", "flax.nnx.while_loop")(run_loop)
handles("flax.nnx.cond", "flax.nnx.switch")(run_branch)
handles("flax.nnx.cached_partial")(standard_library.make_partial)


@handles_methods_of(("linen", Role.MODEL))
def _linen_method(run: Run, call: Call, model: Value) -> Value | None:
    if call.method == "apply" and call.args:
        return _linen_apply(run, call, model)
    return dispatch.result_of(run, call, Op.INIT) if call.method == "init" else None


def _linen_apply(run: Run, call: Call, model: Value) -> Value:
    options = {name: value for name, value in call.kwargs.items() if name not in ("rngs", "mutable", "method")}
    if "method" in call.kwargs or "capture_intermediates" in call.kwargs:
        return models.unknown_output(run, call, model)
    inner = dispatch.relay(run, call, model, call.args[1:], options)
    output = (
        inner if type(inner) is not Value else Value(run, call.node, Op.IDENTITY, (inner, call.args[0])).like(inner)
    )
    if call.constant(None, "mutable", False) is False:
        return output
    return containers.make(run, call.node, "tuple", [output, dispatch.result_of(run, call)])


@handles("flax.nnx.state")
def _state(run: Run, call: Call) -> Value | None:
    return conventions.parameters(run, call, call.args[0], "dict") if call.args else None


@handles(f"{_TRAIN_STATE}.create")
def _train_state(run: Run, call: Call) -> Value:
    state = Instance(run, call.node, Op.INSTANCE, call.values)
    state.role, state.library, state.name, state.call = Role.TRAIN_STATE, "flax", _TRAIN_STATE, call
    state.row = run.libraries.names.row(_TRAIN_STATE)
    state.members = dict(call.kwargs)
    return state


@handles_methods_of(("flax", Role.TRAIN_STATE))
def _update_train_state(run: Run, call: Call, state: Value) -> Value | None:
    if call.method not in ("apply_gradients", "replace"):
        return None
    updated = Instance(run, call.node, Op(call.method), (state, *call.values))
    updated.role, updated.library, updated.name, updated.call = state.role, state.library, state.name, call
    updated.row = run.libraries.names.row(_TRAIN_STATE)
    updated.members = {**state.copied_members(), **call.kwargs}
    for name in ("params", "opt_state", "step", "grads") if call.method == "apply_gradients" else ():
        updated.members.pop(name, None)
    return updated
