from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import libcst as cst

from mllint.api import (
    Call,
    Finding,
    Module,
    Op,
    Patch,
    Premise,
    Severity,
    Site,
    Value,
    codemods,
    flow,
    rule,
    syntax,
)
from mllint.domain.rows import Action, Trait
from mllint.libraries.shared.models import submodules
from mllint.queries import gradients, optimizers, ownership, purpose, steps
from mllint.queries.module import remembered


class Replacement(NamedTuple):
    at: Site
    old: Value
    """The model whose parameters change, or that is itself replaced."""
    trained: Value
    """The model that holds the new parameters."""
    new: Value | None
    subject: str


@rule("MLL309", "stale-optimizer", Severity.ERROR, preview=True, needs={"torch"}, yields_to=("MLL303",))
def check(module: Module) -> Iterator[Finding]:
    """Parameters are replaced after the optimizer took them.

    An optimizer holds the parameters that existed when it was built. A layer assigned later never trains, and nor does
    a model that is rebuilt or copied. `load_state_dict(assign=True)`, `weight_norm`, and `resize_token_embeddings` with
    an untied output layer make new parameters too.

    Bad:
    ```python
    import torch
    from torch import nn

    def fine_tune(net, batches):
        optimizer = torch.optim.Adam(net.parameters())
        net.head = nn.Linear(512, 10)
        for x in batches:
            optimizer.zero_grad()
            net(x).mean().backward()
            optimizer.step()
    ```

    Good:
    ```python
    import torch
    from torch import nn

    def fine_tune(net, batches):
        net.head = nn.Linear(512, 10)
        optimizer = torch.optim.Adam(net.parameters())
        for x in batches:
            optimizer.zero_grad()
            net(x).mean().backward()
            optimizer.step()
    ```

    Not reported: `.to`, plain `load_state_dict`, `.data =` and wrappers, which keep the parameters; embeddings that may
    be tied; `add_param_group`, or another optimizer; layers without weights; copies that are not trained; a replacement
    after the last step; an optimizer that was given only some parameters.

    Fix: unsafe; builds the optimizer after the replacement, when both are in one block.
    """
    for change in _replacements(module) if optimizers.built(module) else ():
        for optimizer in _optimizers_of(module, change):
            if (step := _later_step(module, change, optimizer)) is None:
                continue
            yield Finding(
                change.at,
                f"{change.subject} after the optimizer was built, so the new weights never train",
                "build the optimizer after this line",
                because=[
                    Premise("the optimizer takes the parameters here", True, at=optimizer),
                    Premise("no optimizer is given the new ones", _is_left_out(module, change, optimizer)),
                ],
                harm=(step, "this step updates only the old parameters"),
                fix=partial(_build_later, module, optimizer, change.at),
                cause=optimizer,
            )


def _replacements(module: Module) -> Iterator[Replacement]:
    for write in module.record.writes:
        new, owner, old = write.value, write.owner, write.previous
        if write.kind == "mutation" or not _is_new_weights(new):
            continue
        if old is not None and old is not new and not _wraps(new, old):
            yield Replacement(write, old, new, new, f"`{write.label}` becomes another model")
        if isinstance(owner, Value) and ownership.has_weights(new) and not purpose.per_batch_caller(write):
            yield Replacement(write, owner, owner, new, f"`{write.label}` is assigned")
    for call in module.events(Action.REPLACE_WEIGHTS):
        if (model := call.slot("model")) is not None and _makes_parameters(call, model):
            yield Replacement(call, model, model, None, f"`{call.title}` makes new parameters")


def _is_new_weights(value: Value) -> bool:
    is_loaded = value.call is not None and value.call.has(Trait.DESERIALISES)
    is_copy = value.op is Op.DEEPCOPY and "deepcopy" in value.label
    return is_loaded or is_copy or (ownership.is_new_state(value) and value.library == "torch")


def _wraps(new: Value, old: Value) -> bool:
    if new.op is Op.DEEPCOPY:
        return False
    given = (part for value in new.inputs for part in flow.sources(value))
    return any(part is old for part in given) or not set(submodules(new)).isdisjoint(submodules(old))


def _makes_parameters(call: Call, model: Value) -> bool:
    if call.row is not None and "only_if" in call.row.slots:
        return (switch := call.slot("only_if")) is not None and switch.constant is True
    if not call.has(Trait.RESIZES_EMBEDDINGS):
        return True
    # Tied embeddings are resized in place.
    makers = [value.call for value in (model, *model.inputs) if value.call is not None]
    return any(maker.constant(None, "tie_word_embeddings", None) is False for maker in makers)


@remembered
def _by_model(module: Module) -> dict[object, list[Value]]:
    """The optimizers that were given all of a model's trainable parameters, by the identity of each of its parts."""
    index: dict[object, list[Value]] = {}
    for optimizer in filter(_takes_all, optimizers.built(module)):
        for identity in {part.identity for part in optimizers.trained_parts(optimizer)}:
            index.setdefault(identity, []).append(optimizer)
    return index


def _takes_all(optimizer: Value) -> bool:
    given = optimizer.call.argument(0, "params") if optimizer.call else None
    parts = flow.sources(given, stop=lambda part: part.op is Op.PARAMETERS) if given else ()
    filters = (part for part in parts if part.op in (Op.COMPREHENSION, Op.FILTER))
    return all("requires_grad" in syntax.code(part.node) or " if " not in syntax.code(part.node) for part in filters)


def _optimizers_of(module: Module, change: Replacement) -> list[Value]:
    holders = [change.old] if change.trained is change.new else change.old.holders
    found = {optimizer for holder in holders for optimizer in _by_model(module).get(holder.identity, ())}
    earlier = (o for o in found if o.time < change.at.time and not o.excludes(change.at))
    return sorted((o for o in earlier if change.new is None or change.new.time >= o.time), key=lambda o: o.time)


def _later_step(module: Module, change: Replacement, optimizer: Value) -> Call | None:
    """A step of this very optimizer, on a loss from the model that has the new parameters."""
    for step in optimizers.updates_of(module, optimizer):
        follows = any(loop.time > optimizer.time for loop in change.at.shared_loops(step))
        follows |= step.context.entry != change.at.context.entry and purpose.in_constructor(change.at)
        backward = steps.backward_before(module, step)
        if backward is not None and (change.at.precedes(step) or follows):
            used = _models_in(module, gradients.loss_of(backward))
            is_whole = change.trained is change.new
            if any(holder in used for holder in change.trained.holders) and not (is_whole and used.get(change.old)):
                return step
    return None


def _models_in(module: Module, loss: Value) -> dict[Value, bool]:
    """What is called on the way to a loss, and whether surely so: not as one option of several."""
    parts = [part for part in gradients.ingredients(module, loss) if not part.context.no_grad]
    calls = {part.call for part in parts if part.call} | {a.call for part in parts for a in part.stack()}
    callees = [(call.written or call).callee for call in calls]
    found = {option: False for callee in callees for option in callee.options}
    found |= {call.callee: False for call in calls}
    return found | dict.fromkeys(callees, True)


def _is_left_out(module: Module, change: Replacement, optimizer: Value) -> bool | None:
    holders = {*change.trained.holders, *([change.new] if change.new else [])}
    for other in flow.on_from(optimizers.built(module), change.at.time):
        parts = optimizers.trained_parts(other)
        if not other.excludes(change.at) and (not parts or not holders.isdisjoint(parts)):
            return False
    if flow.calls_on(module, optimizer, "add_param_group") or _has_groups_edited(module, optimizer):
        return False
    return None if module.escapes.first(optimizer, after=change.at) else True


def _has_groups_edited(module: Module, optimizer: Value) -> bool:
    groups = (optimizer.members or {}).get("param_groups")
    parts = flow.derived(module, groups, lambda part: part.op in (Op.ITEM, Op.ELEMENT)) if groups else ()
    return any(
        any(flow.calls_on(module, part, method) for method in ("append", "extend"))
        or any(write.key in ("params", None) for write in flow.writes_to(module, part))
        for part in parts
    )


def _build_later(module: Module, optimizer: Value, change: Site) -> Patch | None:
    tree, statement = change.tree, optimizer.tree.statement(optimizer.node)
    if optimizer.tree is not tree or type(statement) is not cst.Assign:
        return None
    lines = (tree.parent(statement), tree.parent(tree.statement(change.node)))
    is_one_block = len({id(tree.parent(line)) for line in lines if line is not None}) == 1
    are_names = all(type(target.target) is cst.Name for target in statement.targets)
    is_used = any(call.time < change.time for call in flow.passed_to(module, optimizer))
    return (
        codemods.move_after(tree, optimizer.node, change.node) if is_one_block and are_names and not is_used else None
    )
