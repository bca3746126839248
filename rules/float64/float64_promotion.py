from collections.abc import Iterator
from math import prod

from mllint.api import Finding, Module, Op, Premise, Role, Severity, Site, Value, flow, rule
from mllint.domain.events import Clash
from mllint.domain.operations import EFFECTS, Effect
from mllint.queries import gradients, liveness, purpose, repetition
from mllint.queries.module import remembered

from . import _casting, _mismatches
from ._mismatches import Mismatch

_FEW_ELEMENTS = 64


@rule("MLL402", "float64-promotion", Severity.WARNING)
def check(module: Module) -> Iterator[Finding]:
    """float64 silently widens a float32 computation.

    Elementwise operations and `cat` in torch, and float32 layers under JAX's x64 mode, promote to float64 with no
    warning. All that follows takes twice the memory, and an elementwise chain ran 4 to 8 times slower on a CPU.

    Bad:
    ```python
    import numpy as np
    import torch

    class Shift(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.line = torch.nn.Linear(3, 3)

        def forward(self, x):
            return self.line(x) + torch.from_numpy(np.linspace(0, 1, 3))
    ```

    Good:
    ```python
    import numpy as np
    import torch

    class Shift(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.line = torch.nn.Linear(3, 3)

        def forward(self, x):
            return self.line(x) + torch.from_numpy(np.linspace(0, 1, 3)).float()
    ```

    Not reported: arrays that neither come from a model nor are computed on each step, or that have only a few dozen
    elements; 0-dimensional values on either side; a result that is cast back at once; metrics and evaluation; float64
    targets or weights of a loss; one column of a file, which may hold integers; code that asks for float64; a promotion
    that goes on to raise, which is MLL401.

    Fix: unsafe; casts the float64 operand.
    """
    return (finding(module, mismatch) for mismatch in mismatches(module))


def mismatches(module: Module) -> Iterator[Mismatch]:
    return (_mismatches.at_operation(clash) for clash in module.record.clashes if not clash.raises)


def finding(module: Module, mismatch: Mismatch) -> Finding:
    clash, origin = mismatch.clash, mismatch.origin
    result, model = clash.result or clash.wide, _forward_pass(clash.narrow)
    repeater = _repeater(module, clash)
    is_sizable = clash.narrow.shape != () and (model is not None or not _is_tiny(result))
    # A column that a file may hold as integers promotes nothing in torch.
    is_column = len(clash.wide.shape or ()) == 1 or any(map(_is_column, (*clash.way, *flow.sources(clash.wide))))
    is_guessed = origin.op is Op.READ and origin.is_frame and is_column
    return Finding(
        mismatch.site,
        f"float64 {_mismatches.name(module, mismatch)} makes `{mismatch.site.label}` and what follows run in float64",
        "cast it to float32 once, where it is made",
        because=[
            _mismatches.made_as_float64(mismatch),
            Premise("it holds floats", None if is_guessed else True),
            Premise("the code does not ask for float64", not _mismatches.is_asked_for(origin)),
            Premise("it does not go on to raise", origin not in _failing(module)),
            Premise("the result stays float64", result not in _cast_back(module)),
            Premise("a float32 array of some size is widened", is_sizable),
            Premise("more than a loss follows", not _is_residual(module, clash) and not _ends_in_loss(module, clash)),
            Premise("more than a score follows", not _is_score(module, clash)),
            Premise("this runs it on each step", repeater is not None or model is not None, at=repeater),
        ],
        harm=(clash, "float32 is promoted here"),
        fix=lambda: _casting.cast(module, mismatch),
        cause=_mismatches.own_cause(module, mismatch),
        subject=origin,
    )


def _repeater(module: Module, clash: Clash) -> Site | None:
    """The loop or the method that makes this part of each step."""
    if (loop := repetition.hot_loop(module, clash)) is not None:
        return loop
    if (caller := purpose.per_batch_caller(clash)) is not None:
        return caller.function
    return next((a.function for a in clash.stack() if purpose.is_step(a.function) or purpose.is_loss(a.function)), None)


def _forward_pass(narrow: Value) -> Value | None:
    """The model that is widened, or whose output is. A model is there to be run on batch after batch."""
    return next((part for part in flow.sources(narrow) if part.role is Role.MODEL), None)


@remembered
def _failing(module: Module) -> set[Value | None]:
    return {clash.way[-1].origin for clash in module.record.clashes if clash.raises}


@remembered
def _cast_back(module: Module) -> set[Value]:
    casts = module.operations(Op.FLOAT, Op.TO, Op.TYPE, Op.TYPE_AS, Op.ASTYPE)
    return {cast.inputs[0] for cast in casts if cast.inputs and cast.dtype != "float64"}


def _is_column(value: Value) -> bool:
    return value.dtype == "float64" and value.shape == (None,)


def _is_tiny(result: Value) -> bool:
    shape = result.shape
    return shape is not None and all(type(size) is int for size in shape) and prod(shape) < _FEW_ELEMENTS


def _is_residual(module: Module, clash: Clash) -> bool:
    """`prediction - target`: a float64 target works, and only the loss is wider for it."""
    if clash.result is None or clash.result.op is not Op.SUBTRACT or not liveness.is_live(module, clash.narrow):
        return False
    return not any(purpose.is_forward(activation.function) for activation in clash.stack())


def _ends_in_loss(module: Module, clash: Clash) -> bool:
    """Arithmetic between a model's output and its loss: the model itself stays in float32."""
    functions = [activation.function for activation in clash.stack()]
    if clash.result is None or clash.narrow.role is Role.MODEL:
        return False
    if any(purpose.is_forward(function) and not purpose.is_loss(function) for function in functions):
        return False
    later = flow.derived(module, clash.result, lambda value: value.op is not Op.GRADIENT)
    is_heavy = any(EFFECTS.get(value.op) is Effect.PRODUCT or value.op is Op.FORWARD for value in later)
    return not is_heavy and gradients.flows_back_to(module, clash.result) is not None


def _is_score(module: Module, clash: Clash) -> bool:
    functions = [activation.function for activation in clash.stack()]
    if any(map(purpose.is_forward, functions)) or (clash.result and gradients.reaches_loss(module, clash.result)):
        return False
    is_error = clash.context.no_grad and clash.result is not None and clash.result.op is Op.SUBTRACT
    return is_error or any(map(purpose.is_evaluation, functions))
