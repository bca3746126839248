from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from mllint.api import Finding, Module, Premise, Severity, codemods, rule
from mllint.domain import operations
from mllint.domain.context import Activation, Application, Frame, Place, Site
from mllint.domain.events import Call, Read
from mllint.domain.ops import Op
from mllint.domain.values import Value
from mllint.libraries.shared import transforms
from mllint.queries import flow, gradients, terms
from mllint.source import syntax

_Path = tuple[Frame | None, str]


class OuterRead(NamedTuple):
    read: Site
    application: Application
    parameter: str | None
    """The differentiated function's own name for the value, where the read can see it."""


@rule("MLL103", "closed-over-params", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A differentiated function reads the outer parameters instead of its argument.

    `grad` follows only the function's argument. The same parameters read from the enclosing scope are constants to it,
    so whatever is computed from them has a zero gradient, with no error.

    Bad:
    ```python
    import jax
    import jax.numpy as jnp

    def step(params, x):
        def loss(p):
            return jnp.mean((x @ p) ** 2) + jnp.sum(params**2)

        return params - 0.1 * jax.grad(loss)(params)
    ```

    Good:
    ```python
    import jax
    import jax.numpy as jnp

    def step(params, x):
        def loss(p):
            return jnp.mean((x @ p) ** 2) + jnp.sum(p**2)

        return params - 0.1 * jax.grad(loss)(params)
    ```

    Not reported: target networks, anchors and other models; values under `stop_gradient`; `state.apply_fn`,
    `net.apply(p)` and `functional_call(net, p)`; Objax and `GradientTape`, which work by closure.

    Fix: unsafe; reads the argument instead, where it is in scope.
    """
    for read, application, parameter in outer_reads(module):
        title = f"Use `{parameter}`"
        yield Finding(
            read,
            f"`{read.label}` is read from outside the differentiated function, so its gradient here is zero",
            f"use the argument `{parameter}` instead" if parameter else "pass the differentiated argument down to here",
            because=[Premise("the function is differentiated here, for the same value", True, at=application.call)],
            harm=(application.result, "the loss is computed from the outer value here") if application.result else None,
            fix=codemods.rewrite(read.tree, read.node, "{name}", title=title, name=parameter) if parameter else None,
            cause=application.call,
        )


def outer_reads(module: Module) -> Iterator[OuterRead]:
    for application in module.record.applications:
        activation = application.call.followed
        if not application.transform.differentiates or activation is None or application.result is None:
            continue
        for position in application.differentiated:
            if position < len(application.call.args):
                yield from _reads_of(module, application, activation, position)


def _reads_of(module: Module, application: Application, activation: Activation, position: int) -> Iterator[OuterRead]:
    argument = application.call.args[position]
    names = transforms.parameter_names(application.transformed.function)
    if position >= len(names):
        return
    name, scope = names[position], activation.function.closure.tree.scopes[id(activation.function.node)]
    is_unused = not scope.uses(name)
    paths = set(_paths(application.call, argument))
    for read in flow.between(module.record.reads, application.start, application.end):
        is_same = read.value.may_be(argument)
        is_its_model = application.transform.library == "torch" and _collects_from(module, read, argument)
        if not (is_same or is_its_model):
            continue
        path = _path(read.context.frame, read.node)
        is_outer = path is not None and path[0] is not None and path[0].time < application.start
        is_suspect = (is_outer and (is_its_model or is_unused or path in paths)) or _is_own_attribute(application, read)
        if is_suspect and _is_used_live(module, application, read):
            visible = read.tree is activation.function.closure.tree and read.context.frame.scope.owner(name) is scope
            yield OuterRead(Place(read.node, read), application, name if visible and is_same else None)


def _is_own_attribute(application: Application, read: Read) -> bool:
    """`self.params` in `self.loss`, which `self` differentiates with respect to `self.params`."""
    caller = application.call.activation
    receivers = [activation.receiver for activation in (caller, read.activation) if activation is not None]
    node = application.call.node_of(read.value)
    is_same_name = type(node) is cst.Attribute and node.attr.value == read.key
    return is_same_name and len(receivers) == 2 and all(receiver is read.owner for receiver in receivers)


def _path(frame: Frame, node: cst.CSTNode | None) -> _Path | None:
    """A dotted name with the frame that owns its first part."""
    dotted = syntax.dotted(node)
    return None if dotted is None else (frame.owner(dotted.partition(".")[0]), dotted)


def _paths(call: Call, value: Value) -> Iterator[_Path]:
    """How the argument is spelled at the call, and at each caller that passes it down."""
    while (path := _path(call.context.frame, call.node_of(value))) is not None:
        yield path
        activation = call.activation
        if activation is None or activation.arguments.get(path[1]) is not value:
            return
        call, value = activation.call, value.unwrapped


def _collects_from(module: Module, read: Read, argument: Value) -> bool:
    """`model(x)` or `model.parameters()` inside `torch.func.grad`, when the argument holds that model's parameters."""
    parent = read.tree.parent(read.node)
    is_used = (type(parent) is cst.Call and parent.func is read.node) or any(
        collected.inputs[0] is read.value and collected.call and collected.call.receiver_node is read.node
        for collected in module.operations(Op.PARAMETERS)
    )
    return is_used and any(p.op is Op.PARAMETERS and p.inputs[0] is read.value for p in flow.sources(argument))


def _is_used_live(module: Module, application: Application, read: Read) -> bool:
    """Whether the outer value goes into the loss as if it had a gradient, rather than as a fixed target."""
    parent = read.tree.parent(read.node)
    if type(parent) is cst.Attribute and parent.attr.value in {"apply", "apply_fn", *operations.SIZE_ATTRIBUTES}:
        return False
    if any(
        type(a) is cst.Call and (syntax.dotted(a.func) or "").endswith("stop_gradient")
        for a in read.tree.ancestors(read.node)
    ):
        return False
    assert application.result is not None
    output = gradients.main_output(application.result) or application.result
    reached = list(flow.sources(output, stop=lambda value: value.op in (Op.STOP_GRADIENT, Op.ARGUMENT, Op.DETACH)))
    parts = {*flow.members(read.value), read.value.unwrapped}
    return any(value in parts for value in reached) and not _is_target(module, application, read, reached)


def _is_target(module: Module, application: Application, read: Read, reached: list[Value]) -> bool:
    """Whether each use of the outer value is compared with the differentiated one, as a TD target or an anchor is."""
    if type(read.value.unwrapped) is not Value and not any(value.tracer is application for value in reached):
        return False

    def has(value: Value, wanted: object) -> bool:
        found = flow.sources(value, stop=lambda part: part.op is Op.ARGUMENT)
        return any(part.tracer is application if wanted is application else part is wanted for part in found)

    for term in terms.of(module, reached[0]):
        if has(term.value, read.value) and not has(term.value, application):
            return False
    differences = (v for v in reached if v.op in (Op.SUBTRACT, Op.LOSS) and len(v.inputs) >= 2)
    return any(
        has(one, application) and not has(one, read.value) and has(other, read.value)
        for value in differences
        for one, other in (value.inputs[:2], value.inputs[1::-1])
    )
