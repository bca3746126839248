"""JAX's control flow and tree maps, which call their functions at once, and its settings."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from mllint.domain.context import Guard
from mllint.domain.events import Call
from mllint.domain.ops import Op
from mllint.domain.values import Container, Value
from mllint.interpreter import branches, containers, dispatch, loops
from mllint.libraries.hooks import (
    handles,
    handles_attribute_writes_to,
)
from mllint.libraries.shared import (
    data,
    transforms,
)

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_X64 = "jax_enable_x64"
_FUNCTIONS = {
    "scan": ((0, "f"),),
    "map": ((0, "f"),),
    "fori_loop": ((2, "body_fun"),),
    "while_loop": ((0, "cond_fun"), (1, "body_fun")),
    "cond": ((1, "true_fun"), (2, "false_fun")),
    "switch": ((1, "branches"),),
}
"""Where each takes its functions."""

handles("jax.tree.map")(data.map_tree)


def _functions(run: Run, call: Call) -> list[Value]:
    given = [call.argument(position, name) for position, name in _FUNCTIONS[call.name.rpartition(".")[2]]]
    if len(given) == 1 and type(given[0]) is Container:
        given = list(given[0].contents())
    return [transforms.transformed(run, call, call.name, function) for function in given if function is not None]


def _renewed(run: Run, call: Call, value: Value | None, depth: int = 0) -> Value:
    """A carry, or a slice of the scanned arrays: the same structure with other data on each iteration."""
    if type(value) is Container and value.items is not None and depth < 3:
        return containers.make(run, call.node, value.kind, [_renewed(run, call, i, depth + 1) for i in value.items])
    if value is not None and (value.constant is None or (type(value) not in (Value, Container) and not value.dtype)):
        return value
    return Value(run, call.node, Op.ELEMENT, (value,) if value else ())


@handles("jax.lax.scan", "jax.lax.map", "jax.lax.fori_loop", "jax.lax.while_loop")
def run_loop(run: Run, call: Call) -> Value:
    functions = _functions(run, call)
    given = {
        "scan": [call.argument(1, "init"), call.argument(2, "xs")],
        "map": [call.argument(1, "xs")],
        "fori_loop": [None, call.argument(3, "init_val")],
        "while_loop": [call.argument(2, "init_val")],
    }[call.name.rpartition(".")[2]]
    outputs: list[Value] = []
    loop = loops.enter(run, call.node, None)
    for function in functions:
        outputs.append(dispatch.invoke(run, call.node, function, [_renewed(run, call, value) for value in given]))
    loops.leave(run, loop)
    if len(outputs) == 1 and type(outputs[0]) is Container:
        return _renewed(run, call, outputs[0])
    return dispatch.result_of(run, call, Op.SCAN, *outputs)


@handles("jax.lax.cond", "jax.lax.switch")
def run_branch(run: Run, call: Call) -> Value | None:
    functions = _functions(run, call)
    if not functions:
        return None
    operands = call.args[3 if call.name.endswith("cond") else 2 :] or [
        v for k, v in call.kwargs.items() if k == "operand"
    ]
    arms = [
        (Guard(call, number, call.node), partial(dispatch.invoke, run, call.node, f, operands))
        for number, f in enumerate(functions)
    ]
    return dispatch.result_of(run, call, Op.SCAN, branches.choice(run, arms))


@handles("jax.tree.leaves")
def _leaves(run: Run, call: Call) -> Value | None:
    if not call.args:
        return None
    leaves = containers.of(run, call.node, "list", Value(run, call.node, Op.LEAF_OF, (call.args[0],)), call.args[0])
    leaves.op, leaves.call = Op.LEAVES, call
    return leaves


@handles("jax.vjp", "jax.linearize")
def _pullback(run: Run, call: Call) -> Value | None:
    if not call.args or "has_aux" in call.kwargs:
        return None
    output = dispatch.relay(run, call, call.args[0], call.args[1:], {})
    return containers.make(run, call.node, "tuple", [output, dispatch.result_of(run, call, Op.PULLBACK)])


@handles("jax.config.update")
def _configure(run: Run, call: Call) -> None:
    if len(call.args) == 2:
        _set_option(run, call.callee, call.args[0].constant, call.args[1])


@handles_attribute_writes_to("jax.config")
def _set_option(run: Run, config: Value, name: str, value: Value) -> None:
    if name == _X64:
        run.library_state["x64"] = value.constant is True
