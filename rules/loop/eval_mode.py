from collections.abc import Iterator

import libcst as cst

from mllint.api import Finding, Module, Severity, codemods, rule
from mllint.queries import modes


@rule("MLL604", "eval-mode", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A model with dropout or batch norm runs in the wrong mode.

    `no_grad` does not switch the mode. Evaluated in training mode, the model drops units at random and folds the test
    data into its running statistics. Left in `eval()`, it trains on without dropout and with frozen statistics.

    Bad:
    ```python
    import torch
    from torch import nn

    net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 2))
    with torch.no_grad():
        print(net(torch.ones(5, 4)).argmax(1))
    ```

    Good:
    ```python
    import torch
    from torch import nn

    net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 2))
    net.eval()
    with torch.no_grad():
        print(net(torch.ones(5, 4)).argmax(1))
    ```

    Not reported: models whose layers are unknown; Monte Carlo dropout; parts that are frozen on purpose; modes chosen
    by a flag; Lightning, which switches by itself; tests, and smoke runs of a model with random weights.

    Fix: unsafe; inserts `eval()` or `train()` before the call.
    """
    for call, layer, switch in modes.wrong_modes(module):
        model = call.node.func if call.written and not call.written.method and type(call.node) is cst.Call else None
        if switch is None:
            message, mode = f"`{call.title}` is evaluated in training mode, with `{layer.label}` active", "eval"
        else:
            message, mode = f"`{call.title}` is trained in evaluation mode, with `{layer.label}` switched off", "train"
        # Before the loop over batches, if there is one that does not itself switch the mode.
        loops = [loop for loop in call.local_loops[-1:] if not modes.is_mixed(module, loop)]
        start = loops[0].node if loops and isinstance(loops[0].node, cst.BaseCompoundStatement) else call.node
        template = f"{{model}}.{mode}()"
        yield Finding(
            call,
            message,
            "call `eval()` before evaluating, and `train()` before training goes on",
            related=[(switch, "`eval()` is not undone after this")]
            if switch
            else [(layer, "this layer has two modes")],
            fix=codemods.insert_before(call.tree, start, template, title=f"Call {mode}()", model=model)
            if model
            else None,
            cause=switch or call.callee,
            subject=(call.callee, mode, id(call.activation and call.activation.function.node)),
        )
