from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import Call, Finding, Module, Op, Patch, Premise, Role, Severity, Value, codemods, flow, rule
from mllint.domain.rows import Action
from mllint.queries import gradients, liveness, steps
from mllint.queries.module import remembered

from ._wrapping import Route, Use, feeds, routes, routes_of, uses

_INNER = {Route.ORIGINAL, Route.UNWRAPPED}


@rule("MLL803", "bypassed-ddp", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """The loss comes from the model inside a DDP wrapper, so the ranks train apart.

    `DistributedDataParallel` averages gradients only after a forward pass through the wrapper. A loss that comes from
    `.module`, from one of its methods or layers, from `unwrap_model`, or from the name that the model had before it was
    wrapped, leaves each rank with its own gradients. The weights drift apart, and the checkpoint has seen one rank's
    share of the data. The same happens when the result of `accelerator.prepare` is dropped.

    Bad:
    ```python
    from torch.nn.parallel import DistributedDataParallel

    def train(net, optimizer, batches):
        wrapper = DistributedDataParallel(net)
        for batch in batches:
            optimizer.zero_grad()
            wrapper.module(batch).mean().backward()
            optimizer.step()
    ```

    Good:
    ```python
    from torch.nn.parallel import DistributedDataParallel

    def train(net, optimizer, batches):
        wrapper = DistributedDataParallel(net)
        for batch in batches:
            optimizer.zero_grad()
            wrapper(batch).mean().backward()
            optimizer.step()
    ```

    Not reported: `no_grad`, evaluation, generation and saving; a training step that also passes through a wrapper;
    `wrapper.forward(x)`; gradients that are reduced by hand; `DataParallel`; an attribute that is merely named
    `module`; `fully_shard`, which works in place.

    Fix: unsafe; calls the wrapper, for a plain `wrapper.module(...)`.
    """
    by_call = {use.call: use for use in uses(module)}
    calls = list(by_call)
    for backward in gradients.backward_calls(module) if calls else ():
        step = next((s for s in flow.on_from(steps.step_calls(module), backward.time)), None)
        if step is None or not backward.precedes(step):
            continue
        start, end = (step.loops[-1].time, step.loops[-1].end) if step.loops else (0, step.time)
        nearby = [by_call[call] for call in flow.between(calls, start, end) if call.context.entry == step.context.entry]
        trained = [use for use in nearby if feeds(use.call, _differentiated(module))]
        if not trained or any(not routes_of(module, use) <= _INNER for use in trained):
            continue
        ingredients = gradients.ingredients(module, gradients.loss_of(backward))
        use = next((use for use in trained if feeds(use.call, ingredients) and _is_forward(use.call)), None)
        if use is None:
            continue
        is_unseen = any(_is_handed(call, use.model) for call in flow.between(flow.opaque_calls(module), start, end))
        is_stepped = bool(flow.between(steps.of_model(module, use.model), backward.time, end))
        yield Finding(
            use.call,
            f"`{use.call.title}` goes around the DDP wrapper, so gradients are not averaged and the ranks train apart",
            _advice(use),
            because=[
                Premise("the wrapper is made here", True, at=use.wrap),
                Premise("an optimizer trains the model", is_stepped),
                Premise("nothing reduces the gradients by hand", not _reduces_by_hand(module)),
                Premise("no other code runs the wrapper", None if is_unseen else True),
            ],
            harm=(backward, "each rank keeps its own gradients"),
            cause=use.wrap if module.owns(use.wrap) else backward,
            fix=partial(_call_wrapper, module, use),
        )


@remembered
def _differentiated(module: Module) -> set[Value]:
    losses = ((gradients.loss_of(call), None) for call in gradients.backward_calls(module))
    return set(flow.reaching(losses, liveness.blocks))


def _is_forward(call: Call) -> bool:
    return bool(call.values or call.spread) and not call.result.is_constant


def _is_handed(call: Call, model: Value) -> bool:
    return any(item is model for value in (*call.values, *call.spread) for item in flow.members(value))


@remembered
def _reduces_by_hand(module: Module) -> bool:
    """A collective on gradients or weights."""
    given = (value for call in module.events(Action.COLLECTIVE) for value in call.values)
    parts = flow.reaching(((value, None) for value in given), lambda value: value.op in (Op.FORWARD, Op.LOSS))
    return any(
        part.op in (Op.GRADIENT, Op.PARAMETERS, Op.STATE_DICT) or part.key == "grad"
        for part in parts
        if part.role is not Role.MODEL
    )


def _advice(use: Use) -> str:
    if type(use.wrap.tree.parent(use.wrap.node)) is cst.Expr:
        return f"keep what `{use.wrap.title}` returns, and call that"
    if use.call.method in ("", "forward", "module"):
        return "call the wrapper itself when training"
    return "compute this in the model's `forward`, and call the wrapper"


def _call_wrapper(module: Module, use: Use) -> Patch | None:
    call, node = use.call, use.call.node
    if type(node) is not cst.Call or type(node.func) is not cst.Attribute or node.func.attr.value != "module":
        return None
    if Route.WRAPPER not in routes(module, use.model, call, node.func.value):
        return None
    return codemods.rewrite(call.tree, node.func, "{wrapper}", title="Call the wrapper", wrapper=node.func.value)
