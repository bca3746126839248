from collections.abc import Iterator

import libcst as cst

from mllint.api import Finding, Module, Op, Premise, Role, Severity, Value, flow, rule
from mllint.domain import operations
from mllint.domain.conditions import Relation
from mllint.domain.context import Guard
from mllint.domain.events import Clash
from mllint.domain.facts import DTYPE
from mllint.queries import purpose

from . import _casting, _mismatches
from ._mismatches import Mismatch


def _is_meant_to_fail(module: Module, finding: Finding) -> bool:
    """`try: a + b`, with the result unused, is there to show the error."""
    site = finding.at
    statement, attempt = site.tree.parent(site.node), site.tree.enclosing(site.node, cst.Try)
    if type(statement) is not cst.Expr or attempt is None or not attempt.handlers:
        return False
    return len(attempt.body.body) == 1 and attempt.body.body[0] in (statement, site.tree.parent(statement))


@rule("MLL401", "float64-input", Severity.ERROR, unless=(_is_meant_to_fail,))
def check(module: Module) -> Iterator[Finding]:
    """float64 reaches an operation that rejects it beside float32.

    NumPy, pandas, scikit-learn and MuJoCo environments make float64 by default, so does an image divided by 255, and a
    `DataLoader` batches Python floats as float64. A torch layer, a matrix product, some losses, raw TensorFlow
    operations and `lax.conv` raise when that meets float32, often only after the data has loaded. It is enough that
    one arm of a branch gives float64.

    Bad:
    ```python
    import numpy as np
    import torch

    net = torch.nn.Linear(3, 1)
    rows = torch.from_numpy(np.random.rand(8, 3))
    print(net(rows))
    ```

    Good:
    ```python
    import numpy as np
    import torch

    net = torch.nn.Linear(3, 1)
    rows = torch.from_numpy(np.random.rand(8, 3)).float()
    print(net(rows))
    ```

    Not reported: a cast on the way; float64 models and a float64 default dtype; a model that asks for float64 and is
    built elsewhere; Keras layers and default JAX, which cast by themselves; integer labels; unknown dtypes; a branch
    that tests the array's type, or skips an unknown transform; a lone expression in a `try`, which is there to show
    the error.

    Fix: casts where the array leaves NumPy if it has no other use, and else at the failing argument. It is safe when
    the code must crash there and nothing catches that. It is unsafe where a caller, an importer or unseen code could
    make the model float64, and there is none where the same place is seen to work in float64.
    """
    return (finding(module, mismatch) for mismatch in mismatches(module))


def mismatches(module: Module) -> Iterator[Mismatch]:
    return (_mismatches.at_model_call(module, clash) for clash in module.record.clashes if clash.raises)


def finding(module: Module, mismatch: Mismatch) -> Finding:
    clash, title = mismatch.clash, _mismatches.title(mismatch)
    is_layer = clash.narrow.role is Role.MODEL
    target = f"enters `{title}`, whose weights are float32"
    if not is_layer:
        target = f"meets float32 in `{title}`, which raises an error"
    name = _mismatches.name(module, mismatch)
    cast = {"torch": "`.float()`", "tf": "`tf.cast(..., tf.float32)`"}.get(mismatch.wide.library or "")
    return Finding(
        mismatch.site,
        f"{name} is float64 on one branch, and {target}" if clash.arm else f"float64 {name} {target}",
        f"cast once, where the array becomes a tensor: {cast or '`.astype(jnp.float32)`'}",
        because=[
            _mismatches.made_as_float64(mismatch),
            Premise("the branch that gives float64 can be taken", _can_be_taken(clash)),
            Premise("the other side is float32", _is_float32(mismatch)),
        ],
        harm=(clash, "this raises, since its weights are float32" if is_layer else "this raises on mixed dtypes"),
        fix=lambda: _casting.cast(module, mismatch),
        cause=_mismatches.own_cause(module, mismatch),
    )


def _is_float32(mismatch: Mismatch) -> bool | None:
    """Code that asks for float64 expects its callers to convert the model, or to pass float64 too."""
    narrow, is_asked_for = mismatch.clash.narrow, _mismatches.is_asked_for(mismatch.origin)
    if narrow.role is Role.MODEL:
        is_built_unseen = any(a.is_entry and purpose.is_constructor(a.function) for a in narrow.stack())
        return None if is_asked_for and is_built_unseen else narrow.fact(DTYPE, at=mismatch.clash).holds("float32")
    if not is_asked_for:
        return True
    parts = flow.sources(narrow, stop=lambda part: operations.EFFECTS.get(part.op) is operations.Effect.CAST)
    return None if any(part.op is Op.PARAMETER and part.dtype is None for part in parts) else True


def _can_be_taken(clash: Clash) -> bool | None:
    if not clash.arm:
        return True
    choice, wide = clash.way[-2:]
    if _mismatches.is_asked_for(wide.origin or wide):
        return None  # a setting for double precision, which the model may follow in ways that are not seen
    is_made_on_arm = any(guard in wide.context.guards for guard in clash.arm)
    others = [option for option in choice.options if option is not wide]
    # What only stands until a branch replaces it may be a placeholder, or wait for a transform that is always given.
    is_cast_elsewhere = all(option.dtype == "float32" and flow.depends_on(option, wide) for option in others)
    return ((is_made_on_arm or is_cast_elsewhere) and all(_is_open(guard, wide) for guard in clash.arm)) or None


def _is_open(guard: Guard, wide: Value) -> bool:
    """Whether what comes from outside the code decides the branch, and not the array itself or a known setting."""
    if guard.condition is None or isinstance(guard.test, cst.For | cst.While):
        return False
    for operand in guard.condition.operands:
        parts = list(flow.sources(operand))
        if any(flow.is_metadata(part) or part is wide for part in parts):
            return False
    subject = guard.condition.operands[:1]
    return all(
        type(option) is Value and not option.is_constant for operand in subject for option in operand.options
    ) or _is_decided_for(guard)


def _is_decided_for(guard: Guard) -> bool:
    """A flag that was stored, and whose one value takes this arm."""
    condition = guard.condition
    if condition is None or condition.relation is not Relation.TRUTH or not condition.operands[0].is_constant:
        return False
    return bool(condition.operands[0].constant) == condition.holds
