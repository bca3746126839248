"""Where float64 meets float32, as its user sees it: the place to edit, the names there, and the cast."""

from __future__ import annotations

from typing import NamedTuple

import libcst as cst

from mllint.api import Call, Container, Module, Op, Premise, Role, Site, Value, flow, syntax
from mllint.domain.events import Clash
from mllint.queries import purpose


class Mismatch(NamedTuple):
    site: Site
    wide: Value
    argument: cst.CSTNode | None
    """The expression at `site` that gives the float64 value."""
    clash: Clash

    @property
    def origin(self) -> Value:
        source = self.clash.way[-1]
        return source.origin or source


def at_operation(clash: Clash) -> Mismatch:
    node, call = clash.node, clash.call
    argument: cst.CSTNode | None = None
    if call is not None:
        argument = call.receiver_node if call.receiver is clash.wide else _passing(call, clash.wide)
    elif type(node) is cst.BinaryOperation:
        argument = node.left if clash.operands[:1] == (clash.wide,) else node.right
    elif type(node) is cst.AugAssign and clash.operands[:1] != (clash.wide,):
        argument = node.value
    return Mismatch(clash, clash.wide, argument, clash)


def at_model_call(module: Module, clash: Clash) -> Mismatch:
    """The outermost model call that is given the float64 value, which is where its user can cast it."""
    found = at_operation(clash)
    calls = [a.call for a in clash.stack() if purpose.is_forward(a.function) and not a.is_entry]
    is_chained = clash.call is not None and found.argument is None and clash.narrow.role is Role.MODEL
    for call in [clash.call, *calls] if clash.call and is_chained else calls:
        given = (part for value in (call.written or call).values for part in flow.spelled_out(value))
        wide = next((v for v in given if v in clash.way or (v.dtype == "float64" and v.origin is found.origin)), None)
        if wide is not None and (module.owns(call) or not module.owns(found.site)):
            found = Mismatch(call, wide, _passing(call, wide), clash)
    return found


def _passing(call: Call, value: Value) -> cst.CSTNode | None:
    """The expression that hands `value` to the call, also inside a tuple or list that is written there."""
    for holder in (call.written or call).values:
        node = call.node_of(holder)
        if holder is value:
            return node
        items = holder.items if type(holder) is Container else None
        if items and value in items and isinstance(node, cst.Tuple | cst.List) and len(node.elements) == len(items):
            return node.elements[items.index(value)].value
    return None


def name(module: Module, mismatch: Mismatch) -> str:
    """The float64 value as the code spells it here, or else by the variable that holds it."""
    variables = (write.node for write in flow.stores(module, mismatch.wide) if write.kind != "mutation")
    node = mismatch.argument or next(variables, None) or mismatch.wide.node
    return f"`{syntax.label(node)}`"


def title(mismatch: Mismatch) -> str:
    """The failing callee, or else the whole operation. A model that calls itself is named by its class."""
    site = mismatch.site
    text = syntax.label(site.node.func if type(site.node) is cst.Call else site.node)
    owner = site.activation and site.activation.function.owner
    is_itself = text.removesuffix(".forward").removesuffix(".__call__") in ("self", "super()")
    return owner.node.name.value if owner and is_itself else text


def made_as_float64(mismatch: Mismatch) -> Premise:
    origin = mismatch.origin
    call = origin.call
    if origin.op is Op.COLLATE:
        claim = "the loader batches Python floats as float64"
    elif call is not None and type(origin.node) is cst.Call:
        claim = f"`{call.title}` returns float64"
    else:
        claim = "this is computed in float64"
    return Premise(claim, mismatch.clash.way[-1].dtype == "float64" or None, at=origin)


def is_asked_for(origin: Value) -> bool:
    call = origin.call
    is_cast = origin.op in (Op.DOUBLE, Op.TO, Op.TYPE, Op.ASTYPE, Op.DOUBLE_TENSOR, Op.CAST)
    return is_cast or (call is not None and "dtype" in call.kwargs and origin.library != "numpy")


def own_cause(module: Module, mismatch: Mismatch) -> Site | None:
    """A step in this file on the way to a mismatch in another, or the call that brings two other files together."""
    own = next((part for part in (*flow.sources(mismatch.wide), mismatch.clash.narrow) if module.owns(part)), None)
    if own is None and mismatch.origin.tree is not mismatch.site.tree:
        return next((a.call for a in mismatch.site.stack() if module.owns(a.call)), None)
    return own
