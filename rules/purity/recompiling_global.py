from collections.abc import Iterator

from mllint.api import Container, Finding, Module, Premise, Severity, rule
from mllint.domain.context import Application
from mllint.domain.events import Read, Write
from mllint.domain.kinds import words
from mllint.queries import flow, purpose, repetition, statics

_PACED = words("step epoch batch iteration tick advance")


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

    Not reported: tensors and floats, which cost at most one more compile; ints that do not change, or only in a
    function that is not shown to run on each step or epoch.

    Fix: none.
    """
    for read, write in failing_reads(module):
        is_container = type(read.value) is Container
        yield Finding(
            read,
            f"`torch.compile` compiles again each time `{read.label}` changes",
            "fill it before compiling" if is_container else "keep it in a tensor, or pass it as one",
            because=[Premise("it keeps changing here", not repetition.is_switched_off(write), at=write)],
            cause=write,
            subject=(id(read.owner), read.key),
        )


def failing_reads(module: Module) -> Iterator[tuple[Read, Write]]:
    """Reads of an int that keeps changing, or of a global container that the compiled code fills."""
    for application in module.record.applications:
        if application.transform.guards:
            for read in flow.between(module.record.reads, application.start, application.end):
                if read.is_older_than(application) and (write := next(_changes(module, read, application), None)):
                    yield read, write


def _changes(module: Module, read: Read, application: Application) -> Iterator[Write]:
    value = read.value
    if value.library == "python" and value.dtype == "int":
        writes = (write for write in flow.writes_to(module, read.owner) if write.key == read.key)
        yield from (write for write in writes if _keeps_changing(module, write, application))
    elif type(value) is Container and read.is_global:
        yield from (write for write in flow.writes_to(module, value) if application in write.context.transforms)


def _is_paced(write: Write) -> bool:
    """For a function with no visible caller. One that adds a layer, say, runs seldom and needs a new graph anyway."""
    return any(
        purpose.is_per_batch(activation.function) or not _PACED.isdisjoint(purpose.words_of(activation.function.name))
        for activation in write.stack()
    )


def _keeps_changing(module: Module, write: Write, application: Application) -> bool:
    if write.value.dtype != "int" or purpose.in_constructor(write):
        return False
    is_unordered = write.context.entry != application.call.context.entry
    if write.augments and ((is_unordered and _is_paced(write)) or application in write.context.transforms):
        return True
    return any(
        repetition.hot_loop(module, application.call, [loop]) is not None
        and not write.owner_is_made_in(loop)
        and statics.changes_in(module, write.value, loop)
        for loop in write.shared_loops(application.call)
    )
