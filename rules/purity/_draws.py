"""The calls that use up a JAX random key."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from mllint.domain.context import Site
from mllint.domain.events import Call
from mllint.domain.ops import Op
from mllint.domain.values import Container, Value
from mllint.frameworks import jax
from mllint.queries import flow, purpose
from mllint.queries.module import Module, remembered
from mllint.source import syntax


class Draw(NamedTuple):
    call: Call
    key: Value

    @property
    def initialises(self) -> bool:
        return self.call.result.op is Op.INIT

    @property
    def only_advances(self) -> bool:
        """`split(key, 1)` is written after a use, to get the next key."""
        return self.call.name == "jax.random.split" and self.call.constant(1, "num", 2) == 1

    @property
    def shuffles(self) -> bool:
        """Several arrays are shuffled in step by giving each the same key."""
        data = self.call.argument(1, "x", "a")
        return self.call.name in jax.SHUFFLES and data is not None and data.library != "python"


def _consumers(module: Module) -> Iterator[tuple[Call, Value | None]]:
    for call in module.calls_under("jax.random."):
        if call.name.rpartition(".")[2] not in jax.NOT_KEY_CONSUMERS:
            yield call, call.argument(0, "key")
    for call in flow.opaque_calls(module):
        maker = call.callee.call
        if maker is not None and maker.name.startswith(jax.INITIALIZERS) and not maker.name.endswith("constant"):
            yield call, call.argument(0, "key")
    for call in module.calls_under("equinox.nn."):
        yield call, call.kwargs.get("key")
    for call in module.method_calls("init", "apply", "apply_fn"):
        rngs = call.kwargs.get("rngs")
        if call.result.op is Op.INIT and call.args and type(call.args[0]) is not Container:
            yield call, call.args[0]
        elif type(rngs) is Container and call.method != "init" and not _is_deterministic(call):
            yield from ((call, key) for key in rngs.contents())


def _is_deterministic(apply: Call) -> bool:
    switches = jax.DETERMINISTIC_OPTIONS.items()
    return any(name in apply.kwargs and apply.kwargs[name].constant is off for name, off in switches)


@remembered
def draws_in(module: Module) -> list[Draw]:
    draws = [
        Draw(call, key)
        for call, key in _consumers(module)
        if key is not None
        and not key.is_constant
        and not purpose.is_test(call)
        and not purpose.is_in_test_file(call)
        and not _makes_dummy_data(module, call)
        and not _is_unused(call)
    ]
    return sorted(draws, key=lambda draw: draw.call.time)


def _makes_dummy_data(module: Module, call: Call) -> bool:
    uses = flow.passed_to(module, call.result)
    return bool(uses) and all(use.method in ("init", "tabulate") and call.result in use.args[1:] for use in uses)


def _is_unused(call: Call) -> bool:
    """A draw, or a pure compiled function around it, whose result is dropped: it is shown, warmed up or timed."""
    compiled = _compiled_call_around(call)
    site = compiled or call
    tree, node = site.tree, site.node
    statement = tree.statement(node)
    is_dropped = type(statement) is cst.Expr or (compiled is not None and _is_never_read(site, statement))
    outer_calls = (outer for outer in tree.ancestors(node) if type(outer) is cst.Call)
    is_handed_on = tree.enclosing(node, cst.Yield, cst.Lambda) is not None
    return (
        is_dropped
        and not is_handed_on
        and all(syntax.code(outer.func).endswith("block_until_ready") for outer in outer_calls)
    )


def _compiled_call_around(call: Call) -> Call | None:
    """None too when the function's callers are elsewhere."""
    trace = call.context.trace
    if trace is None or trace.transform.library != "jax" or trace.transform.control_flow or trace.call.synthetic:
        return None
    return trace.call


def _is_never_read(site: Site, statement: cst.CSTNode) -> bool:
    target = statement.targets[0].target if type(statement) is cst.Assign else None
    owner = site.context.frame.scope.owner(target.value) if type(target) is cst.Name else None
    return type(target) is cst.Name and owner is not None and not owner.uses(target.value)
