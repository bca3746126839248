from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import Call, Finding, Module, Op, Patch, Premise, Role, Severity, Value, codemods, flow, rule
from mllint.domain.context import Block
from mllint.domain.rows import Trait
from mllint.domain.values import Instance
from mllint.libraries.shared.models import submodules
from mllint.queries import gradients, steps
from mllint.queries.module import remembered

from . import _autocast


@rule("MLL404", "autocast-spans-updates", Severity.ERROR, needs={"torch"})
def check(module: Module) -> Iterator[Finding]:
    """One `autocast` block holds an optimizer step and a later forward pass.

    `autocast` casts each weight once, and keeps the copy until the outermost block ends. Every later pass in the block
    uses the weights as they were before the first step, so the loss does not fall. An inner `autocast` does not help,
    and an outer one with `enabled=False` around an enabled one does the same harm.

    Bad:
    ```python
    import torch

    def train(net, optimizer, batches):
        with torch.autocast("cuda", dtype=torch.bfloat16):
            for x in batches:
                optimizer.zero_grad()
                net(x).mean().backward()
                optimizer.step()
    ```

    Good:
    ```python
    import torch

    def train(net, optimizer, batches):
        for x in batches:
            optimizer.zero_grad()
            with torch.autocast("cuda", dtype=torch.bfloat16):
                loss = net(x).mean()
            loss.backward()
            optimizer.step()
    ```

    Not reported: a block that is entered anew for each step; `cache_enabled=False`; `clear_autocast_cache()` in the
    block; weights that are cast, or loaded with `from_pretrained`; compiled models; an optimised input.

    Fix: unsafe; passes `cache_enabled=False`.
    """
    for block in module.record.blocks:
        autocast = _autocast.maker(block)
        if autocast is None or not (found := _stale_pass(module, block)):
            continue
        step, forward = found
        clears = flow.between(module.calls_with(Trait.CLEARS_CASTS), block.time, block.end)
        yield Finding(
            block,
            f"this block outlasts `{step.title}()`, so `{forward.title}` uses a cached cast of the old weights",
            "enter `autocast` anew for each step, around the forward pass and the loss only",
            because=[
                Premise("the cached casts are never dropped", not clears),
                Premise("the weights change here, inside the block", True, at=step),
            ],
            harm=(forward, "this pass still uses the weights from before the step"),
            fix=partial(_without_cache, block, autocast),
            cause=step,
        )


def _stale_pass(module: Module, block: Block) -> tuple[Call, Call] | None:
    """A step in the block, and a pass after it through the model that it changes."""
    if not steps.between(module, block.time, block.end):
        return None
    if not flow.between(gradients.backward_calls(module), block.time, block.end):
        return None
    passes = [
        call
        for call in flow.between(_forward_calls(module), block.time, block.end)
        if _uses_cache_of(block, call) and _is_float32(call.callee)
    ]
    first: dict[Value, Call] = {}
    for forward in passes:
        cast = first.setdefault(forward.callee, forward)
        for step in flow.between(steps.of_model(module, forward.callee), block.time, block.end):
            repeats = any(loop.time > block.time for loop in forward.shared_loops(step))
            if repeats or (cast.precedes(step) and step.precedes(forward)):
                return step, forward
    return None


@remembered
def _forward_calls(module: Module) -> list[Call]:
    unseen = (call for call in flow.opaque_calls(module) if not call.method and not call.name)
    return sorted({*module.record.model_calls, *unseen}, key=lambda call: call.time)


def _uses_cache_of(block: Block, forward: Call) -> bool:
    around = _autocast.around(forward)
    if not around or around[0][0] is not block or forward.context.transforms:
        return False
    switch = _autocast.switch(around[-1][1])
    caches = [call.slot("cache") for _, call in around]
    is_cached = all(cache is None or cache.constant is True for cache in caches)
    is_spelled_out = not any(call.has_unknown_arguments for _, call in around)
    return is_cached and is_spelled_out and (switch is None or switch.constant is not False)


def _is_float32(model: Value) -> bool:
    """Only float32 weights are cast. A model from elsewhere has them unless the code is seen to say otherwise."""
    if type(model) is Instance:
        parts = [part for part in submodules(model) if part.role is Role.MODEL]
        return model.dtype == "float32" and not any(part.has(Trait.LOADED_IN_EVAL_MODE) for part in parts)
    if model.op is Op.JOIN:
        return all(map(_is_float32, model.options))
    return model.op in (Op.PARAMETER, Op.ATTRIBUTE)


def _without_cache(block: Block, autocast: Call) -> Patch | None:
    if autocast.tree is not block.tree or type(autocast.node) is not cst.Call or autocast.slot("cache"):
        return None
    return codemods.add_keyword(autocast.tree, autocast.node, "cache_enabled", "False")
