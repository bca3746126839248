"""The fix that the float64 rules share."""

import re

import libcst as cst

from mllint.api import Module, Op, Patch, Role, Safety, Value, codemods, flow
from mllint.domain.events import Clash
from mllint.queries.module import remembered
from mllint.queries.safety import failures, inputs, outside

from ._mismatches import Mismatch

_BOUNDARIES = (Op.FROM_NUMPY, Op.TENSOR, Op.AS_TENSOR, Op.ASARRAY)
_CASTS = {
    "torch": "{0}.float()",
    "tf": "<tensorflow.cast>({0}, <tensorflow.float32>)",
    "jax": '{0}.astype("float32")',
    "numpy": '{0}.astype("float32")',
}
_WIDENS = r"\.double\(\)|torch\.(float64|double)\b"
_SWITCHES = re.compile(r"set_default_(dtype|tensor_type)|set_floatx|precision\W+64")


def cast(module: Module, mismatch: Mismatch) -> Patch | None:
    template = _CASTS.get(mismatch.wide.library or "")
    if template is None or _works_in_float64_too(module, mismatch) or failures.is_expected_to_raise(mismatch.clash):
        return None
    boundary = sole_boundary(module, mismatch)
    if boundary is not None and not _is_always_rejected(module, boundary):
        boundary = None
    node = boundary.node if boundary else mismatch.argument
    if node is None:
        return None
    safety = Safety.SAFE if only_fails(module, mismatch) else Safety.UNSAFE
    return codemods.rewrite((boundary or mismatch.site).tree, node, template, title="Cast to float32", safety=safety)


def only_fails(module: Module, mismatch: Mismatch) -> bool:
    """Whether every run of this place must crash, with nothing to catch that, so that a cast changes no result."""
    clash = mismatch.clash
    # A caller that is out of sight may make the model, or the default dtype, float64.
    if not clash.raises or not _sees_all_callers(module, clash) or _has_switch(module):
        return False
    if any(option.dtype not in ("float64", "float32") for value in clash.way[-2:] for option in value.options):
        return False
    if clash.narrow.role is Role.MODEL and module.escapes.first(clash.narrow, before=clash) is not None:
        return False
    runs = _runs(module, mismatch)
    return all(found is not None and not failures.may_be_caught(found) for _, found in runs)


def _sees_all_callers(module: Module, clash: Clash) -> bool:
    """The file runs it; or a function of a lone script does, with a model that it builds itself."""
    if outside.may_be_imported(module):
        return False
    entry = next((run for run in clash.stack() if run.is_entry), None)
    if entry is None or clash.context.entry == 0:  # a trainer's call of a hook is made up, but it is the file's own
        return True
    is_own = [run for run in clash.narrow.stack() if run.is_entry] == [entry] and entry.receiver is None
    return is_own and (clash.narrow.role is Role.MODEL or not entry.arguments) and not outside.is_in_package(module)


@remembered
def _has_switch(module: Module) -> bool:
    """Whether anything is seen to make models or new tensors float64."""
    is_set = any(_SWITCHES.search(text) for text in (module.tree.text, *outside.imported(module)))
    casts = (
        call for call in module.method_calls("double", "to", "type") if call.receiver and not call.receiver.is_array
    )
    return is_set or any(call.method == "double" or any(map(_may_mean_float64, call.values)) for call in casts)


def _may_mean_float64(option: Value) -> bool:
    """A dtype, or a tensor whose dtype is taken. A device is passed the same way."""
    return any(
        "dtype" in str(part.key) or part.name.endswith(("64", "double", "DoubleTensor")) for part in option.options
    )


def _runs(module: Module, mismatch: Mismatch) -> list[tuple[tuple[Value, ...], Clash | None]]:
    """For each path that reaches the place: what it is given there, and its clash if it has one."""
    site, clashes = mismatch.site, module.record.clashes
    calls = [call for call in inputs.calls_at(module, site.node) if call.written is call]
    spans = [(call.values, call.time - 1, call.end) for call in calls]
    if not calls and site.activation is not None:  # an operator
        runs = (run for run in module.record.activations if run.function.node is site.activation.function.node)
        spans = [(tuple(run.arguments.values()), run.start, run.end) for run in runs]
    found = [(given, next(iter(flow.between(clashes, start, end)), None)) for given, start, end in spans]
    return found or [((), mismatch.clash)]


def _works_in_float64_too(module: Module, mismatch: Mismatch) -> bool:
    """For an importer, or on another path, the place may take float64, and would refuse float32."""
    if outside.is_spelled(module, _WIDENS):
        return True
    function = mismatch.site.activation
    is_given = function is not None and not mismatch.clash.narrow.is_within(function)
    if function is not None and is_given and outside.is_spelled(module, rf"\b{re.escape(function.name)}\("):
        return True  # with a model of its own, which is out of sight
    others = (given for given, clash in _runs(module, mismatch) if clash is None)
    return any(value.dtype == "float64" for given in others for value in given)


def _is_always_rejected(module: Module, boundary: Value) -> bool:
    """A helper that leaves NumPy may also serve code that wants float64."""
    rejected = {clash.way[-1].origin for clash in module.record.clashes}
    return all(call.result.origin in rejected for call in inputs.calls_at(module, boundary.node))


def sole_boundary(module: Module, mismatch: Mismatch) -> Value | None:
    """Where the value left NumPy, if that is in this file and the failing call is its only use."""
    wide = mismatch.wide
    if wide.op not in _BOUNDARIES or wide.library != "torch" or not module.owns(wide) or flow.is_kept(module, wide):
        return None
    on_the_way = {activation.call.written for activation in mismatch.clash.stack()} | {
        getattr(mismatch.site, "written", None),
        mismatch.clash.call and mismatch.clash.call.written,
    }
    if any(call not in on_the_way for call in flow.passed_to(module, wide)):
        return None
    names = [w.node for w in flow.stores(module, wide)]
    scopes = [(wide.tree.scope_of(name), name.value) for name in names if type(name) is cst.Name]
    scopes += [
        (a.function.closure.tree.scopes[id(a.function.node)], name)
        for a in mismatch.site.stack()
        for name, value in a.arguments.items()
        if value is wide
    ]
    is_single = all(len((scope.owner(name) or scope).uses(name)) == 1 for scope, name in scopes)
    return wide if is_single and len(names) <= 1 else None
