from collections.abc import Iterator, Sequence
from functools import partial

import libcst as cst

from mllint.api import (
    Call,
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
    codemods,
    flow,
    rule,
    syntax,
)
from mllint.queries import optimizers, purpose, repetition

_RESETS = ("load_state_dict", "reset_parameters", "set_weights", "load_weights", "requires_grad_")


@rule("MLL603", "optimizer-in-loop", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """An optimizer is rebuilt while the same model trains on.

    Momentum, Adam's moments and the step count of a schedule start from zero each time. On our test problem the loss
    stalled at 2e-2, against 1e-9 with one optimizer.

    Bad:
    ```python
    import torch

    def train(net, batches):
        for x in batches:
            optimizer = torch.optim.Adam(net.parameters())
            optimizer.zero_grad()
            net(x).mean().backward()
            optimizer.step()
    ```

    Good:
    ```python
    import torch

    def train(net, batches):
        optimizer = torch.optim.Adam(net.parameters())
        for x in batches:
            optimizer.zero_grad()
            net(x).mean().backward()
            optimizer.step()
    ```

    Not reported: a new or reset model in each iteration; plain SGD, which has no state; distinct phases, tasks or
    folds; builds behind a condition.

    Only under `--preview`: one rebuild an epoch with a new learning rate, which is a schedule by hand.

    Fix: unsafe; hoists it, when its arguments do not change in the loop.
    """
    for call, loop in in_loops(module):
        optimizer = _started_by(call)
        updates = flow.on_from(optimizers.updates_of(module, optimizer), call.time) if optimizer else ()
        update = next(iter(updates), None)
        yield Finding(
            call,
            f"`{call.title}` starts the optimizer's state from zero again while the same model trains on",
            "make it once, before the loop; change the rate with a scheduler",
            because=[
                Premise("no unseen code resets the model", None if _may_be_reset(module, optimizer, loop) else True)
            ],
            related=[(loop, "this repeats it, with the same weights")],
            harm=(update, "the updates start again without the momentum of those before") if update else None,
            fix=partial(_hoist, call, loop),
            cause=loop,
            preview=(update is None or update.loops != call.loops) and _changes_rate(module, optimizer, loop),
        )


def _changes_rate(module: Module, optimizer: Value | None, loop: Site) -> bool:
    if optimizer is None or optimizer.call is None or not isinstance(loop, Loop):
        return False
    rate = optimizer.call.argument(1 if optimizer.library == "torch" else 0, "lr", "learning_rate")
    parts = set(flow.sources(rate)) if rate is not None else set()
    writes = flow.during(module.record.writes, loop)
    is_updated = any(w.previous in parts and w.value.op is not Op.LITERAL and w.value not in parts for w in writes)
    return is_updated or any(part.loop is loop or (part.op is Op.CARRIED and part.made_in(loop)) for part in parts)


def in_loops(module: Module) -> Iterator[tuple[Call, Site]]:
    """Each such call, with the loop, or the call of the training step, that repeats it."""
    for call in module.record.calls:
        optimizer = _started_by(call)
        if optimizer is None or not optimizers.is_stateful(optimizer):
            continue
        updates = [update for update in _updates_after(module, call, optimizer) if call.precedes(update)]
        if call.loops:
            loop = call.loops[-1]
            if _trains_on(module, call, optimizer, updates, loop) and not _is_new_phase(module, call, loop):
                yield call, loop
        elif hook := next((a for a in call.stack() if purpose.is_training_step(a.function)), None):
            models = optimizers.trained_by(optimizer)
            is_each_time = not any(repetition.guards_within(call, hook))
            if updates and is_each_time and models and not any(model.holder.is_within(hook) for model in models):
                yield call, hook.function


def _updates_after(module: Module, start: Call, optimizer: Value) -> Sequence[Call]:
    """Those in the loop, or else in the function, that repeats `start`."""
    scope = start.loops[-1] if start.loops else next(reversed(list(start.stack())), None)
    return flow.between(optimizers.updates_of(module, optimizer), start.time, scope.end) if scope else ()


def _started_by(call: Call) -> Value | None:
    """The optimizer whose state this call sets to zero."""
    if call.result.call is call and call.result.role is Role.OPTIMIZER and call.result.op is Op.INSTANCE:
        return call.result
    if call.result.role is Role.TRAIN_STATE and call.name.endswith(".create") and "params" in call.kwargs:
        return call.kwargs.get("tx")
    is_optax = call.receiver is not None and call.receiver.role is Role.GRADIENT_TRANSFORMATION
    return call.receiver if is_optax and call.method == "init" and call.args else None


def _trains_on(module: Module, start: Call, optimizer: Value, updates: list[Call], loop: Loop) -> bool:
    updates = [update for update in updates if update.is_within(loop)]
    if optimizer is start.result:
        compiled = [c.receiver for c in flow.passed_to(module, optimizer) if c.method == "compile" and c.receiver]
        fitted = [c.receiver for c in flow.during(module.method_calls("fit"), loop) if c.receiver in compiled]
        models = (
            (optimizers.trained_by(optimizer) or _keras_variables(updates)) if updates else list(filter(None, fitted))
        )
        return bool(models) and not any(_is_new(model, loop) for model in models)
    if not updates and start.method == "init":
        return False
    parameters = optimizers.unfiltered(start.argument(0, "params") or start.result)
    if not loop.is_written:  # the carry of a scan
        return parameters.holder.op is Op.ELEMENT and not any(part.made_in(loop) for part in parameters.holder.inputs)
    writes = flow.during(module.record.writes, loop)
    is_carried = any(
        w.previous is not None and w.previous.may_be(parameters) for w in writes if not w.owner_is_made_in(loop)
    )
    is_passed_round = any(w.previous is parameters.holder for w in writes if not w.owner_is_made_in(loop))
    return (is_carried or is_passed_round) and not _is_new(parameters, loop)


def _may_be_reset(module: Module, optimizer: Value | None, loop: Site) -> bool:
    """Whether unseen code gets the model at the top of each iteration, before its optimizer is made."""
    if optimizer is None or not isinstance(loop, Loop):
        return False
    escapes = (e for model in optimizers.trained_by(optimizer) for e in module.escapes.of(model, during=loop))
    return any(escape.time < optimizer.time and type(escape.event) is Call for escape in escapes)


def _is_new(model: Value, loop: Loop) -> bool:
    is_element = loop.iterable is not None and model in flow.members(loop.iterable)
    return model.made_in(loop) or model.op in (Op.JOIN, Op.MANY) or is_element


def _keras_variables(updates: list[Call]) -> list[Value]:
    """A Keras optimizer meets its variables only when it is applied."""
    given = (value for update in updates for value in update.args)
    parts = [part for value in given for part in flow.sources(value, lambda v: v.op in (Op.GRADIENT, Op.PARAMETERS))]
    return [p.inputs[0] for p in parts if p.op is Op.PARAMETERS] + [p for p in parts if p.role is Role.VARIABLE]


def _is_new_phase(module: Module, start: Call, loop: Loop) -> bool:
    if repetition.lists_options(loop) or repetition.is_short(loop) or any(repetition.guards_within(start, loop)):
        return True
    return _changes_the_model(module, loop) or _repeats_whole_runs(module, start, loop)


def _changes_the_model(module: Module, loop: Loop) -> bool:
    """Whether each iteration resets weights, or freezes others."""
    applies = flow.during(module.method_calls("apply"), loop)
    if flow.during(module.method_calls(*_RESETS), loop) or any(
        c.receiver and c.receiver.library == "torch" for c in applies
    ):
        return True
    return any(write.sets("requires_grad", "trainable") for write in flow.during(module.record.writes, loop))


def _repeats_whole_runs(module: Module, start: Call, loop: Loop) -> bool:
    """Tasks, clients and folds each get a run of their own; epochs and chunks are only counted."""
    inner_loops = flow.between(module.record.loops, start.time, loop.end)
    counted = [inner for inner in inner_loops if inner.iterable and inner.iterable.op is Op.RANGE]
    if not counted or (loop.iterable is not None and loop.iterable.op not in (Op.RANGE, Op.COUNT)):
        return bool(counted)
    updates = _updates_after(module, start, start.result)
    has_epochs = any(epochs in update.loops[:-1] for epochs in counted for update in updates)
    return has_epochs or _picks_its_data(module, counted[0], loop)


def _picks_its_data(module: Module, run: Loop, loop: Loop) -> bool:
    """Whether what a run is given is looked up by the loop's counter: `tasks[number]`."""
    counter = syntax.dotted(getattr(loop.node, "target", None))
    given = [activation.call.node for activation in run.stack() if activation.call.activation is loop.activation]
    writes = flow.between(module.record.writes, loop.time, run.time)
    assigned = (w for w in writes if w.activation is loop.activation and w.value.dtype != "float")
    given += [statement for write in assigned if type(statement := write.tree.statement(write.node)) is cst.Assign]
    indices = (part.value for node in given for part in syntax.walk(node) if type(part) is cst.Index)
    return counter is not None and any(syntax.dotted(index) == counter for index in indices)


def _hoist(call: Call, loop: Site) -> Patch | None:
    if loop not in call.local_loops:
        return None
    return codemods.hoist(call.tree, call.node, call.local_loops[-1].node, name="optimizer")
