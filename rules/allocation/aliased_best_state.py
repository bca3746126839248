from collections.abc import Iterator

from mllint.api import Call, Finding, Module, Severity, codemods, rule
from mllint.queries import snapshots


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
    for state, cause in snapshots.aliased(module):
        yield Finding(
            state,
            f"`{state.label}` shares its tensors with the model, so the kept state changes as training goes on",
            "keep `copy.deepcopy(model.state_dict())`",
            fix=codemods.rewrite(state.tree, state.node, "<copy.deepcopy>({0})", title="Copy the state"),
            related=[(cause, "training goes on here")] if isinstance(cause, Call) else [],
            cause=cause,
        )
