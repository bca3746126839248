from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import (
    Call,
    Finding,
    Instance,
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
from mllint.domain.rows import Action, Trait
from mllint.libraries.lightning.versions import keeps_modes
from mllint.libraries.shared.models import submodules
from mllint.queries import excuses, gradients, optimizers, steps
from mllint.queries.module import remembered

from ._tensors import forwards


@rule("MLL824", "pretrained-in-eval", Severity.WARNING, preview=True, needs={"transformers"}, unless=(excuses.in_test,))
def check(module: Module) -> Iterator[Finding]:
    """A model from `from_pretrained` is trained in the evaluation mode that it was loaded in.

    Unlike a new module, a loaded one starts in `eval()`. `accelerator.prepare` leaves it so, and since version 2.2 so
    does Lightning. Until `train()` is called its dropout is off, and so is gradient checkpointing, which then saves no
    memory.

    Bad:
    ```python
    import torch
    from transformers import BertForSequenceClassification

    def fine_tune(name, batches):
        model = BertForSequenceClassification.from_pretrained(name)
        optimizer = torch.optim.AdamW(model.parameters())
        for batch in batches:
            optimizer.zero_grad()
            model(**batch).loss.backward()
            optimizer.step()
    ```

    Good:
    ```python
    import torch
    from transformers import BertForSequenceClassification

    def fine_tune(name, batches):
        model = BertForSequenceClassification.from_pretrained(name)
        model.train()
        optimizer = torch.optim.AdamW(model.parameters())
        for batch in batches:
            optimizer.zero_grad()
            model(**batch).loss.backward()
            optimizer.step()
    ```

    Not reported: `transformers.Trainer` and TRL; frozen, reference and teacher models; an explicit `eval()`, which is
    MLL604's; dropout that is set to 0, as in RL; Llama-like or unknown models without checkpointing; `from_config`;
    tests; Lightning, unless the requirements or the import name `lightning` point to 2.2 or later.

    Fix: unsafe; inserts `train()` after the load, when the model is assigned to a name there.
    """
    seen = set()
    for call in forwards(module, Trait.LOADED_IN_EVAL_MODE):
        model = call.callee
        if model in seen or model.call is None or model.op is not Op.INSTANCE or call.context.no_grad:
            continue
        if not gradients.reaches_loss(module, call.result) or (training := _training(module, call)) is None:
            continue
        seen.add(model)
        checkpointing = next(
            (c for c in module.calls_with(Trait.CHECKPOINTS_IN_TRAINING) if model.may_be(c.receiver)), None
        )
        has_dropout = model.has(Trait.HAS_DROPOUT) and not _sets_dropout(module) and model not in _frozen(module)
        lost = " and ".join(["dropout"] * has_dropout + ["gradient checkpointing"] * bool(checkpointing))
        escape = module.escapes.first(model)
        yield Finding(
            model.call,
            f"`{model.call.title}` gives a model in evaluation mode, and it is trained so, with {lost} off",
            "call `train()` on the model before training",
            because=[
                Premise("the mode matters", bool(lost)),
                Premise("nothing switches its mode", None if escape else not _is_switched(module, model)),
            ],
            related=[(checkpointing, "this works only in training mode")] if checkpointing else [],
            harm=(training, "it is trained here, and `train()` was never called"),
            cause=training,
            fix=partial(_insert_train, model.call),
        )


def _training(module: Module, forward: Call) -> Site | None:
    """The optimizer step, or Lightning's `fit`, that changes the model."""
    model = forward.callee
    for fit in module.events(Action.FIT):
        owner = fit.slot("model")
        if owner is not None and model in submodules(owner) and model in _optimized(module):
            return fit if keeps_modes(module.tree, module.imports) else None
    own_steps = flow.on_from(steps.of_model(module, model), forward.time)
    step = next((step for step in own_steps if forward.precedes(step)), None)
    # Between a constructor and a method that nothing visible calls, the caller may switch the mode.
    return step if model.context.entry in (0, forward.context.entry) and model in _optimized(module) else None


@remembered
def _optimized(module: Module) -> set[Value]:
    made = (call.result for call in module.record.calls if call.result.role is Role.OPTIMIZER)
    return {part for optimizer in made for part in optimizers.trained_parts(optimizer)}


def _is_switched(module: Module, model: Value) -> bool:
    """An object of unknown make may be the model or hold it."""
    receivers = (call.receiver for call in module.method_calls("train", "eval") if call.receiver is not None)
    return any(
        model in submodules(receiver) if all(type(o) is Instance for o in receiver.options) else True
        for receiver in receivers
        if receiver.role is Role.MODEL or type(receiver) is not Instance
    )


@remembered
def _sets_dropout(module: Module) -> bool:
    writes = (write for write in module.record.writes if write.kind == "attribute")
    return any(write.value.constant == 0 and (write.key == "p" or "drop" in write.key) for write in writes)


@remembered
def _frozen(module: Module) -> set[Value]:
    """The models of which at least a part is frozen."""
    owners = [w.owner for w in module.record.writes if w.sets("requires_grad") and w.value.constant is not True]
    calls = module.method_calls("requires_grad_")
    owners += [call.receiver for call in calls if call.receiver and call.constant(0, "requires_grad", True) is not True]
    wholes = flow.reaching((owner, None) for owner in owners if isinstance(owner, Value))
    return {part for whole in wholes if whole.role is Role.MODEL for part in submodules(whole)}


def _insert_train(load: Call) -> Patch | None:
    statement = load.tree.statement(load.node)
    if type(statement) is not cst.Assign or not syntax.dotted(target := statement.targets[0].target):
        return None
    value = statement.value
    while value is not load.node and type(value) is cst.Call and type(value.func) is cst.Attribute:
        value = value.func.value if value.func.attr.value in ("to", "cuda", "half", "float") else value.func
    if value is not load.node or "output_loading_info" in load.kwargs:
        return None
    return codemods.insert_after(load.tree, statement, "{model}.train()", title="Call train()", model=target)
