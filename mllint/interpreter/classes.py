"""First-party classes and their instances."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.context import Context, Frame
from mllint.domain.events import Call
from mllint.domain.ops import Op
from mllint.domain.rows import Trait
from mllint.domain.values import CALLABLES, Class, External, Instance, Value
from mllint.interpreter import attributes, dispatch, expressions, names
from mllint.source import syntax

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_EMPTY_BASES = frozenset({"builtins.object", "abc.ABC", "abc.ABCMeta", "typing.Generic"})


def define(run: Run, node: cst.ClassDef) -> Class:
    cls, outer = Class(run, node, Op.CLASS), run.context
    tree = outer.frame.tree
    cls.frame = Frame(tree.scopes[id(node)], tree, outer.frame, outer.activation, run.time)
    cls.frame.lazy_context = outer.copy()
    cls.frame.lazy_context.frame = cls.frame
    run.class_of_frame[cls.frame] = cls

    ancestors: list[Class] = []
    cls.library_bases = []
    for argument in node.bases:
        base = expressions.evaluate(run, argument.value)
        if type(base) is Class:
            ancestors += base.lineage
            cls.library_bases += base.library_bases
            cls.has_unknown_base |= base.has_unknown_base
            cls.has_fields |= base.has_fields
        elif type(base) is not External:
            cls.has_unknown_base = True
        elif base.name not in _EMPTY_BASES:
            cls.library_bases.append(base)
            cls.has_unknown_base |= base.row is None or base.row.kind is None
    cls.library_bases = list(dict.fromkeys(cls.library_bases))
    # A shared ancestor comes after all its subclasses, as in Python's own order.
    cls.lineage = [cls, *reversed(dict.fromkeys(reversed(ancestors)))]

    for ancestor in cls.lineage[1:]:
        run.subclasses.setdefault(ancestor, []).append(cls)

    heads = [d.decorator.func if type(d.decorator) is cst.Call else d.decorator for d in node.decorators]
    decorators = [expressions.evaluate(run, head) for head in heads]
    cls.decorators = tuple(d.name or syntax.dotted(head) or "" for d, head in zip(decorators, heads, strict=True))
    cls.has_fields |= cls.has(Trait.HAS_FIELDS) or any(d.endswith("dataclass") for d in cls.decorators)
    if (kind := next((row.kind for row in cls.rows if row.kind), None)) is not None:
        cls.instance_role, cls.library = kind.role, kind.library
    if tree is run.tree:
        run.classes.append(cls)
    for written, decorator in zip(node.decorators, decorators, strict=True):
        if isinstance(decorator, CALLABLES):  # it may put the class in a registry; the name stays bound to the class
            dispatch.invoke(run, written, expressions.evaluate(run, written.decorator), [cls])
    return cls


def member(run: Run, lineage: list[Class], name: str) -> Value | None:
    for cls in lineage:
        bindings = cls.frame.scope.bindings.get(name)
        if bindings is None:
            continue
        statement = cls.frame.tree.parent(bindings[-1])
        if type(statement) is not cst.AnnAssign or (statement.value is not None and not cls.has_fields):
            return names.variable(run, cls.frame, name)
    return None


def inherited(run: Run, proxy: Value, name: str, node: cst.CSTNode) -> Value:
    """`super().name`"""
    cls, receiver = proxy.inputs
    actual = receiver.cls if type(receiver) is Instance else receiver
    lineage = actual.lineage if type(actual) is Class and cls in actual.lineage else cls.lineage  # type: ignore[attr-defined]
    found = member(run, lineage[lineage.index(cls) + 1 :], name)  # type: ignore[arg-type]
    if found is not None:
        return attributes.bind(run, found, receiver, node)
    value = Value(run, node, Op.ATTRIBUTE, (receiver,))
    value.key = name
    return value


def blank(run: Run, cls: Class, node: cst.CSTNode) -> Instance:
    instance = Instance(run, node, Op.INSTANCE)
    instance.cls, instance.role, instance.library, instance.members = cls, cls.instance_role, cls.library, {}
    return instance


def instantiate(run: Run, call: Call, cls: Class) -> Instance:
    instance = blank(run, cls, call.node)
    instance.call, instance.inputs = call, call.values
    run.libraries.describe_instance(run, instance)
    run.instances.setdefault(cls, instance)
    if (initialiser := attributes.method(run, instance, "__init__", call.node)) is not None:
        dispatch.relay(run, call, initialiser, call.args)
    elif cls.has_fields:
        _fill_fields(run, call, instance, cls)
    for hook in ("__post_init__", *cls.methods_with(Trait.CONSTRUCTOR)):
        if (method := attributes.method(run, instance, hook, call.node)) is not None:
            dispatch.invoke(run, call.node, method, [], synthetic=call.synthetic)
    return instance


def _fill_fields(run: Run, call: Call, instance: Instance, cls: Class) -> None:
    fields: dict[str, tuple[Class, cst.AnnAssign]] = {}
    for ancestor in reversed(cls.lineage):
        for name, bindings in ancestor.frame.scope.bindings.items():
            if type(statement := ancestor.frame.tree.parent(bindings[0])) is cst.AnnAssign:
                fields[name] = (ancestor, statement)
    members = instance.members = {}
    for position, (name, (ancestor, statement)) in enumerate(fields.items()):
        value = call.argument(position, name)
        has_plain_default = statement.value is not None and type(statement.value) is not cst.Call
        if value is None and has_plain_default and not call.has_unknown_arguments:
            value = names.variable(run, ancestor.frame, name)
        if value is not None:
            value.is_literal, members[name] = False, value


def example(run: Run, cls: Class) -> Instance | None:
    """An instance for code that only knows the class. This file's classes are built, with unknown arguments."""
    if cls.derives_from("typing.Protocol", "enum.Enum") or cls in run.building:
        return None
    if cls.frame.tree is not run.tree:
        return blank(run, cls, cls.node)
    known = run.examples.get(cls)
    if known is None:
        run.building.add(cls)
        outer, run.entries = run.context, run.entries + 1
        run.context = Context(cls.context.frame, run.entries)
        built = dispatch.invoke(run, cls.node, cls, [], synthetic=True)
        run.context = outer
        run.building.discard(cls)
        assert type(built) is Instance
        known = run.examples[cls] = built
    # Two parameters of one class are two objects.
    instance = blank(run, cls, cls.node)
    instance.members, instance.dtype, instance.call = dict(known.members or {}), known.dtype, known.call
    instance.context = known.context
    return instance


def load(run: Run, call: Call, cls: Value) -> Value:
    """A library's class method that builds the class with the arguments that were saved."""
    instance = dispatch.invoke(run, call.node, cls, [], synthetic=True)
    instance.op = Op.LOADED
    return instance


def replace(run: Run, call: Call, record: Instance, cls: Class) -> Instance:
    """A copy of a dataclass or named tuple with some other fields."""
    twin = blank(run, cls, call.node)
    twin.op, twin.call, twin.inputs = Op.REPLACE, call, (record, *call.values)
    twin.members = {} if call.has_unknown_arguments else {**record.copied_members(), **call.kwargs}
    return twin
