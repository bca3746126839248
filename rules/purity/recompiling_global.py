from collections.abc import Iterator

from mllint.api import Container, Finding, Module, Severity, rule
from mllint.queries import guards


@rule("MLL504", "recompiling-global", Severity.WARNING)
def check(module: Module) -> Iterator[Finding]:
    """Code under `torch.compile` reads outer state that keeps changing.

    The compiler specialises on a global or attribute int and on a global container's contents. Results stay right, but
    it compiles again for each new value, and after 8 tries gives up and runs the function eagerly.

    Bad:
    ```python
    import torch

    @torch.compile
    def scaled(x):
        return x / (step + 1)

    for step in range(100):
        scaled(torch.ones(3))
    ```

    Good:
    ```python
    import torch

    @torch.compile
    def scaled(x, step):
        return x / (step + 1)

    for step in range(100):
        scaled(torch.ones(3), torch.tensor(step))
    ```

    Not reported: tensors and floats, which cost at most one more compile; ints that do not change.

    Fix: none.
    """
    for read, write in guards.failing_reads(module):
        is_container = type(read.value) is Container
        yield Finding(
            read,
            f"`torch.compile` compiles again each time `{read.label}` changes",
            "fill it before compiling" if is_container else "keep it in a tensor, or pass it as one",
            related=[(write, "it changes here")],
            cause=write,
            subject=(id(read.owner), read.key),
        )
