from collections.abc import Iterator

import libcst as cst

from mllint.api import Finding, Module, Severity, codemods, rule
from mllint.domain.events import Read

from . import _shared_state


@rule("MLL508", "unmarked-constant", Severity.NOTE, default=False, yields_to=("MLL501", "MLL503"))
def check(module: Module) -> Iterator[Finding]:
    """Loss or traced code reads a global that is not marked constant.

    Nothing is wrong today. Marking the value tells readers and type checkers that it must not change, which traced code
    relies on. This rule is off unless you select it.

    Bad:
    ```python
    import jax

    scale = 2.0

    @jax.jit
    def double(x):
        return scale * x
    ```

    Good:
    ```python
    import jax

    SCALE = 2.0

    @jax.jit
    def double(x):
        return SCALE * x
    ```

    Not reported: imports, functions, classes, devices and parsed arguments; names marked by `Final` or upper case;
    linen and Haiku definitions; Objax.

    Fix: safe; annotates the variable as `Final`, when it is bound once, at module level, outside loops.
    """
    for read in unmarked_constants(module):
        yield Finding(
            read,
            f"`{_shared_state.user(read)}` reads the global `{read.key}`, which is not marked constant",
            "mark it with `Final` or an UPPER_CASE name",
            fix=codemods.mark_final(read.tree, read.node) if type(read.node) is cst.Name else None,
            subject=_shared_state.subject(read),
        )


def unmarked_constants(module: Module) -> Iterator[Read]:
    for read in _shared_state.global_reads(module):
        is_relevant = read.context.trace is not None or _shared_state.is_loss_code(module, read.activation)
        if (
            is_relevant
            and not _shared_state.is_marked_constant(read)
            and not any(a.transform.library == "objax" for a in read.context.transforms)
        ):
            yield read
