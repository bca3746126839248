from collections.abc import Iterator

import libcst as cst

from mllint.api import Finding, Module, Severity, codemods, rule, shared_state


@rule(
    "MLL503", "non-const-global", Severity.NOTE, yields_to=("MLL101", "MLL102", "MLL103", "MLL104", "MLL501", "MLL504")
)
def check(module: Module) -> Iterator[Finding]:
    """A loss or training step depends on a global that is not constant.

    It costs no time in eager code. The hazard is that the function's result depends on state that its arguments do not
    show: it silently uses the wrong batch or model when it is called from elsewhere, and the value freezes once the
    function is compiled.

    Bad:
    ```python
    import torch
    from torch import nn

    net = nn.Linear(4, 1)

    def loss(x, y):
        return nn.functional.mse_loss(net(x), y)
    ```

    Good:
    ```python
    from typing import Final

    import torch
    from torch import nn

    net: Final = nn.Linear(4, 1)

    def loss(x, y):
        return nn.functional.mse_loss(net(x), y)
    ```

    Not reported: imports, functions, classes, devices and parsed arguments; names marked by `Final` or upper case that
    do not change; linen and Haiku definitions; Objax and traced code, which work by closure. A variable that changes is
    reported in losses, metrics, `forward` and `train_step`; an unmarked model, trainable tensor or mutable container
    only in losses and metrics.

    Fix: safe; annotates the variable as `Final`, when it is bound once, at module level, outside loops.
    """
    for use, write in shared_state.changing(module):
        yield Finding(
            use,
            f"`{shared_state.user(use)}` depends on the global `{use.key}`, which changes while it is in use",
            "pass it as an argument",
            related=[(write, "it changes here")],
            subject=shared_state.subject(use),
        )
    for read in shared_state.unmarked_state(module):
        yield Finding(
            read,
            f"`{shared_state.user(read)}` depends on the global `{read.key}`, which is not marked constant",
            "pass it as an argument, or mark it with `Final` or an UPPER_CASE name",
            fix=codemods.mark_final(read.tree, read.node) if type(read.node) is cst.Name else None,
            subject=shared_state.subject(read),
        )
