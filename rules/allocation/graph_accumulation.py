from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import libcst as cst

from mllint.api import (
    Activation,
    Call,
    Container,
    Finding,
    Loop,
    Module,
    Op,
    Patch,
    Premise,
    Role,
    Severity,
    Site,
    Value,
    Write,
    codemods,
    flow,
    rule,
    syntax,
)
from mllint.domain import operations
from mllint.domain.kinds import words
from mllint.domain.operations import Effect
from mllint.queries import gradients, liveness, purpose, repetition, steps, terms, wrappers
from mllint.queries.module import remembered

_SCALING = frozenset(
    {
        Op.MULTIPLY,
        Op.DIVIDE,
        Op.NEGATIVE,
        Op.MEAN,
        Op.SUM,
        Op.CPU,
        Op.TO,
        Op.FLOAT,
        Op.SCALE_LOSS,
        Op.CLONE,
        Op.SQUEEZE,
        Op.UNSQUEEZE,
    }
)


_MANY_STEPS = 1000
_STEPS = words("training_step train_step")


_GIVEN = frozenset({Op.ATTRIBUTE, Op.ITEM, Op.PARAMETER, Op.ELEMENT})


class Addition(NamedTuple):
    write: Write
    before: Value
    after: Value
    added: Value

    @property
    def node(self) -> cst.CSTNode | None:
        """The expression that gives what is added."""
        if self.write.call is not None:
            return self.write.call.node_of(self.added)
        node = self.after.node
        if self.after.op is Op.CAT:
            return self.added.node if self.added.tree.contains(node, self.added.node) else None
        if type(node) is cst.BinaryOperation:
            return node.right if self.after.inputs[1] is self.added else node.left
        return node.value if type(node) is cst.AugAssign else None


@rule("MLL306", "graph-accumulation", Severity.WARNING)
def check(module: Module) -> Iterator[Finding]:
    """A tensor with its autograd graph is kept from step to step.

    The sum or list keeps every step's graph alive, so memory grows for as long as the loop runs: about 13 KB a step
    after `backward()` on our test model, and 1 MB a step without it.

    Bad:
    ```python
    import torch
    from torch import nn

    def train(net, optimizer, batches):
        total = 0.0
        for x, y in batches:
            loss = nn.functional.mse_loss(net(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss
        return total
    ```

    Good:
    ```python
    import torch
    from torch import nn

    def train(net, optimizer, batches):
        total = 0.0
        for x, y in batches:
            loss = nn.functional.mse_loss(net(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        return total
    ```

    Not reported: what goes on to reach `backward()`, as saved log-probabilities do; a total that is emptied every few
    steps, or added to only now and then; loops over models, settings, a grid or the chunks of one step; code under
    `no_grad`; Lightning's validation and test hooks.

    Only under `--preview`: a local sum of losses that have had their `backward()`, over loops that only count, which
    the function does not return.

    Fix: unsafe; adds `.detach()`.
    """
    for addition in additions_with_gradients_on(module):
        write, total, after, added = addition
        outlived = [loop for loop in write.loops if not total.made_in(loop)]
        if outlived and _is_part_of_one_step(module, outlived):
            outlived = []
        loop = repetition.hot_loop(module, write, outlived)
        scope = loop or _step_around(write, total)
        if scope is None:
            continue
        is_spent = _is_trained_on(module, added, scope)
        has_graph = is_spent or (loop is not None and _is_evaluated(module, addition, loop))
        left = (activation.function for activation in added.stack() if activation not in write.stack())
        has_graph = has_graph and not any(map(wrappers.may_replace_result, left))  # a decorator may detach it
        place, node = _where_given(addition, scope)
        yield Finding(
            place,
            f"`{syntax.label(node or added.node)}` is kept with its autograd graph, so memory grows on every step",
            "keep `.item()` or `.detach()` of it; evaluate under `torch.no_grad()`",
            because=[
                Premise("this is computed with gradients on", True if has_graph else None, _core(added)),
                Premise("the graph is of no further use", not gradients.reaches_loss(module, after)),
                Premise("nothing empties the total after a few steps", not _is_emptied(module, addition)),
            ],
            related=[(write, "it is added to the total here")] if place is not write else [],
            harm=(loop, "each pass of this loop leaves one more graph in memory") if loop else None,
            fix=partial(_detach, place, node, added),
            cause=added,
            preview=is_spent and _is_short_lived(module, addition, outlived),
        )


def _is_short_lived(module: Module, addition: Addition, loops: list[Loop]) -> bool:
    """A local sum over loops that only count, which dies when their function returns."""
    function = loops[0].activation if loops else None
    if function is None or addition.write.kind != "variable" or flow.is_kept(module, addition.after):
        return False
    if not all(map(_only_counts, loops)):
        return False
    return not any(addition.after in _uncut_sources(module, result) for result, _ in function.returned)


def _only_counts(loop: Loop) -> bool:
    """A bare `range`, with no sign that it is long: no progress bar, no size of the data and no large number."""
    counted = loop.iterable
    if counted is None or counted.op is not Op.RANGE or not isinstance(loop.node, cst.For):
        return False
    if type(loop.node.iter) is not cst.Call or syntax.dotted(loop.node.iter.func) != "range":
        return False
    bounds = [part for argument in counted.inputs for part in flow.sources(argument)]
    numbers = (part.constant if part.is_constant else part.default_constant for part in bounds)
    return not any(map(flow.is_metadata, bounds)) and not any(type(n) is int and n >= _MANY_STEPS for n in numbers)


def additions_with_gradients_on(module: Module) -> Iterator[Addition]:
    """The additions to a sum or list of what may be a torch tensor."""
    if "torch" not in module.libraries and not gradients.backward_calls(module):
        return
    for addition in _additions(module):
        write, added = addition.write, addition.added
        if write.context.no_grad or write.context.transforms or added.context.no_grad:
            continue
        if type(added) is not Value or added.library not in ("torch", None) or added.role is Role.MODEL:
            continue
        if not any(purpose.is_evaluation_hook(activation.function) for activation in write.stack()):
            yield addition


def _additions(module: Module) -> Iterator[Addition]:
    for write in module.record.writes:
        value, owner, before = write.value, write.owner, write.previous
        if write.kind != "mutation" and value.op not in (Op.ADD, Op.CAT):
            continue
        if not write.context.loops and not any(activation.name in _STEPS for activation in write.stack()):
            continue
        if write.kind == "mutation":
            if isinstance(owner, Value) and not owner.is_array and write.key is None:
                yield from (Addition(write, owner, owner, item) for item in flow.spelled_out(value))
        elif value.inputs and (total := before or (owner if isinstance(owner, Value) else None)) is not None:
            parts = flow.spelled_out(value.inputs[0]) if value.op is Op.CAT else list(value.inputs)
            others = [part for part in parts if not _is_total_so_far(part, write)]
            yield from (Addition(write, total, value, part) for part in others if len(others) < len(parts))


def _is_total_so_far(part: Value, write: Write) -> bool:
    """What the write replaces, or a multiple of it. An item with a computed key is known only by its spelling."""
    factors = (part, *(part.inputs if part.op is Op.MULTIPLY else ()))
    is_same_item = write.kind == "item" and any(factor.node.deep_equals(write.node) for factor in factors)
    return is_same_item or write.previous in factors


def _is_part_of_one_step(module: Module, loops: list[Loop]) -> bool:
    """Whether these loops only count or chunk, within a pass or a call that takes an optimizer step of its own."""
    if not all(map(_counts_or_chunks, loops)):
        return False
    outer = loops[0].context.loops
    scope = outer[-1] if outer else loops[0].activation
    if scope is None or (not outer and steps.during(module, loops[0])):
        return False
    own = (step for step in steps.during(module, scope) if step.call.context.loops == outer)
    return any(step.optimizer.role is Role.OPTIMIZER or _follows_backward(module, step.call) for step in own)


def _follows_backward(module: Module, step: Call) -> bool:
    """A scheduler that is stepped once an epoch has no `backward()` beside it."""
    backward = steps.backward_before(module, step)
    return backward is not None and (
        backward.loops == step.loops or not steps.between(module, backward.time, step.time - 1)
    )


def _counts_or_chunks(loop: Loop) -> bool:
    pending = [] if loop.iterable is None else [loop.iterable]
    while pending and pending[0].op in (Op.ZIP, Op.ENUMERATE):
        pending = list(pending[0].inputs)
    maker = pending[0].call if pending else None
    is_range = maker is not None and maker.title.endswith("range")  # also `xrange`, `trange` and six's
    return is_range or (bool(pending) and pending[0].op in (Op.RANGE, Op.CHUNK, Op.SPLIT))


def _is_emptied(module: Module, addition: Addition) -> bool:
    """Whether a branch in a loop starts the total afresh, as one does after each report or update."""
    write, total = addition.write, addition.before
    resets = list(_fresh_starts(module).get((total, "clear"), ()))
    homes = [write] if write.kind != "mutation" else flow.stores(module, total)[:1]
    homes += [store for home in homes if isinstance(home.owner, Value) for store in flow.stores(module, home.owner)[:1]]
    homes += [store for container in _defaults(module).get(total, ()) for store in flow.stores(module, container)[:1]]
    resets += [other for home in homes for other in _fresh_starts(module).get((home.owner, home.key), ())]
    for reset in resets:
        loops = [loop for loop in reset.shared_loops(write) if not total.made_in(loop)]
        is_now_and_then = not reset.excludes(write) and not reset.accompanies(write)
        if loops and is_now_and_then and repetition.pace(reset, loops[-1]) is not repetition.Pace.ONCE:
            return True
    return False


@remembered
def _fresh_starts(module: Module) -> dict[tuple[object, object], list[Write]]:
    """The writes, under a branch in a loop, that clear a container, or put a constant or a new one in its place."""
    index: dict[tuple[object, object], list[Write]] = {}
    for write in module.record.writes:
        is_new = write.value.is_constant or (type(write.value) is Container and write.value.context is write.context)
        empties = write.key == "clear" if write.kind == "mutation" else is_new
        if empties and write.context.loops and write.context.guards:
            index.setdefault((write.owner, write.key), []).append(write)
    return index


@remembered
def _defaults(module: Module) -> dict[Value, list[Value]]:
    """The `defaultdict` that each list belongs to."""
    made = (call.result for call in module.calls_to("collections.defaultdict"))
    return {table.default: [table] for table in made if type(table) is Container and table.default is not None}


def _core(value: Value) -> Value:
    """`loss` in `loss * len(batch)` and in `loss.mean()`."""
    while value.op in _SCALING and value.inputs:
        computed = (part for part in value.inputs if part.library != "python" and part.op not in _GIVEN)
        value = next(computed, value.inputs[0])
    return value


def _step_around(write: Write, total: Value) -> Activation | None:
    step = next((a for a in write.stack() if a.name in _STEPS), None)
    return step if step is not None and step not in total.holder.stack() else None


def _is_trained_on(module: Module, added: Value, scope: Loop | Activation) -> bool:
    """Whether `added` is a loss, or a part of one, that this same step differentiates."""
    core = _core(added)
    if any(liveness.status(module, option).flow < liveness.Flow.UNKNOWN for option in added.options):
        return False
    sites, losses = _torch_objectives(module)
    for loss in (losses[site] for site in flow.during(sites, scope)) if core.is_within(scope) else ():
        parts = [_core(part) for part in (loss, *(term.value for term in terms.of(module, loss)))]
        is_result = _core(loss).holder is core and core.op is Op.CALL  # the dict or object that holds the loss
        if is_result or core is _core(loss) or (core.op not in _GIVEN and core in parts):
            return True
        ingredients = gradients.ingredients(module, loss)
        is_live = core in _predictions(module) or (core.library == "torch" and liveness.is_live(module, core))
        if (is_live and core in ingredients) or _is_metric_of_output(module, added, loss, scope):
            return True
    return False


@remembered
def _torch_objectives(module: Module) -> tuple[list[Site], dict[Site, Value]]:
    losses = {
        site: loss
        for loss, site, _ in gradients.objectives(module)
        if not (isinstance(site, Call) and (site.method == "gradient" or site.applied))
    }
    return sorted(losses, key=lambda site: site.time), losses


@remembered
def _predictions(module: Module) -> set[Value]:
    return {_core(call.prediction) for call in module.record.loss_calls}


def _is_metric_of_output(module: Module, added: Value, loss: Value, scope: Loop | Activation) -> bool:
    """A number that differentiable operations make of an output of the forward pass which this step trains."""
    if not liveness.is_total(added):
        return False
    ingredients = gradients.ingredients(module, loss)
    own_terms = {_core(part).holder for part in (loss, *(term.value for term in terms.of(module, loss)))}
    path = list(flow.sources(added, stop=lambda value: not _passes_gradient(value)))
    shared = [part for part in path if part in ingredients and part.is_within(scope) and not liveness.blocks(part)]
    if any(part in _predictions(module) or part.op is Op.LINEAR for part in shared):
        return True
    # A model that works out its own loss often hands its scores back detached.
    outputs = (part for part in shared if part not in own_terms and _is_several_outputs(module, part))
    return any(outputs) and _averages_a_float_array(path)


def _averages_a_float_array(path: list[Value]) -> bool:
    """An unseen model's other outputs may be counts, masks or single numbers, which have no graph."""
    effects = [operations.EFFECTS.get(part.op) for part in path]
    needs_floats = any(part.op in (Op.MEAN, Op.STD, Op.VAR, Op.NORM) for part in path)
    return needs_floats and Effect.CAST not in effects and effects.count(Effect.REDUCE) > 1


def _passes_gradient(value: Value) -> bool:
    if value.op is Op.ITEM:
        is_indices = value.key == 1 and value.inputs[0].op in (Op.MAX, Op.MIN, Op.TOPK, Op.SORT)
        return not is_indices
    effect = operations.EFFECTS.get(value.op)
    is_cast_away = effect is Effect.CAST and value.dtype in ("int", "bool", "uint8")
    is_computed = effect not in (None, Effect.FACTORY, Effect.LIKE) or value.op is Op.LOSS
    return is_computed and not is_cast_away and not liveness.blocks(value)


def _is_several_outputs(module: Module, value: Value) -> bool:
    """Whether a result that is taken apart comes from what was passed in, or was put in training mode."""
    calls = [
        option.call.written if option.call and option.op in (Op.CALL, Op.FORWARD) else None for option in value.options
    ]
    return bool(value.entries) and all(
        call is not None
        and call.receiver is None
        and (call.callee.op in _GIVEN or flow.calls_on(module, call.callee, "train"))
        for call in calls
    )


def _is_evaluated(module: Module, addition: Addition, loop: Loop) -> bool:
    """Whether what is added comes from one model that runs over a data set with gradients on."""
    added, functions = addition.added, [activation.function for activation in loop.stack()]
    if not loop.is_written or addition.write.context.in_unknown_manager or not added.is_within(loop):
        return False
    if any(purpose.is_forward(function) or purpose.is_loss(function) for function in functions):
        return False
    differentiating = (gradients.backward_calls(module), module.calls_to("torch.autograd.grad"))
    if any(flow.during(calls, loop) for calls in differentiating) or _gradients_may_be_off(module):
        return False
    ingredients = {part for part in _uncut_sources(module, added) if part.is_within(loop)}
    calls = (*flow.during(module.record.model_calls, loop), *flow.during(flow.opaque_calls(module), loop))
    runs = [call for call in calls if call.result in ingredients and _is_model(module, call)]
    models = [call.callee for call in runs if not _is_one_of_many(call.callee, loop)]
    is_tensor = added.library == "torch" or liveness.is_total(added) or _is_output(added, models)
    if not models or not is_tensor or liveness.status(module, added).flow < liveness.Flow.UNKNOWN:
        return False
    is_rollout = any(gradients.reaches_loss(module, call.result) for call in runs)
    is_grid = loop.iterable is not None and loop.iterable.op in (Op.ARANGE, Op.LINSPACE, Op.LOGSPACE)
    if is_rollout or is_grid:
        return False
    # Without an `eval()`, a function that nothing here calls may well be called under `no_grad`.
    is_over_data = loop.context.entry == 0 and loop.iterable is not None and loop.iterable.op is not Op.RANGE
    return is_over_data or any(_is_switched_to_eval(module, call) for call in runs)


def _uncut_sources(module: Module, value: Value) -> Iterator[Value]:
    return flow.sources(value, stop=lambda part: liveness.status(module, part).flow < liveness.Flow.UNKNOWN)


def _is_model(module: Module, call: Call) -> bool:
    return (call.callee.role is Role.MODEL and call.callee.library == "torch") or _is_switched_to_eval(module, call)


def _is_one_of_many(model: Value, loop: Loop) -> bool:
    return loop.iterable is not None and all(option in flow.held(loop.iterable) for option in model.options)


def _is_switched_to_eval(module: Module, call: Call) -> bool:
    switches = (
        switch for model in (call.callee, *call.callee.options) for switch in flow.calls_on(module, model, "eval")
    )
    return any(switch.precedes(call) for switch in switches)


def _is_output(value: Value, models: list[Value]) -> bool:
    """`model(x)`, or `criterion(model(x), y)` with a criterion that the caller passes."""
    call = _core(value).call
    if call is None:
        return False
    prediction = call.args[0].call if call.callee.op in _GIVEN and len(call.args) == 2 else None
    return call.callee in models or (prediction is not None and prediction.callee in models)


@remembered
def _gradients_may_be_off(module: Module) -> bool:
    switches = module.calls_to("torch.set_grad_enabled") + module.method_calls("requires_grad_", "freeze")
    return bool(switches) or any(write.sets("requires_grad") for write in module.record.writes)


def _where_given(addition: Addition, scope: Loop | Activation) -> tuple[Site, cst.CSTNode | None]:
    """The place and the expression to edit. A meter only adds up what its caller hands it."""
    place: Site = addition.write
    node, core = addition.node, _core(addition.added)
    given = [part for part in flow.sources(addition.added, lambda value: value is core) if _core(part) is core]
    for helper in addition.write.stack():
        is_outside = helper is scope or (isinstance(scope, Loop) and not helper.call.is_within(scope))
        value = next((value for value in given if helper.call.node_of(value) is not None), None)
        if is_outside or value is None:
            break
        place, node = helper.call, helper.call.node_of(value)
    return place, node


def _detach(place: Site, node: cst.CSTNode | None, added: Value) -> Patch | None:
    if any(type(option) is not Value or option.library == "python" for option in added.options):
        return None
    return codemods.rewrite(place.tree, node, "{0}.detach()", title="Detach it") if node else None
