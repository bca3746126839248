from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import (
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
    codemods,
    flow,
    rule,
    syntax,
)
from mllint.domain.conditions import Condition
from mllint.domain.rows import Action, Trait
from mllint.queries import loaders, repetition, steps
from mllint.queries.module import remembered

from . import _lightning

_KEEP_THE_UNIT = (Op.MULTIPLY, Op.ADD, Op.SUBTRACT, Op.SCALAR, Op.ROUND, Op.CEIL, Op.FLOOR, Op.MAX, Op.MIN, Op.JOIN)
_PER_EPOCH = "is sized in batches but stepped once an epoch, so it never gets past its start"
_PER_BATCH = "is sized in epochs but stepped on every batch, so it runs out far too early"


@rule("MLL610", "scheduler-rate", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A schedule is sized in one unit and stepped in another.

    Sized in batches and stepped once an epoch, a warm-up never ends: `OneCycleLR` peaks at a twentieth of its rate.
    Once an epoch is Lightning's default, also when `interval` is put in the outer dictionary. Sized in epochs and
    stepped on every batch, a cosine schedule swings up and down many times.

    Bad:
    ```python
    import torch

    def train(net, optimizer, loader, epochs):
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=epochs)
        for epoch in range(epochs):
            for x in loader:
                optimizer.zero_grad()
                net(x).mean().backward()
                optimizer.step()
                scheduler.step()
    ```

    Good:
    ```python
    import torch

    def train(net, optimizer, loader, epochs):
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=epochs)
        for epoch in range(epochs):
            for x in loader:
                optimizer.zero_grad()
                net(x).mean().backward()
                optimizer.step()
            scheduler.step()
    ```

    Not reported: a length of unknown unit, such as `step_size=30`; `step(epoch + i / n)`; a step under a test of its
    own; full-batch training; warm restarts, `CyclicLR` and `ReduceLROnPlateau`; Lightning's manual optimisation, or an
    overridden `lr_scheduler_step`.

    Fix: unsafe; moves the step, or sets `"interval": "step"`. A schedule that raises past its end is stepped more often
    only when the trainer gave its length.
    """
    for schedule in module.events(Action.SCHEDULE):
        calls = _steps_by_scheduler(module).get(schedule.result, [])
        if calls and not module.escapes.first(schedule.result):
            yield from _in_loop(module, schedule, calls)
        elif not calls:
            yield from _under_trainer(module, schedule)


@remembered
def _steps_by_scheduler(module: Module) -> dict[Value, list[Call]]:
    index: dict[Value, list[Call]] = {}
    for call in module.method_calls("step"):
        for option in call.receiver.options if call.receiver else ():
            index.setdefault(option, []).append(call)
    return index


def _factors(length: Value) -> Iterator[Value]:
    """What a length is a multiple or a share of."""
    pending, seen = [length], set()
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            yield value
            if _is_division(value):
                is_in_epochs = any(part.op is Op.SIZE for part in flow.sources(value.inputs[-1]))
                pending += () if is_in_epochs else value.inputs[:1]
            elif type(value) is Container:
                pending += value.contents()
            elif value.op in _KEEP_THE_UNIT or (value.call is not None and value.call.name.startswith("math.")):
                pending += value.inputs


def _is_division(value: Value) -> bool:
    return value.op is Op.DIVIDE or type(getattr(value.node, "operator", None)) is cst.FloorDivide


def _count_of_batches(schedule: Call, batches: Loop | None) -> Value | None:
    """The part of a schedule's length that counts batches."""
    if (per_epoch := schedule.slot("per_epoch")) is not None and per_epoch.constant not in (1, None):
        return per_epoch
    length = schedule.slot("length")
    iterated = set(flow.sources(batches.iterable, _is_no_wrapper)) if batches and batches.iterable else set()
    for part in _factors(length) if length else ():
        measured = part.inputs[0] if part.op is Op.SIZE and part.inputs else None
        if part.has(Trait.COUNTS_STEPS) or (measured and (loaders.is_loader(measured) or measured in iterated)):
            return part
        if _is_division(part) and any(s.op is Op.SIZE for s in _factors(part.inputs[0])) and _is_batch_size(part):
            return part
    return None


def _is_no_wrapper(value: Value) -> bool:
    return value.op not in (Op.ENUMERATE, Op.ZIP, Op.ITER)


def _is_batch_size(division: Value) -> bool:
    return "batch" in division.inputs[-1].label.lower() or "batch" in str(division.inputs[-1].key).lower()


def _count_of_epochs(schedule: Call, epochs: Loop) -> Value | None:
    """The bound of the epoch loop, if the schedule's length is that or a share of it."""
    length, counted = schedule.slot("length"), epochs.iterable
    if length is None or counted is None or counted.op is not Op.RANGE or not counted.inputs:
        return None
    stop = counted.inputs[min(1, len(counted.inputs) - 1)]
    bounds = [stop, *(stop.inputs[:1] if stop.op is Op.ADD and stop.inputs[-1].constant == 1 else ())]
    return next((bound for bound in bounds if _is_share_of(length, bound)), None)


def _is_share_of(length: Value, bound: Value) -> bool:
    if length.may_be(bound) or (type(length.constant) is int and length.constant == bound.constant):
        return True
    if type(length) is Container:
        return any(_is_share_of(item, bound) and not item.is_constant for item in length.contents())
    if length.op is Op.MULTIPLY:
        fractions = [part for part in length.inputs if type(part.constant) is float and part.constant <= 1]
        return bool(fractions) and any(_is_share_of(part, bound) for part in length.inputs)
    is_part = length.op in (Op.SUBTRACT, Op.SCALAR) or _is_division(length)
    return is_part and bool(length.inputs) and _is_share_of(length.inputs[0], bound)


def _in_loop(module: Module, schedule: Call, calls: list[Call]) -> Iterator[Finding]:
    repeated = [call for call in calls if any(loop.time > schedule.time for loop in call.loops)]
    if not repeated or any(call.values or call.loops[-1] is not repeated[0].loops[-1] for call in repeated):
        return
    call, given = repeated[0], schedule.values
    loop = call.loops[-1]
    updates = [step.call for step in steps.during(module, loop) if any(map(step.optimizer.may_be, given))]
    if not updates or not updates[-1].loops:
        return
    update = updates[-1]
    batches, outer = update.loops[-1], [other for other in call.loops[:-1] if other.time > schedule.time]
    if batches is loop:
        size = next(filter(None, (_count_of_epochs(schedule, epochs) for epochs in outer)), None)
        is_wrong = call.accompanies(update) or not any(map(_varies, call.conditions(loop)))
        is_wrong = is_wrong and not _count_of_batches(schedule, batches)
        problem, advice = _PER_BATCH, "step it once an epoch, or multiply its length by the number of batches"
    else:
        size = _count_of_batches(schedule, batches)
        is_wrong = not (loop.iterable and loop.iterable.role is Role.LOADER)  # several updates on each batch
        problem, advice = _PER_EPOCH, "step it after each optimizer step, or give its length in epochs"
    if size is not None and is_wrong:
        yield Finding(
            call,
            f"`{call.title.removesuffix('.step')}` {problem}",
            advice,
            because=[
                Premise(f"its length comes from `{size.label}`", True, at=schedule),
                Premise("an epoch has several batches", _has_several(batches), at=batches),
            ],
            harm=(update, "this step gets the wrong learning rate"),
            fix=partial(_move, schedule, call, update, batches) if len(calls) == 1 else None,
            cause=schedule,
        )


def _varies(test: Condition) -> bool:
    """Whether a test can come out differently from batch to batch."""
    return any(
        part.op in (Op.COUNTER, Op.CARRIED, Op.ELEMENT, Op.ADD, Op.CALL)
        for o in test.operands
        for part in flow.sources(o)
    )


def _has_several(batches: Loop) -> bool:
    makers = (p.call for p in flow.sources(batches.iterable, _is_no_wrapper) if p.call) if batches.iterable else ()
    sizes = (call.argument(1, "batch_size") for call in makers if call.result.role is Role.LOADER)
    return not repetition.is_short(batches) and not any(size and size.op is Op.SIZE for size in sizes)


def _move(schedule: Call, call: Call, update: Call, batches: Loop) -> Patch | None:
    if call.activation is not batches.activation or call.context.guards != batches.context.guards:
        return None
    if call.is_within(batches):
        return codemods.move_after(call.tree, call.node, batches.node)
    if schedule.has(Trait.RAISES_PAST_ITS_END) or update.activation is not call.activation:
        return None
    return codemods.move_after(call.tree, call.node, update.node)


def _under_trainer(module: Module, schedule: Call) -> Iterator[Finding]:
    hook = next((a for a in schedule.stack() if a.function.has(Trait.CONFIGURES_OPTIMIZERS)), None)
    owner = hook.function.owner if hook else None
    if hook is None or owner is None:
        return
    is_left_alone = _lightning.is_automatic(owner) and not _lightning.defines(owner, "lr_scheduler_step")
    for result, returned in hook.returned:
        if returned.excludes(schedule) or not flow.holds(result, schedule.result):
            continue
        options = next((item for item in flow.held(result) if _configures(item, schedule.result)), None)
        interval = (options.entries or {}).get("interval") if options else None
        if options is not None and options.element is not None:
            continue
        length = schedule.slot("length")
        if interval is None or interval.constant == "epoch":
            size, problem, wanted = _count_of_batches(schedule, None), _PER_EPOCH, "step"
        elif interval.constant == "step" and length is not None and not schedule.slot("per_epoch"):
            size = next((p for p in _factors(length) if p.has(Trait.COUNTS_EPOCHS) and _is_share_of(length, p)), None)
            problem, wanted = _PER_BATCH, "epoch"
        else:
            continue
        if size is not None:
            yield Finding(
                returned,
                f"`{schedule.title}` {problem}",
                f'return it as `{{"scheduler": ..., "interval": "{wanted}"}}`',
                because=[
                    Premise(f"its length comes from `{size.label}`", True, at=schedule),
                    Premise("the trainer steps it", is_left_alone and not module.method_calls("lr_schedulers")),
                ],
                harm=(returned, "the trainer steps it at the interval given here, by default once an epoch"),
                fix=None if options else partial(_step_each_batch, module, schedule, size, returned),
            )


def _configures(item: Value, scheduler: Value) -> bool:
    return type(item) is Container and scheduler.may_be((item.entries or {}).get("scheduler"))


def _step_each_batch(module: Module, schedule: Call, size: Value, returned: Site) -> Patch | None:
    is_whole_run = size.has(Trait.COUNTS_STEPS) and size is schedule.slot("length")
    if schedule.has(Trait.RAISES_PAST_ITS_END) and not is_whole_run:
        return None
    names = {write.key for write in flow.stores(module, schedule.result) if write.value is schedule.result}
    for node in syntax.walk(returned.node):
        is_item = isinstance(returned.tree.parent(node), cst.Element | cst.DictElement)
        if is_item and (node is schedule.node or (type(node) is cst.Name and node.value in names)):
            return codemods.rewrite(returned.tree, node, '{"scheduler": {0}, "interval": "step"}')
    return None
