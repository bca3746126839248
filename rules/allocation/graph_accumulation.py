from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from mllint.api import (
    Activation,
    Call,
    Finding,
    Loop,
    Module,
    Op,
    Role,
    Severity,
    Value,
    Write,
    codemods,
    flow,
    rule,
    syntax,
)
from mllint.domain.kinds import words
from mllint.frameworks import torch
from mllint.queries import gradients, liveness, purpose, terms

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

    Not reported: totals that may still reach `backward()`, as saved log-probabilities do; code under `no_grad`;
    Lightning's validation and test hooks.

    Fix: unsafe; adds `.detach()`.
    """
    for addition in graphs(module):
        write, added, node = addition.write, addition.added, addition.node
        yield Finding(
            write,
            f"`{syntax.label(node or added.node)}` is kept with its autograd graph, so memory grows on every step",
            "keep `.item()` or `.detach()` of it; evaluate under `torch.no_grad()`",
            fix=codemods.rewrite(write.tree, node, "{0}.detach()", title="Detach it") if node else None,
            cause=added,
        )


def graphs(module: Module) -> Iterator[Addition]:
    """The additions of a tensor with its graph to a total that never reaches `backward()`."""
    if "torch" not in module.libraries and not gradients.backward_calls(module):
        return
    for addition in _additions(module):
        write, before, after, added = addition
        context = write.context
        if context.no_grad or context.transforms or added.context.no_grad:
            continue
        if type(added) is not Value or added.library not in ("torch", None) or added.role is Role.MODEL:
            continue
        if any(activation.name in torch.LIGHTNING_EVALUATION_HOOKS for activation in write.stack()):
            continue
        loop = next((loop for loop in reversed(write.loops) if not before.made_in(loop)), None)
        scope = loop or _step_around(write, before)
        if scope is None or gradients.reaches_loss(module, after):
            continue
        if _is_trained_on(module, added, scope) or (loop is not None and _is_evaluated(module, addition, loop)):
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
        elif before is not None and value.inputs:
            parts = flow.spelled_out(value.inputs[0]) if value.op is Op.CAT else list(value.inputs)
            others = [part for part in parts if before not in (part, *(part.inputs if part.op is Op.MULTIPLY else ()))]
            yield from (Addition(write, before, value, part) for part in others if len(others) < len(parts))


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
    for loss, site, _ in gradients.objectives(module) if core.is_within(scope) else ():
        is_torch = not (isinstance(site, Call) and (site.method == "gradient" or site.applied))
        if not is_torch or not site.is_within(scope):
            continue
        parts = [_core(part) for part in (loss, *(term.value for term in terms.of(module, loss)))]
        is_result = _core(loss).holder is core and core.op is Op.CALL  # the dict or object that holds the loss
        if is_result or core is _core(loss) or (core.op not in _GIVEN and core in parts):
            return True
        is_prediction = any(_core(call.prediction) is core for call in module.record.loss_calls)
        is_live = is_prediction or (core.library == "torch" and liveness.is_live(module, core))
        if is_live and core in gradients.ingredients(module, loss):
            return True
    return False


def _is_evaluated(module: Module, addition: Addition, loop: Loop) -> bool:
    """Whether what is added comes from a model that runs over a data set with gradients on."""
    added, functions = addition.added, [activation.function for activation in loop.stack()]
    if not loop.is_written or addition.write.context.in_unknown_manager or not added.is_within(loop):
        return False
    if any(purpose.is_forward(function) or purpose.is_loss(function) for function in functions):
        return False
    differentiating = (*gradients.backward_calls(module), *module.calls_to("torch.autograd.grad"))
    if any(call.is_within(loop) for call in differentiating) or _gradients_may_be_off(module):
        return False
    switched = [call.receiver for call in module.method_calls("eval") if call.precedes(addition.write)]
    calls = (*flow.during(module.record.model_calls, loop), *flow.during(flow.opaque_calls(module), loop))
    ingredients = set(_uncut_sources(module, added)) if calls else set()
    models = [call.callee for call in calls if call.result in ingredients and _is_model(call.callee, switched)]
    is_tensor = added.library == "torch" or liveness.is_total(added) or _is_output(added, models)
    if not models or not is_tensor or liveness.status(module, added).flow < liveness.Flow.UNKNOWN:
        return False
    # Without an `eval()`, a function that nothing here calls may well be called under `no_grad`.
    is_over_data = loop.context.entry == 0 and loop.iterable is not None and loop.iterable.op is not Op.RANGE
    return is_over_data or any(model.may_be(other) for model in models for other in switched)


def _uncut_sources(module: Module, value: Value) -> Iterator[Value]:
    return flow.sources(value, stop=lambda part: liveness.status(module, part).flow < liveness.Flow.UNKNOWN)


def _is_model(value: Value, switched: list[Value | None]) -> bool:
    return (value.role is Role.MODEL and value.library == "torch") or any(value.may_be(model) for model in switched)


def _is_output(value: Value, models: list[Value]) -> bool:
    """`model(x)`, or `criterion(model(x), y)` with a criterion that the caller passes."""
    call = _core(value).call
    if call is None:
        return False
    prediction = call.args[0].call if call.callee.op in _GIVEN and len(call.args) == 2 else None
    return call.callee in models or (prediction is not None and prediction.callee in models)


def _gradients_may_be_off(module: Module) -> bool:
    switches = module.calls_to("torch.set_grad_enabled") + module.method_calls("requires_grad_", "freeze")
    return bool(switches) or any(write.sets("requires_grad") for write in module.record.writes)
