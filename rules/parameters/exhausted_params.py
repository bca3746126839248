from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, codemods, rule
from mllint.queries import iterators


@rule("MLL104", "exhausted-params", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A `parameters()` generator is used after it has run dry.

    `parameters()` gives a generator, as does a `filter` or `chain` of it. The first use empties it. After that a
    penalty over it is 0, and clipping it clips nothing.

    Bad:
    ```python
    import torch
    from torch import nn

    net = nn.Linear(4, 1)
    weights = net.parameters()
    optimizer = torch.optim.SGD(weights, lr=0.1)
    nn.utils.clip_grad_norm_(weights, 1.0)
    ```

    Good:
    ```python
    import torch
    from torch import nn

    net = nn.Linear(4, 1)
    weights = list(net.parameters())
    optimizer = torch.optim.SGD(weights, lr=0.1)
    nn.utils.clip_grad_norm_(weights, 1.0)
    ```

    Not reported: lists; a generator that is made again before each use; `next()`.

    Fix: unsafe; wraps the generator in `list`.
    """
    for use, generator, earlier in iterators.exhausted(module):
        when = "by now" if earlier else "after the first step"
        is_here = generator.tree is use.tree
        yield Finding(
            use,
            f"`{use.label}` is a generator of parameters that is empty {when}",
            "keep a list instead: `list(model.parameters())`",
            related=[(generator, "the generator is made here"), *([(earlier, "and emptied here")] if earlier else [])],
            fix=codemods.rewrite(use.tree, generator.node, "list({0})", title="Make it a list") if is_here else None,
            cause=generator,
        )
