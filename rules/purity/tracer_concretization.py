from collections.abc import Iterator

import libcst as cst

from mllint.api import Finding, Module, Premise, Severity, codemods, rule
from mllint.domain import operations
from mllint.domain.context import Application, Site
from mllint.domain.events import Call, Use
from mllint.domain.kinds import words
from mllint.domain.operations import Effect
from mllint.domain.ops import Op
from mllint.domain.values import Container, Value
from mllint.queries import excuses, flow, repetition
from mllint.source import syntax

_EAGER_FLAG = "jax_disable_jit"
_PASSING = frozenset(
    {Op.COMPARE, Op.MODULO, Op.ITEM, Op.ELEMENT, Op.ARGUMENT, Op.LOSS, Op.GRADIENT, Op.MAPPED, Op.AT_UPDATE, Op.LEAF_OF}
) | {*operations.EFFECTS}


_DEFER_TO_ARRAY = words(
    "all amax amin any argmax argmin argsort around array_split choose compress cumprod cumsum diagonal dtype finfo "
    "flip iinfo imag iscomplexobj isscalar issubdtype max mean min moveaxis ndim nonzero prod ptp real repeat reshape "
    "result_type round searchsorted shape size split squeeze std sum swapaxes take trace transpose var"
)
"""The NumPy functions that call the array's own method, and so work on a tracer."""
_LOOKUPS = frozenset({Op.ARGUMENT, Op.ITEM, Op.ELEMENT})


def _expects_the_error(module: Module, finding: Finding) -> bool:
    """The conversion is in a `try`, or a call that leads to it is all that a `try` or `pytest.raises` holds."""
    if finding.at.tree.enclosing(finding.at.node, cst.Try) is not None:
        return True
    call = finding.harm[0] if finding.harm else finding.at
    block = call.tree.enclosing(call.node, cst.Try, cst.With)
    if type(block) is cst.With:
        return any("raises" in syntax.code(item.item).lower() for item in block.items)
    return type(block) is cst.Try and bool(block.handlers) and len(block.body.body) == 1 and not call.local_loops


@rule("MLL506", "tracer-concretization", Severity.ERROR, unless=(excuses.shown_on_purpose, _expects_the_error))
def check(module: Module) -> Iterator[Finding]:
    """A traced JAX value is used where Python or NumPy needs a concrete one.

    Under `jit` and `vmap`, `if`, `not`, `and`, `.item()` and boolean masks raise on a tracer. `float()` and most NumPy
    functions raise under `grad` too. The error comes only when that branch is first traced, which may be late in a run.

    Bad:
    ```python
    import jax
    import numpy as np

    @jax.jit
    def wave(x):
        return np.sin(x)
    ```

    Good:
    ```python
    import jax
    import jax.numpy as jnp

    @jax.jit
    def wave(x):
        return jnp.sin(x)
    ```

    Not reported: static arguments, shapes and `is None`; the NumPy functions that defer to the array, such as `np.sum`;
    code behind `isinstance` or `jax_disable_jit`; code that expects the error, or a notebook that only shows it.

    Fix: unsafe; uses the `jax.numpy` function of the same name. Branches get no fix.
    """
    for use, application in concretised(module):
        yield Finding(
            use,
            f"`{use.label}` needs a concrete value, but under `{application.transformed.name}` it is traced",
            "use `jnp.where` or `lax.cond`, or mark the argument static",
            because=_premises(use, application),
            harm=(application.call, "this call raises"),
            cause=application.transformed,
        )
    for call, application in numpy_calls(module):
        twin = "jax.numpy." + call.name.partition(".")[2]
        has_twin = type(call.node) is cst.Call and not call.name.startswith("numpy.random.")
        yield Finding(
            call,
            f"`{call.title}` cannot convert a value that `{application.transformed.name}` traces",
            "use `jax.numpy` here",
            because=_premises(call, application),
            harm=(application.call, "this call raises"),
            fix=codemods.replace_call(call.tree, call.node, f"<{twin}>")
            if type(call.node) is cst.Call and has_twin
            else None,
            cause=application.transformed,
        )


def _premises(site: Site, application: Application) -> list[Premise]:
    return [
        Premise("its arguments are traced here", True, at=application.transformed),
        Premise("a tracer takes this branch", None if _is_type_checked(site) else True),
    ]


def _passes(value: Value) -> bool:
    """Whether the operation gives a tracer when one goes in."""
    if value.op is Op.ITEM and value.inputs[0].op in (Op.ATTRIBUTE, Op.SIZE):
        return False
    has_converted = value.library == "numpy" and value.op is not Op.COMPARE and value.op not in _DEFER_TO_ARRAY
    return value.op in _PASSING and not has_converted and operations.EFFECTS.get(value.op) is not Effect.LIKE


def tracing(value: Value, site: Site) -> list[Application]:
    """The JAX transforms around `site` whose arguments `value` is computed from."""
    if type(value) is not Value:
        return []
    parts = flow.sources(value, stop=lambda part: not _passes(part) and type(part) is not Container)
    # Whatever is differentiated under a compiler, the gradient is a tracer.
    found = (part.tracer or (part.context.trace if part.op is Op.GRADIENT else None) for part in parts)
    return [a for a in found if a is not None and a in site.context.transforms and a.transform.library != "torch"]


def _is_type_checked(site: Site) -> bool:
    """Code behind `isinstance` or a debugging flag copes with tracers in its own way."""
    is_checked = bool(flow.isinstance_checks(site))
    is_checked |= any(repetition.alternatives_tried(site))  # an eager and a traced version, chosen by a flag
    is_checked |= any(_EAGER_FLAG in syntax.code(guard.test) for guard in site.context.guards if guard.condition)
    return is_checked or repetition.is_switched_off(site)


def _may_be_structure(value: Value) -> bool:
    """`if params:` and `if args == ():` ask about a container, which is known while tracing."""
    if value.op is Op.COMPARE:
        return any(type(operand) is Container or operand.dtype == "str" for operand in value.inputs)
    if value.op not in _LOOKUPS or value.library is not None:
        return False
    source = value.unwrapped
    if value.op is Op.ARGUMENT and source.op is Op.ELEMENT:  # a carry or a slice of what is scanned
        return not any(
            part.is_array or part.is_constant or part.op in (Op.COMPARE, Op.PARAMETER) for part in source.inputs
        )
    is_flag = value.op is Op.ARGUMENT and source.op in (Op.PARAMETER, Op.COMPARE)
    return not is_flag or (value.tracer is not None and value.tracer.transform.control_flow)


def concretised(module: Module) -> Iterator[tuple[Use, Application]]:
    """Truth tests, `float()`, `.item()` and boolean masks. Under `grad` alone, all but `float()` work."""
    for use in module.record.tests:
        value = use.value.inputs[-1] if use.value.op is Op.LOGICAL else use.value
        is_conversion = type(use.node) is cst.Call and value.node is not use.node
        if _may_be_structure(value) and not is_conversion:
            continue
        is_float = is_conversion and syntax.dotted(getattr(use.node, "func", None)) == "float"
        if found := [a for a in tracing(value, use) if is_float or not a.transform.differentiates]:
            yield use, found[0]


def numpy_calls(module: Module) -> Iterator[tuple[Call, Application]]:
    """NumPy and `math` functions that convert a tracer."""
    for call in module.calls_under("numpy.", "math.") if module.record.applications else ():
        if call.context.transforms and _converts(call.name):
            found = [a for argument in call.args for item in flow.held(argument) for a in tracing(item, call)]
            yield from ((call, application) for application in found[:1])


def _converts(name: str) -> bool:
    last = name.rpartition(".")[2]
    is_known = operations.SYNONYMS.get(last, last) in operations.EFFECTS or name.startswith("numpy.linalg.")
    return is_known and last not in _DEFER_TO_ARRAY and not last.endswith("_like")
