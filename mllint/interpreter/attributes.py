"""Attributes of modules, classes, instances and unknown objects."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.events import Read, Write
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.rows import Trait
from mllint.domain.values import (
    Bound,
    Class,
    Container,
    External,
    Function,
    Instance,
    Partial,
    ProjectModule,
    Transformed,
    Value,
    underlying_function,
)
from mllint.interpreter import choices, classes, dispatch, escaping, hints, modules, names, overrides
from mllint.interpreter.joins import join

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


def read(run: Run, owner: Value, name: str, node: cst.CSTNode) -> Value:
    if type(owner) is External:
        return (owner.members and owner.members.get(name)) or modules.external(run, f"{owner.name}.{name}")
    if type(owner) is ProjectModule:
        return _from_module(run, owner, name, node)
    value = (owner.members and owner.members.get(name)) or _lookup(run, owner, name, node)
    if run.context.transforms and type(node) is cst.Attribute:
        run.record.reads.append(Read(run, node, owner, name, value))
    return value


def _from_module(run: Run, module: ProjectModule, name: str, node: cst.CSTNode) -> Value:
    value = modules.member(run, module, name) or _unknown(run, module, name, node)
    frame = run.frames.get(module.path)
    if (
        frame is not None
        and run.context.activation
        and not isinstance(value, External | Function | Class | ProjectModule)
    ):
        run.record.reads.append(Read(run, node, frame, name, value))
    return value


def _lookup(run: Run, owner: Value, name: str, node: cst.CSTNode) -> Value:
    if type(owner) is Instance:
        if owner.cls is not None:
            if name == "__class__":
                return owner.cls
            if (member := classes.member(run, owner.cls.lineage, name)) is not None:
                return _concrete(run, member, owner, owner.cls, name, node)
    elif name == "__name__" and (type(owner) is Class or type(owner) is Function):
        spelled = names.literal(run, node, owner.node.name.value if type(owner) is Class else owner.name)
        spelled.is_literal = False
        return spelled
    elif type(owner) is Class:
        if (member := classes.member(run, owner.lineage, name)) is not None:
            return bind(run, member, owner, node)
        if name in owner.methods_with(Trait.BUILDS_SUBCLASS):
            return Value(run, node, Op.CHECKPOINT_LOADER, (owner,))
        if owner.library_bases:
            return modules.external(run, f"{owner.library_bases[0].name}.{name}")
    elif type(owner) is Transformed:
        if owner.function.role is Role.MODEL:
            return read(run, owner.function, name, node)
    elif type(owner) is Container and name in owner.fields and len(owner.items or ()) == len(owner.fields):
        return owner.contents()[owner.fields.index(name)]
    elif owner.op is Op.SUPER:
        return classes.inherited(run, owner, name, node)
    elif owner.op is Op.JOIN:
        alternatives = choices.open_here(run, owner)
        if all(type(option) is External or _defines(run, option, name) for option, _ in alternatives):
            return choices.apply(run, alternatives, lambda option: read(run, option, name, node))
    elif owner.op is Op.ARGUMENT:
        stored = (owner.unwrapped.members or {}).get(name)
        if stored is not None and stored.op is not Op.ATTRIBUTE:
            return stored
    return _unknown(run, owner, name, node)


def _concrete(run: Run, member: Value, owner: Value, cls: Class, name: str, node: cst.CSTNode) -> Value:
    """The bound member, or for an abstract method, the choice among its overrides."""
    is_abstract = type(member) is Function and member.binding == "instance" and overrides.is_abstract(member)
    if is_abstract and (found := overrides.of(run, cls, name)):
        return join(run, [bind(run, override, owner, node) for override in found])
    return bind(run, member, owner, node)


def _defines(run: Run, value: Value, name: str) -> bool:
    if type(value) is not Instance or value.cls is None:
        return False
    return name in (value.members or ()) or classes.member(run, value.cls.lineage, name) is not None


def _unknown(run: Run, owner: Value, name: str, node: cst.CSTNode) -> Value:
    value = Value(run, node, Op.ATTRIBUTE, (owner,))
    value.key = name
    if type(owner) is Instance and owner.cls is not None:
        hints.describe_field(run, value, owner.cls, name)
    run.libraries.describe_attribute(run, value, owner, name)
    if value.op is Op.ATTRIBUTE:
        if owner.members is None:
            owner.members = {}
        owner.members[name] = value
    return value


def bind(run: Run, member: Value, owner: Value, node: cst.CSTNode) -> Value:
    """What a class's member is when reached through an instance or the class."""
    if type(member) is not Function and type(member) is not Transformed and type(member) is not Partial:
        return member
    function = underlying_function(member)
    if (
        function is None
        or function.binding == "static"
        or (type(member) is Partial and member.op is not Op.PARTIALMETHOD)
    ):
        return member
    if function.binding == "class":
        owner = owner.cls if type(owner) is Instance and owner.cls else owner
    elif type(owner) is Class:
        return member
    bound = Bound(run, node, Op.BOUND, (owner,))
    bound.function, bound.receiver = member, owner
    if function.binding != "property":
        return bound
    value = dispatch.invoke(run, node, bound, [])
    if function.cached:
        if owner.members is None:
            owner.members = {}
        owner.members[function.name] = value
    return value


def method(run: Run, instance: Value, name: str, node: cst.CSTNode) -> Value | None:
    """The instance's bound method, if a first-party class defines it."""
    if type(instance) is not Instance or instance.cls is None:
        return None
    member = classes.member(run, instance.cls.lineage, name)
    return None if member is None else _concrete(run, member, instance, instance.cls, name, node)


def write(run: Run, owner: Value, name: str, value: Value, node: cst.CSTNode) -> None:
    if type(owner) is ProjectModule and (frame := modules.frame_of(run, owner)) is not None:
        modules.member(run, owner, name)
        names.bind_in(run, frame, name, node, value)
        return
    if type(owner) is Transformed and owner.function.role is Role.MODEL:
        owner = owner.function
    if owner.members is None:
        owner.members = {}
    event = Write(run, node, owner, name, value)
    event.kind, event.previous = "attribute", owner.members.get(name)
    run.record.writes.append(event)
    escaping.note_store(run, event)
    run.libraries.note_attribute_write(run, event, owner)
    member = classes.member(run, owner.cls.lineage, name) if type(owner) is Instance and owner.cls else None
    if type(member) is Function and member.setter is not None:
        dispatch.invoke(run, node, member.setter, [owner, value])
        return
    if value.constant is None:  # a placeholder for what a subclass or a later call sets
        value = Value(run, node, Op.ATTRIBUTE, (owner,))
        value.key, value.constant = name, None
    if not owner.is_array:
        run.store(owner.members, name, value, owner.holder.time)
