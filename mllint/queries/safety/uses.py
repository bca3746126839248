"""Every place that uses a value whose type a fix would change."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import libcst as cst

from mllint.domain import operations
from mllint.domain.events import Call
from mllint.domain.values import Function
from mllint.queries.module import Module, remembered
from mllint.queries.safety.inputs import calls_at
from mllint.source import syntax
from mllint.source.tree import Tree

_STATIC_OPTIONS = frozenset({"axis", "shape", "length", "num", "num_classes", "k", "step"})
_CHANGE_SHAPE = (operations.Effect.FACTORY, operations.Effect.RESHAPE, operations.Effect.SPLIT, operations.Effect.OTHER)


class Use(NamedTuple):
    tree: Tree
    node: cst.CSTNode

    @property
    def parent(self) -> Any:
        return self.tree.parent(self.node)

    @property
    def attribute(self) -> str | None:
        """`a` in `use.a`."""
        return self.parent.attr.value if type(self.parent) is cst.Attribute else None

    @property
    def call(self) -> cst.Call | None:
        """The call that it is an argument of."""
        call = self.tree.parent(self.parent) if type(self.parent) is cst.Arg else None
        return call if type(call) is cst.Call else None

    @property
    def callee(self) -> str | None:
        return syntax.dotted(self.call.func) if self.call else None

    @property
    def is_indexed(self) -> bool:
        return type(self.parent) is cst.Subscript and self.parent.value is self.node

    @property
    def is_iterated(self) -> bool:
        is_spread = type(self.parent) is cst.StarredElement or getattr(self.parent, "star", "") == "*"
        return is_spread or getattr(self.parent, "iter", None) is self.node

    @property
    def is_tested(self) -> bool:
        is_negated = type(self.parent) is cst.UnaryOperation and type(self.parent.operator) is cst.Not
        return (
            is_negated or type(self.parent) is cst.BooleanOperation or getattr(self.parent, "test", None) is self.node
        )

    @property
    def is_operand(self) -> bool:
        return isinstance(self.parent, cst.BinaryOperation | cst.UnaryOperation) and not self.is_tested


def of(
    module: Module, tree: Tree, nodes: Iterable[cst.CSTNode], through: Callable[[Use], bool] = lambda _: False
) -> Iterator[Use]:
    """Where the expressions end up, by way of variables, attributes, arguments and results.

    The record holds only the paths that the analysis took, and a crash can wait on any, so this goes by the text and
    asks the record only where each call leads. Where `through` holds of a use, the expression around it is followed.
    """
    pending = [Use(tree, node) for node in nodes]
    seen = {id(use.node) for use in pending}
    while pending:
        use = pending.pop()
        onward = _onward(module, use)
        if onward is None:
            yield use
            onward = [Use(use.tree, use.call or use.parent)] if through(use) else []
        pending += [later for later in onward if id(later.node) not in seen]
        seen.update(id(later.node) for later in onward)


def of_attribute(module: Module, tree: Tree, name: str) -> list[Use]:
    """The reads of `something.name` in the checked file."""
    return [Use(tree, node) for node in _attribute_reads(module).get(name, ())] if tree is module.tree else []


def work_as_array(module: Module, tree: Tree, nodes: Iterable[cst.CSTNode], *, is_traced: bool = True) -> bool:
    """Whether all that is done with these values can be done with an array in their place."""
    found = of(module, tree, nodes, _stays_array)
    if not is_traced:
        return not any((use.callee or "").startswith(("json.", "hash")) or _is_key(use) for use in found)
    return all(_suits_array(module, use) for use in found)


def _is_key(use: Use) -> bool:
    return type(use.parent) is cst.Index or getattr(use.parent, "key", None) is use.node


def _stays_array(use: Use) -> bool:
    return use.is_operand or use.is_indexed or isinstance(use.parent, cst.Comparison | cst.ComparisonTarget)


def _suits_array(module: Module, use: Use) -> bool:
    if use.call is not None:
        keyword = use.parent.keyword.value if use.parent.keyword else None
        calls = calls_at(module, use.call)
        is_first = use.call.args[0] is use.parent
        return keyword not in _STATIC_OPTIONS and bool(calls) and all(_takes_array(c, is_first) for c in calls)
    if use.attribute is not None:
        names = (operations.EFFECTS, operations.SIZE_ATTRIBUTES, ("T", "at", "items", "keys", "values"))
        return any(use.attribute in known for known in names) and use.attribute not in ("numpy", "append")
    if type(use.parent) is cst.Element:
        holder = use.tree.parent(use.parent)
        return holder is not None and work_as_array(module, use.tree, [holder])
    kinds = (cst.Return, cst.Lambda, cst.AugAssign, cst.ComparisonTarget, cst.DictElement, cst.Expr)
    return _stays_array(use) or isinstance(use.parent, kinds) or use.is_iterated


def _takes_array(call: Call, is_first: bool) -> bool:
    if call.name.startswith("builtins."):
        return call.name in ("builtins.abs", "builtins.len", "builtins.sum", "builtins.zip", "builtins.pow")
    if call.name.startswith(("numpy.", "math.", "scipy.")) or (call.opaque and call.name):
        return False
    effect = operations.EFFECTS.get(call.result.op)
    if effect in _CHANGE_SHAPE or effect is operations.Effect.REDUCE:  # the rest are sizes and axes
        return is_first and call.receiver is None and effect is not operations.Effect.FACTORY
    return True


@remembered
def _attribute_reads(module: Module) -> dict[str, list[cst.CSTNode]]:
    index: dict[str, list[cst.CSTNode]] = {}
    stores = {id(store) for found in module.tree.attribute_stores.values() for store in found}
    for node in syntax.walk(module.tree.module):
        if type(node) is cst.Attribute and id(node) not in stores and id(node) in module.tree.parents:
            index.setdefault(node.attr.value, []).append(node)
    return index


@remembered
def _callers(module: Module) -> dict[int, list[Use]]:
    index: dict[int, list[Use]] = {}
    for activation in module.record.activations:
        if not activation.is_entry and activation.call.traced_by is None:
            index.setdefault(id(activation.function.node), []).append(Use(activation.call.tree, activation.call.node))
    return index


def _onward(module: Module, use: Use) -> list[Use] | None:
    """The places that get the very same value from this one; None where it is used instead."""
    tree, parent = use.tree, use.parent
    if type(parent) is cst.IfExp and parent.test is not use.node:
        return [Use(tree, parent)]
    if isinstance(parent, cst.Assign | cst.AnnAssign):
        targets = [target.target for target in parent.targets] if type(parent) is cst.Assign else [parent.target]  # type: ignore[union-attr]
        found = [_reads_of(module, tree, target) for target in targets]
        return None if None in found else [read for reads in found for read in reads or ()]
    if type(parent) is cst.Return:
        return _callers(module).get(id(tree.enclosing(parent, cst.FunctionDef)))
    if use.call is not None and not parent.star:
        runs = [call.followed for call in calls_at(module, use.call) if call.followed and call.followed.call is call]
        found = [_parameter_reads(use, run.function, run.call) for run in runs]
        return None if not found or None in found else [read for reads in found for read in reads or ()]
    return None


def _reads_of(module: Module, tree: Tree, target: cst.CSTNode) -> list[Use] | None:
    if type(target) is cst.Attribute:
        return of_attribute(module, tree, target.attr.value)
    owner = tree.scope_of(target).owner(target.value) if type(target) is cst.Name else None
    return [Use(tree, read) for read in owner.uses(target.value)] if owner and type(target) is cst.Name else None


def _parameter_reads(use: Use, function: Function, call: Call) -> list[Use] | None:
    tree, argument = function.closure.tree, use.parent
    scope = tree.scopes[id(function.node)]
    if argument.keyword is not None:
        name = argument.keyword.value
    elif use.call is None or call.written is None or any(other.star == "*" for other in use.call.args):
        return None
    else:  # bound and partial arguments come first
        position = use.call.args.index(argument) + len(call.args) - len(call.written.args)
        name = next((p.name.value for p in syntax.parameters(function.node)[position : position + 1]), "")
    return [Use(tree, read) for read in scope.uses(name)] if name in scope.bindings else None
