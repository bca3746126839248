"""Where float64 meets float32."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from mllint.domain import operations
from mllint.domain.context import Site
from mllint.domain.events import Call, Clash
from mllint.domain.kinds import Role
from mllint.domain.operations import Effect
from mllint.domain.ops import Op
from mllint.domain.values import Value
from mllint.queries import flow, gradients, liveness, purpose
from mllint.queries.module import Module
from mllint.source import syntax

_BOUNDARIES = (Op.FROM_NUMPY, Op.TENSOR, Op.AS_TENSOR, Op.ASARRAY)


class Mismatch(NamedTuple):
    site: Site
    wide: Value
    argument: cst.CSTNode | None
    """The expression at `site` that gives the float64 value."""
    clash: Clash

    @property
    def origin(self) -> Value:
        return self.wide.origin or self.wide


def _operand_node(clash: Clash) -> cst.CSTNode | None:
    node, call = clash.node, clash.call
    if call is not None:
        return call.receiver_node if call.receiver is clash.wide else call.node_of(clash.wide)
    is_left = clash.operands[:1] == (clash.wide,)
    if type(node) is cst.BinaryOperation:
        return node.left if is_left else node.right
    return node.value if type(node) is cst.AugAssign and not is_left else None


def _at_model_call(module: Module, clash: Clash) -> Mismatch:
    """The outermost model call that is given the float64 value, which is where its user can cast it."""
    found = Mismatch(clash, clash.wide, _operand_node(clash), clash)
    calls: list[Call] = [a.call for a in clash.stack() if purpose.is_forward(a.function) and not a.is_entry]
    for call in calls:
        written = call.written or call
        wide = next((v for v in written.values if v.dtype == "float64" and v.origin is clash.wide.origin), None)
        if wide is not None and (module.owns(call) or not module.owns(found.site)):
            found = Mismatch(call, wide, written.node_of(wide), clash)
    return found


def rejected(module: Module) -> Iterator[Mismatch]:
    mismatches = (_at_model_call(module, clash) for clash in module.record.clashes if clash.raises)
    return (
        mismatch for mismatch in mismatches if not _is_meant_to_fail(mismatch.site) and not _expects_double(mismatch)
    )


def _expects_double(mismatch: Mismatch) -> bool:
    """The code asks for float64, and the other side is float32 only as long as a caller's unknown tensor is."""
    narrow = mismatch.clash.narrow
    if narrow.role is Role.MODEL or not _is_asked_for(mismatch.origin):
        return False
    parts = flow.sources(narrow, stop=lambda part: operations.EFFECTS.get(part.op) is Effect.CAST)
    return any(part.op is Op.PARAMETER and part.dtype is None for part in parts)


def _is_meant_to_fail(site: Site) -> bool:
    """`try: a + b`, with the result unused, is there to show the error."""
    statement, attempt = site.tree.parent(site.node), site.tree.enclosing(site.node, cst.Try)
    if type(statement) is not cst.Expr or attempt is None or not attempt.handlers:
        return False
    return len(attempt.body.body) == 1 and attempt.body.body[0] in (statement, site.tree.parent(statement))


def widened(module: Module) -> Iterator[Mismatch]:
    """Silent promotions of a float32 computation, metrics and loss targets aside."""
    failing = {clash.wide.origin for clash in module.record.clashes if clash.raises}
    casts = module.operations(Op.FLOAT, Op.TO, Op.TYPE, Op.TYPE_AS, Op.ASTYPE)
    for clash in module.record.clashes:
        if clash.result is None or clash.wide.origin in failing or _is_asked_for(clash.wide.origin or clash.wide):
            continue
        is_undone = any(cast.inputs[:1] == (clash.result,) and cast.dtype != "float64" for cast in casts)
        if not is_undone and not _is_residual(module, clash) and not _is_metric(module, clash):
            yield Mismatch(clash, clash.wide, _operand_node(clash), clash)


def _is_asked_for(origin: Value) -> bool:
    call = origin.call
    is_cast = origin.op in (Op.DOUBLE, Op.TO, Op.TYPE, Op.ASTYPE, Op.DOUBLE_TENSOR, Op.CAST)
    return is_cast or (call is not None and "dtype" in call.kwargs and origin.library != "numpy")


def _is_residual(module: Module, clash: Clash) -> bool:
    """`prediction - target`: a float64 target works, and only the loss is wider for it."""
    if clash.result is None or clash.result.op is not Op.SUBTRACT or not liveness.is_live(module, clash.narrow):
        return False
    return not any(purpose.is_forward(activation.function) for activation in clash.stack())


def _is_metric(module: Module, clash: Clash) -> bool:
    functions = [activation.function for activation in clash.stack()]
    if any(map(purpose.is_forward, functions)) or (clash.result and gradients.reaches_loss(module, clash.result)):
        return False
    drawn = (value for call in module.calls_under("matplotlib.") for value in call.values)
    if clash.result is not None and any(flow.depends_on(value, clash.result) for value in drawn):
        return True
    is_score = clash.context.no_grad and clash.result is not None and clash.result.op is Op.SUBTRACT
    return is_score or any(map(purpose.is_evaluation, functions))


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


def only_fails(module: Module, mismatch: Mismatch) -> bool:
    """Whether no run of this place could have worked in float64, so that a cast changes no result."""
    switches = module.method_calls("double") + module.calls_to(
        "torch.set_default_dtype", "torch.set_default_tensor_type"
    )
    return not switches and not any(
        activation.is_entry and activation.arguments and mismatch.clash.narrow.role is not Role.MODEL
        for activation in mismatch.site.stack()
    )


def title(mismatch: Mismatch) -> str:
    """The failing callee, or else the whole operation."""
    node = mismatch.site.node
    return syntax.label(node.func if type(node) is cst.Call else node)


def own_cause(module: Module, mismatch: Mismatch) -> Site | None:
    """A step in this file on the way to a mismatch in another."""
    return next((part for part in (*flow.sources(mismatch.wide), mismatch.clash.narrow) if module.owns(part)), None)
