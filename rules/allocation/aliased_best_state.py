from collections.abc import Iterator

from mllint.api import Call, Container, Finding, Module, Op, Role, Severity, Site, Value, Write, codemods, flow, rule
from mllint.queries import purpose, steps

_NEARBY = 20
"""Events: as many as one short statement makes."""


@rule("MLL307", "aliased-best-state", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """An uncopied `state_dict()` is kept while training goes on.

    Its tensors share memory with the model's, so the "best" state follows every later step and ends as the last one.
    `dict.copy()` does not help.

    Bad:
    ```python
    import torch

    def train(net, optimizer, batches, score):
        best = float("inf")
        for batch in batches:
            optimizer.zero_grad()
            net(batch).mean().backward()
            optimizer.step()
            if score(net) < best:
                best, best_state = score(net), net.state_dict()
        net.load_state_dict(best_state)
    ```

    Good:
    ```python
    import copy

    import torch

    def train(net, optimizer, batches, score):
        best = float("inf")
        for batch in batches:
            optimizer.zero_grad()
            net(batch).mean().backward()
            optimizer.step()
            if score(net) < best:
                best, best_state = score(net), copy.deepcopy(net.state_dict())
        net.load_state_dict(best_state)
    ```

    Not reported: a state that is saved or loaded at once, or that is taken after training.

    Fix: unsafe; wraps it in `copy.deepcopy`.
    """
    for state, cause in aliased(module):
        yield Finding(
            state,
            f"`{state.label}` shares its tensors with the model, so the kept state changes as training goes on",
            "keep `copy.deepcopy(model.state_dict())`",
            fix=codemods.rewrite(state.tree, state.node, "<copy.deepcopy>({0})", title="Copy the state"),
            related=[(cause, "training goes on here")] if isinstance(cause, Call) else [],
            cause=cause,
        )


def aliased(module: Module) -> Iterator[tuple[Value, Site]]:
    """Each such state, with the step that changes it, or else the assignment that keeps it."""
    for state in module.operations(Op.STATE_DICT):
        copies = [call.result for call in (*flow.passed_to(module, state), *module.method_calls("copy"))]
        aliases = [state, *(copy for copy in copies if type(copy) is Container and state in copy.inputs)]
        aliases += _regrouped(module, state)
        stores = [write for alias in aliases for write in flow.stores(module, alias)]
        if not stores or _is_other_state(module, state.inputs[0]) or flow.writes_to(module, state):
            continue
        calls = [call for alias in aliases for call in flow.passed_to(module, alias)]
        keeping = {write.call for write in stores}
        uses = [call for call in calls if not call.followed and call.result not in aliases and call not in keeping]
        if cause := _later_step(module, state, stores, uses) or _early_stopping(state, stores, uses):
            yield state, cause


def _regrouped(module: Module, state: Value) -> list[Value]:
    """`{name: tensor.detach() for ...}` makes a new dict of the same memory."""
    found: list[Value] = []
    for write in flow.between(module.record.writes, state.time, state.time + _NEARBY):
        value = write.value
        if type(value) is Container and value.op is Op.COMPREHENSION and value.kind == "dict" and value.element:
            parts = list(flow.sources(value.element, stop=lambda part: part.op not in (Op.DETACH, Op.DATA, Op.ELEMENT)))
            if state in parts and all(part is state or part.op in (Op.DETACH, Op.DATA, Op.ELEMENT) for part in parts):
                found.append(value)
    return found


def _is_other_state(module: Module, owner: Value) -> bool:
    """Optimizers, schedulers, scalers and loaders have a `state_dict` too."""
    if any(option.role is Role.LOADER for option in owner.options):
        return True
    return any(call.receiver is owner for call in module.method_calls("step", "update", "get_last_lr"))


def _outlives_iteration(state: Value, write: Write) -> bool:
    owner = write.owner
    if not isinstance(owner, Value):
        return False
    return owner.activation is not state.activation or owner.context.loops != state.context.loops


def _later_step(module: Module, state: Value, stores: list[Write], uses: list[Call]) -> Call | None:
    is_only_kept = not uses and any(_outlives_iteration(state, write) for write in stores)
    is_returned = state.activation is not None and flow.is_returned(state, state.activation)
    training = [step.call for step in steps.optimizer_steps(module)]
    training += [call for call in flow.opaque_calls(module) if any(v.role is Role.OPTIMIZER for v in call.values)]
    restores = [call for call in module.method_calls("load_state_dict") if _restores(call, state, uses)]
    is_template = any(use.name.startswith("torch.distributed.checkpoint.") for use in uses)  # it is filled in place
    if restores and not is_template:
        # There would be nothing to restore, had the unseen code that got the model not trained it.
        training += [call for call in flow.passed_to(module, state.inputs[0]) if call.opaque]
    returned = [
        site for value, site in (state.activation.returned if state.activation else ()) if _is_mixed_in(state, value)
    ]
    for step in training:
        is_remembered = purpose.in_constructor(state) and state.context.entry != step.context.entry
        if is_remembered and any(not purpose.in_constructor(restore) for restore in restores):
            return step
        is_restored_again = any(loop not in state.context.loops for r in restores for loop in r.shared_loops(step))
        if state.precedes(step) and (is_restored_again or any(step.precedes(site) for site in returned)):
            return step
        for loop in state.shared_loops(step):
            is_used_later = any(not use.is_within(loop) and state.precedes(use) for use in uses)
            leaves_with_it = is_returned and state.activation is loop.activation
            if not state.inputs[0].made_in(loop) and (is_used_later or leaves_with_it or is_only_kept):
                return step
        if state.precedes(step) and any(step.precedes(restore) for restore in restores):
            return step
    return None


def _is_mixed_in(state: Value, result: Value) -> bool:
    """`after[name] - before[name]`"""
    differences = (part for part in flow.sources(result) if part.op is Op.SUBTRACT)
    return any(flow.depends_on(difference, state) for difference in differences)


def _restores(call: Call, state: Value, uses: list[Call]) -> bool:
    is_same_model = call.receiver is not None and call.receiver.may_be(state.inputs[0])
    return is_same_model and (call in uses or any(flow.depends_on(value, state) for value in call.args))


def _early_stopping(state: Value, stores: list[Write], uses: list[Call]) -> Write | None:
    """A helper whose loop is its user's, and which keeps the state when a score improves."""
    improves = any(test.op in (Op.COMPARE, Op.LOGICAL, Op.CALL, Op.JOIN) for test in flow.conditions(state))
    helper = state.activation
    if helper is None or not improves or any(state.accompanies(use) for use in uses):
        return None
    return next((write for write in stores if write.kind == "attribute" and write.owner is helper.receiver), None)
