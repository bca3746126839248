"""Whether code can raise when it runs at another time, and whether anything would catch that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst

from mllint.domain.context import Loop, Site
from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import CALLABLES, Container, External, Instance, Value
from mllint.queries.module import Module
from mllint.queries.safety.inputs import Inputs, calls_at, only_wraps, values_in
from mllint.source import syntax
from mllint.source.scope import COMPREHENSIONS
from mllint.source.tree import Tree

_MAY_RAISE = (cst.Subscript, cst.BinaryOperation, cst.Comparison, cst.StarredElement, *COMPREHENSIONS)
_BRANCHES = (cst.If, cst.IfExp, cst.BooleanOperation, cst.Match)
_JUMPS = (cst.Break, cst.Continue, cst.Return, cst.Raise, cst.Assert)


def cannot_fail(module: Module, site: Site, nodes: Sequence[cst.CSTNode], inputs: Inputs) -> bool:
    """Whether the code only wraps known functions or walks known models, and reads names that are surely bound."""
    for node in (inner for moved in nodes for inner in syntax.evaluated(moved)):
        if isinstance(node, _MAY_RAISE) or (type(node) is cst.Arg and node.star):
            return False
        if type(node) is cst.Decorator and not calls_at(module, node):
            return False
        if not all(_is_harmless(call) for call in calls_at(module, node)):
            return False
    for slot in inputs.slots:
        values = values_in(module, slot)
        if isinstance(slot.owner, Value):
            if not values or any(value.op is Op.ATTRIBUTE for value in values):
                return False
        elif not _is_surely_bound(site, slot.owner.scope.bindings[slot.key], slot.owner.tree):
            return False
    return True


def may_be_missing(inputs: Inputs) -> bool:
    """Whether something that the code reads is None on some path, or for a caller that leaves it out."""
    return any(value.constant is None or _defaults_to_none(value) for value in inputs.values)


def is_skippable(tree: Tree, node: cst.CSTNode, region: cst.CSTNode) -> bool:
    """Whether a run of `region` can pass `node` by, or catch what it raises. Loops that never turn aside.

    This asks the text, since the analysis drops the branches that it can decide and keeps no guard for a `raise`.
    """
    child = node
    for outer in tree.ancestors(node):
        if child is region:
            break
        is_first = child is getattr(outer, "test", None) or child is getattr(outer, "left", None)
        if (isinstance(outer, _BRANCHES) and not is_first) or isinstance(outer, cst.Else | cst.Try | cst.TryStar):
            return True
        is_inside = isinstance(outer, cst.BaseComp) and not tree.contains(outer.for_in.iter, node)
        if is_inside and any(type(part) is cst.CompIf for part in syntax.walk(outer)):
            return True
        if isinstance(outer, cst.IndentedBlock | cst.SimpleStatementSuite):
            lines: list[cst.CSTNode] = list(outer.body)
            earlier = (inner for line in lines[: lines.index(child)] for inner in syntax.evaluated(line))
            if any(isinstance(inner, _JUMPS) for inner in earlier):
                return True
        child = outer
    return False


def surely_turns(loop: Loop) -> bool:
    if type(loop.node) is cst.While:
        return syntax.dotted(loop.node.test) == "True"
    source = loop.iterable
    if source is None or type(loop.node) is cst.GeneratorExp:
        return False
    if source.op is Op.RANGE and source.inputs and all(type(bound.constant) is int for bound in source.inputs):
        bounds = [bound.constant for bound in source.inputs]
        return bounds[2:] != [0] and len(bounds) <= 3 and bool(range(*bounds))
    return type(source) is Container and source.kind in ("list", "tuple") and bool(source.items)


def may_be_caught(site: Site) -> bool:
    """Whether a handler or an unknown context manager is around `site`, here or in a caller."""
    return site.context.in_unknown_manager or any(
        bool(outer.handlers) if isinstance(outer, cst.Try | cst.TryStar) else _expects_errors(outer)
        for outer in _surroundings(site)
    )


def is_expected_to_raise(site: Site) -> bool:
    return any(map(_expects_errors, _surroundings(site)))


def _surroundings(site: Site) -> Iterator[cst.CSTNode]:
    for place in (site, *(activation.call for activation in site.stack())):
        yield from place.tree.ancestors(place.node)


def _expects_errors(node: cst.CSTNode) -> bool:
    managers = " ".join(syntax.code(item.item).lower() for item in node.items) if type(node) is cst.With else ""
    return "raises" in managers or "suppress" in managers


def _is_harmless(call: Call) -> bool:
    if call.result.op is Op.PARAMETERS:
        return type(call.receiver) is Instance and call.receiver.role is Role.MODEL
    return only_wraps(call) and all(
        isinstance(option, (*CALLABLES, External)) or (type(option) is Instance and option.role is Role.MODEL)
        for value in call.args[:1]
        for option in value.options
    )


def _defaults_to_none(value: Value) -> bool:
    default = getattr(value.node, "default", None) if value.op is Op.PARAMETER else None
    return value.default_constant is None or syntax.dotted(default) == "None"


def _is_surely_bound(site: Site, bindings: list[cst.Name], tree: Tree) -> bool:
    """Whether one binding is in a block that also holds `site`, or at the top level of its scope."""
    for binding in bindings:
        block = tree.enclosing(binding, cst.IndentedBlock, cst.SimpleStatementSuite, cst.Module)
        if block is None or type(tree.parent(binding)) is cst.Param or tree.contains(block, site.node):
            return True
    return False
