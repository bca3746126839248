"""The variables, attributes, items and objects that a piece of code depends on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import libcst as cst

from mllint.domain import operations
from mllint.domain.context import Activation, Application, Frame, Site
from mllint.domain.events import Call, Write
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.rows import Trait
from mllint.domain.values import CALLABLES, Class, Container, External, Instance, Partial, ProjectModule, Value
from mllint.queries import flow
from mllint.queries.module import Module, remembered
from mllint.source import syntax
from mllint.source.tree import Tree

_MOST_PARTS = 500


class Slot(NamedTuple):
    """A variable, attribute or item."""

    owner: Frame | Value
    key: Any


def identities(owner: Frame | Value) -> list[object]:
    """Equal for owners that may be one object at run time."""
    if isinstance(owner, Frame):
        return [owner.tree.path if owner.parent is None else owner]
    if type(owner) is ProjectModule:
        return [owner.path]
    return [option.identity for option in owner.unwrapped.options]


@remembered
def _calls_by_node(module: Module) -> dict[int, list[Call]]:
    index = defaultdict(list)
    for call in module.record.calls:
        index[id(call.node)].append(call)
    return index


def calls_at(module: Module, node: cst.CSTNode | None) -> list[Call]:
    """Each time the analysis made the call that `node` spells, or one that it leads to directly."""
    return _calls_by_node(module).get(id(node), [])


@remembered
def _writes_by_slot(module: Module) -> dict[tuple[object, Any], list[Write]]:
    index = defaultdict(list)
    for write in module.record.writes:
        for identity in identities(write.owner):
            index[identity, write.key if write.kind != "mutation" else None].append(write)
    return index


def writes_to(module: Module, slot: Slot) -> list[Write]:
    """Those that may give the slot another value."""
    owner, index = slot.owner, _writes_by_slot(module)
    owners = [owner, *(owner.cls.lineage if type(owner) is Instance and owner.cls else ())]
    keys = [slot.key] if isinstance(owner, Frame) else [slot.key, None]
    return [w for one in owners for identity in identities(one) for key in keys for w in index.get((identity, key), ())]


@remembered
def _values_read(module: Module) -> dict[int, list[Value]]:
    index = defaultdict(list)
    for read in module.record.reads:
        index[id(read.node)].append(read.value)
    return index


def values_in(module: Module, slot: Slot) -> list[Value]:
    """All that the slot is seen to hold, at any time."""
    owner, key = slot
    holders: list[dict[Any, Value] | None]
    if isinstance(owner, Frame):
        holders = [owner.variables, owner.activation.arguments if owner.activation else None]
    else:
        cls = owner.cls if type(owner) is Instance else owner if type(owner) is Class else None
        items = dict(enumerate(owner.items or ())) if type(owner) is Container else None
        holders = [owner.members, owner.entries, items, *(one.frame.variables for one in (cls.lineage if cls else ()))]
    found = [holder[key] for holder in holders if holder and key in holder]
    for write in writes_to(module, slot):
        found += filter(None, [write.value, write.previous]) if write.key == key else ()
    return list(dict.fromkeys(option for value in found for option in value.unwrapped.options))


def is_immutable(value: Value) -> bool:
    """Whether no statement can change what it stands for. What a function reads is followed separately."""
    if type(value) in (External, ProjectModule, Class) or isinstance(value, CALLABLES):
        return True
    if type(value) is Value and value.role in (None, Role.PARAMETER):
        return value.library in ("python", "jax") or (value.library == "tf" and value.role is None)
    is_description = value.has(Trait.DEFINITION_ONLY) or (value.role is Role.MODEL and value.has(Trait.HAS_FIELDS))
    return is_description or value.role is Role.GRADIENT_TRANSFORMATION


def parts_of(value: Value) -> Iterator[Value]:
    """`value` and the changeable things that it holds."""
    pending = [value.unwrapped]
    seen: set[Value] = set()
    while pending and len(seen) < _MOST_PARTS:
        part = pending.pop()
        if part in seen:
            continue
        seen.add(part)
        if type(part) is Partial:
            pending += [*part.args, *part.kwargs.values()]
        if is_immutable(part):
            continue
        yield part
        held = [*(part.members or {}).values(), *(part.entries or {}).values()]
        if type(part) is Container:
            held += part.contents()
        elif type(part) is Instance:
            held += [*(part.layers or ()), *(part.inputs if part.cls is None else ())]
        elif part.op in (Op.JOIN, Op.MANY, Op.SOME_LAYERS):
            held += part.inputs
        pending += (one.unwrapped for one in held)


class Inputs:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.slots: set[Slot] = set()
        self.objects: set[Value] = set()
        """Those of which any part may be read."""
        self.values: set[Value] = set()
        """What the code's names and chains of attributes stand for."""
        self.walked: set[Value] = set()
        """Models whose parameters are collected."""

    def add_code(self, site: Site, nodes: Iterable[cst.CSTNode], *, looks_inside_wrapped: bool) -> None:
        """What `nodes` read at once, as they run beside `site`."""
        for name in (inner for node in nodes for inner in syntax.evaluated(node) if type(inner) is cst.Name):
            frame = site.context.frame.owner(name.value)
            if frame is not None and _is_read(site.tree, name):
                self.slots.add(slot := Slot(frame, name.value))
                self._follow(site.tree, name, values_in(self.module, slot), looks_inside_wrapped)

    def add_closures(self, site: Site, nodes: Iterable[cst.CSTNode]) -> None:
        """What the functions written in `nodes` read, for when the analysis did not see them run."""
        bodies = (
            inner.body
            for node in nodes
            for inner in syntax.walk(node)
            if isinstance(inner, cst.FunctionDef | cst.Lambda)
        )
        self.add_code(site, bodies, looks_inside_wrapped=True)

    def add_runs(self, call: Call, application: Application | None = None) -> None:
        """What the functions read that run during `call`. A transform sees its own arguments afresh."""
        fresh = application.tracked if application else []
        if application is not None and application.transform.python_is_static:
            fresh = [value for value in fresh if type(value) is not Instance]
        for inner in (call, *flow.between(self.module.record.calls, call.time, call.end)):
            if inner.followed is not None and inner.followed.call is inner:
                self._add_run(inner.followed, fresh)

    def _add_run(self, activation: Activation, fresh: list[Value]) -> None:
        closure = activation.function.closure
        own = closure.tree.scopes[id(activation.function.node)]
        for scope in own.descendants():
            for name, reads in scope.reads.items():
                owner, values = scope.owner(name), []
                if owner is own and (given := activation.arguments.get(name)) is not None:
                    values = [] if given.op is Op.ARGUMENT or given in fresh else list(given.options)
                elif owner and not closure.tree.contains(own.node, owner.node) and (frame := closure.owner(name)):
                    self.slots.add(slot := Slot(frame, name))
                    values = values_in(self.module, slot)
                for read in reads if values else ():
                    self._follow(closure.tree, read, values, looks_inside_wrapped=True)

    def _follow(self, tree: Tree, node: cst.CSTNode, values: list[Value], looks_inside_wrapped: bool) -> None:
        """Goes along `node.a["b"].c` for as long as each step is a slot."""
        parent = tree.parent(node)
        key = _key(parent, node)
        for value in values:
            self.values.add(value)
            if type(value) is External or value.is_constant:
                continue
            if parent is None or key is None:
                if self._is_looked_into(tree, node, looks_inside_wrapped):
                    self.objects.add(value)
            elif type(parent) is cst.Attribute and value.role is not Role.MODEL and _is_about_size(value, key):
                continue
            elif id(parent) in _walks(self.module):
                self.walked.add(value)
            elif value.is_array or (type(value) is Container and type(parent) is cst.Attribute and not value.fields):
                self.objects.add(value)
            else:
                self.slots.add(slot := Slot(value, key))
                held = values_in(self.module, slot) or _values_read(self.module).get(id(parent), [])
                unseen = [one for one in held if one.op is Op.ATTRIBUTE and not one.is_constant]
                # An unknown method sees the whole of its object.
                if not held or (unseen and self._may_be_called(tree, parent, looks_inside_wrapped)):
                    self.objects.add(value)
                self._follow(tree, parent, list(dict.fromkeys(held)), looks_inside_wrapped)

    def _is_looked_into(self, tree: Tree, node: cst.CSTNode, looks_inside_wrapped: bool) -> bool:
        parent = tree.parent(node)
        calls = calls_at(self.module, tree.parent(parent)) if type(parent) is cst.Arg else []
        if calls and all(call.followed for call in calls):
            return False  # its reads show there
        return looks_inside_wrapped or not (calls and all(map(only_wraps, calls)))

    def _may_be_called(self, tree: Tree, node: cst.CSTNode, looks_inside_wrapped: bool) -> bool:
        parent = tree.parent(node)
        call = tree.parent(parent) if type(parent) is cst.Arg else None
        is_wrapped = (
            type(call) is cst.Call and call.args[0] is parent and any(map(only_wraps, calls_at(self.module, call)))
        )
        return type(parent) is cst.Call or (is_wrapped and looks_inside_wrapped)


@remembered
def _walks(module: Module) -> set[int]:
    """The nodes such as `model.parameters` and `model.trainable_variables`."""
    return {id(getattr(walk.node, "func", walk.node)) for walk in module.operations(Op.PARAMETERS)}


def only_wraps(call: Call) -> bool:
    """Whether a library call makes a function out of a function."""
    return call.followed is None and not call.opaque and isinstance(call.result, CALLABLES)


def _is_about_size(value: Value, key: Any) -> bool:
    is_array = value.is_array or value.role in (Role.PARAMETER, Role.VARIABLE)
    return is_array and (key in operations.SIZE_ATTRIBUTES or key in operations.SIZE_METHODS)


def _is_read(tree: Tree, name: cst.Name) -> bool:
    return id(name) in tree.parents and any(read is name for read in tree.scope_of(name).reads.get(name.value, ()))


def _key(parent: cst.CSTNode | None, node: cst.CSTNode) -> Any:
    """The attribute or constant item that `parent` takes of `node`."""
    if type(parent) is cst.Attribute:
        return parent.attr.value
    if type(parent) is not cst.Subscript or parent.value is not node or len(parent.slice) != 1:
        return None
    index = getattr(parent.slice[0].slice, "value", None)
    return index.evaluated_value if isinstance(index, cst.SimpleString | cst.Integer) else None
