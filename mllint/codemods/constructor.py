"""Finding the place in `__init__` where a value can be built, and making an `__init__` if there is none."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import libcst as cst

from mllint.codemods import blocks, libraries, text
from mllint.codemods.classes import attribute_of, class_of, family, instance_reads, lineage, members, subclasses
from mllint.codemods.imports import qualified
from mllint.codemods.patch import Change
from mllint.codemods.references import reachable_functions
from mllint.codemods.variables import always_reaches, is_store, self_name, self_reads
from mllint.domain.rows import Trait
from mllint.source.syntax import dotted, evaluated, walk
from mllint.source.tree import Tree

_GENERATED = re.compile(r"dataclass|^attrs?\.|^pydantic\.|^enum\.|\b(NamedTuple|TypedDict)$")


class Constructor(NamedTuple):
    class_node: cst.ClassDef
    function: cst.FunctionDef | None
    self_name: str

    @property
    def statements(self) -> list[Any]:
        return blocks.statements_in(self.function.body) if self.function else []


def constructor_of(tree: Tree, method: cst.FunctionDef) -> Constructor | None:
    """The `__init__` of a method's class, if attributes added at its end would be there on every instance."""
    class_node, name = class_of(tree, method), self_name(method)
    if class_node is None or name is None or method.name.value == "__init__":
        return None
    ancestors = lineage(tree, class_node)
    marks = [
        mark for node in ancestors for mark in (*(d.decorator for d in node.decorators), *(b.value for b in node.bases))
    ]
    if any(_GENERATED.search(qualified(tree, getattr(mark, "func", mark)) or "") for mark in marks):
        return None
    if any(libraries.has(tree, mark, Trait.HAS_FIELDS) for mark in marks):
        return None
    heirs = subclasses(tree, class_node)
    if members(tree, ancestors, "__slots__") or not all(map(calls_super, members(tree, heirs, "__init__"))):
        return None
    found = members(tree, [class_node], "__init__")
    if not found:
        has_fields = any(type(statement) is cst.AnnAssign for statement in blocks.statements_in(class_node.body))
        is_mixin = any(len(heir.bases) > 1 for heir in heirs)
        if (has_fields and class_node.bases) or is_mixin or members(tree, ancestors, "__new__"):
            return None
        return Constructor(class_node, None, name)
    function = found[0]
    if len(found) > 1 or type(function) is not cst.FunctionDef or (name := self_name(function)) is None:
        return None
    return (
        None
        if any(type(node) is cst.Return for node in evaluated(function.body))
        else Constructor(class_node, function, name)
    )


def calls_super(node: cst.CSTNode) -> bool:
    return any(type(inner) is cst.Attribute and inner.attr.value == "__init__" for inner in walk(node))


def attribute_writes(tree: Tree, constructor: Constructor, name: str) -> list[cst.Name]:
    """The `self` of everything in the class's family that binds an attribute, or registers it by name."""
    found = []
    for read in instance_reads(tree, family(tree, constructor.class_node)):
        parent: Any = tree.parent(read.node)
        call = tree.parent(parent)
        first = call.args[0].value if type(call) is cst.Call and len(call.args) > 1 else None
        is_registered = type(first) is cst.SimpleString and first.raw_value == name
        if is_registered or (attribute_of(tree, read.node) == name and is_store(tree, parent)):
            found.append(read.node)
    return found


def ready_after(tree: Tree, constructor: Constructor, name: str, *, must_be_set: bool = True) -> int | None:
    """How many statements of `__init__` must run for an attribute to be final; None if it never is."""
    ancestors = lineage(tree, constructor.class_node)
    for store in tree.attribute_stores.get(name, ()):
        if dotted(store.value) not in ("self", constructor.self_name):
            return None
    statements, initializers = constructor.statements, members(tree, ancestors[1:], "__init__")
    own, is_inherited = [], False
    for write in attribute_writes(tree, constructor, name):
        method = tree.scope_of(write).node
        if method is not constructor.function and method not in initializers:
            return None
        if method is constructor.function:
            own.append(write)
        else:
            is_inherited = True
    is_set = (
        (is_inherited and (constructor.function is None or calls_super(constructor.function)))
        or any(getattr(member, "value", member) is not None for member in members(tree, ancestors, name))
        or any(always_reaches(tree, statement, own) for statement in statements)
    )
    if must_be_set and not is_set:
        return None
    # What reaches into the attribute, as `self.rows.append(row)` does, has to come first too.
    for read in self_reads(tree, constructor.function) if constructor.function else ():
        if attribute_of(tree, read.node) == name:
            is_reached = isinstance(tree.parent(tree.parent(read.node) or read.node), cst.Attribute | cst.Subscript)
            own += [read.node] if is_reached else []
    return max((i + 1 for i, s in enumerate(statements) if any(tree.contains(s, write) for write in own)), default=0)


def choose_place(tree: Tree, constructor: Constructor, ready: int, user: cst.FunctionDef) -> int | None:
    """How many statements of `__init__` go before a value that `user` needs, and that needs `ready` of them."""
    statements = constructor.statements
    ready = max([ready, *(index + 1 for index, statement in enumerate(statements) if calls_super(statement))])
    reads = self_reads(tree, constructor.function) if constructor.function else []
    for index, statement in enumerate(statements):
        if type(statement) is cst.FunctionDef:
            continue
        uses = [read.node for read in reads if tree.contains(statement, read.node)]
        is_called = any(type(tree.parent(use)) is cst.Call for use in uses)  # which may run any method
        if is_called or user in reachable_functions(tree, [statement]):
            return index if index >= ready else None
        if index >= ready and any(_may_see_all_attributes(tree, constructor, use) for use in uses):
            return index
    return len(statements)


def _may_see_all_attributes(tree: Tree, constructor: Constructor, use: cst.Name) -> bool:
    """A call of an inherited method, as in `self.to(device)`, unless it is given a name to register."""
    name, call = attribute_of(tree, use), tree.parent(tree.parent(use) or use)
    if name is None or type(call) is not cst.Call or name in tree.attribute_stores:
        return False
    is_registration = len(call.args) > 1 and type(call.args[0].value) is cst.SimpleString
    return not is_registration and not members(tree, family(tree, constructor.class_node), name)


def body_indent(tree: Tree, constructor: Constructor) -> str:
    if constructor.function:
        return blocks.indent_of(tree, constructor.statements[0])
    return blocks.indent_of(tree, _first_method(constructor)) + tree.module.default_indent


def add_statements(
    tree: Tree,
    constructor: Constructor,
    place: int,
    pieces: Sequence[blocks.Piece],
    replaced: cst.CSTNode | None = None,
) -> list[Change]:
    """Adds statements to `__init__` after `place` of its own, and removes the member `replaced`."""
    removal = blocks.remove(tree, [replaced]) if replaced else []
    if constructor.function:
        return blocks.insert(tree, constructor.statements[max(place - 1, 0)], pieces, after=place > 0) + removal
    first = _first_method(constructor)
    indent, newline = body_indent(tree, constructor), text.newline_at(tree, text.start_of(tree, first))
    bases = constructor.class_node.bases
    passed = "" if all(libraries.takes_no_arguments(tree, base.value) for base in bases) else "*args, **kwargs"
    lines = [f"super().__init__({passed})"] if bases else []
    lines += [line for piece in pieces for line in (*piece.comments, piece.code)]
    signature = ", ".join(filter(None, [constructor.self_name, passed]))
    code = (newline + indent).join([f"def __init__({signature}):", *lines])
    if first is replaced:
        start, end = blocks.top_of(tree, first), text.line_end(tree, text.end_of(tree, first))
        return [Change(start, end, blocks.indent_of(tree, first) + code)]
    return blocks.insert(tree, first, [blocks.Piece(code, is_definition=True)]) + removal


def _first_method(constructor: Constructor) -> cst.CSTNode:
    body: list[cst.CSTNode] = blocks.statements_in(constructor.class_node.body)
    return next(statement for statement in body if any(type(node) is cst.FunctionDef for node in evaluated(statement)))
