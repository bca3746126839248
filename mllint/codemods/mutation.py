"""Where the things that code reads are rebound or visibly changed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import libcst as cst

from mllint.codemods.classes import attribute_of, class_of, family, instance_reads, members
from mllint.codemods.variables import (
    Read,
    assignment_of,
    free_reads,
    is_import,
    is_store,
    loops_around,
    method_of_self,
    self_reads,
)
from mllint.source.syntax import dotted, walk
from mllint.source.tree import Tree

Path = tuple[str, ...]

REGISTRARS = frozenset({"register_buffer", "register_parameter", "register_module", "add_module"})
_CHANGING_METHODS = frozenset({"pop", "popitem", "popleft", "setdefault", "load_state_dict", "set_weights"})
# Names such as `update` are also those of pure functions, whose result is then used.
_CHANGING_WHEN_DISCARDED = frozenset(
    "add append appendleft clear discard extend fill insert put remove resize reverse sort update".split()  # noqa: SIM905
)
_CHANGING_FUNCTIONS = frozenset({"next", "shuffle", "copyto", "heappush", "heappop"})


def captured_reads(tree: Tree, nodes: list[cst.CSTNode]) -> list[Read]:
    """What the nodes read from outside themselves, directly or in the functions that they can call."""
    reads = [read for node in nodes for read in free_reads(tree, node)]
    for function in reachable_functions(tree, nodes):
        reads += [read._replace(is_deferred=True) for read in _reads_of(tree, function)]
    return reads


def reachable_functions(tree: Tree, nodes: Iterable[cst.CSTNode], *, classes: bool = False) -> list[cst.CSTNode]:
    """The definitions and lambdas of this file that the nodes mention, and those that these mention."""
    found: list[cst.CSTNode] = []
    seen: set[int] = set()
    looked_up: set[tuple[int, str, str | None, bool]] = set()
    pending = [(node, True) for node in nodes]
    while pending:
        node, runs = pending.pop()
        for read in _reads_of(tree, node):
            # In the value of an earlier assignment a call is over, and only a function that it returned lives on.
            is_over = not runs and not read.is_deferred and type(tree.parent(read.node)) is cst.Call
            key = (id(read.owner), read.node.value, attribute_of(tree, read.node), is_over)
            if key in looked_up:
                continue
            looked_up.add(key)
            for source in _sources(tree, read):
                if id(source) in seen or (type(source) is cst.ClassDef and not classes):
                    continue
                if isinstance(source, cst.FunctionDef | cst.ClassDef):
                    if is_over and not classes and not any(s.is_function for s in tree.scopes[id(source)].children):
                        continue
                    found.append(source)
                else:
                    found += [inner for inner in walk(source) if type(inner) is cst.Lambda]
                seen.add(id(source))
                pending.append((source, isinstance(source, cst.FunctionDef | cst.ClassDef)))
    return found


def writes_to(tree: Tree, read: Read) -> list[cst.Name]:
    """The bindings of a variable, and the uses of it that change the part being read."""
    if read.owner is None:
        return []
    path = _path(tree, read.node)[0]
    if method := method_of_self(tree, read):
        classes = family(tree, class_of(tree, method))
        uses = [other.node for other in instance_reads(tree, classes)]
        if not path:
            return [use for use in uses if changed_path(tree, use) is not None]
        path = path[: max(1, len(path) - 1)]
    else:
        uses = read.owner.uses(read.node.value)
        # The last attribute may be a method, which sees the whole of its object.
        path = path if is_import(tree, read) else path[:-1]
    changes = [use for use in uses if _overlaps(changed_path(tree, use), path)]
    return changes if method else [*read.bindings, *changes]


def is_settled(tree: Tree, read: Read) -> bool:
    """Whether a variable of an outer scope keeps the first value that it gets."""
    writes = writes_to(tree, read)
    if is_import(tree, read):
        return len(writes) == len(read.bindings)
    return len(writes) <= 1 and all(tree.scope_of(w) is read.owner and not loops_around(tree, w) for w in writes)


def changed_path(tree: Tree, use: cst.Name) -> Path | None:
    """The attributes that lead from a variable to the part that this use of it changes; None if it only reads."""
    path, top = _path(tree, use)
    parent: Any = tree.parent(top)
    if top is not use and is_store(tree, top):
        return path
    if type(parent) is cst.Call and type(top) is cst.Attribute:
        method = top.attr.value
        receiver = path[:-1] if dotted(top) else path
        if method in REGISTRARS:
            return receiver + _literal_name(parent.args[:1])
        is_discarded = type(tree.parent(parent)) is cst.Expr
        # Traced code tracks its own `Variable.assign`.
        is_assign = method.startswith("assign") and not _is_in_closure(tree, use)
        if method in _CHANGING_METHODS or _is_in_place(method) or is_assign:
            return receiver
        return receiver if is_discarded and method in _CHANGING_WHEN_DISCARDED else None
    call = tree.parent(parent) if type(parent) is cst.Arg else None
    if type(call) is cst.Call:
        function = (dotted(call.func) or "").rpartition(".")[2]
        if parent.keyword is not None:
            return path if parent.keyword.value == "out" else None
        if call.args[0] is parent and function in ("setattr", "delattr"):
            return path + _literal_name(call.args[1:2])
        if call.args[0] is parent and (function in _CHANGING_FUNCTIONS or _is_in_place(function)):
            return path
    return None


def _is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__") and not name.startswith("clip_grad")


def _is_in_closure(tree: Tree, use: cst.Name) -> bool:
    scope = tree.scope_of(use)
    return scope.is_function and scope.owner(use.value) is not scope


def _literal_name(arguments: Any) -> Path:
    return tuple(arg.value.raw_value for arg in arguments if type(arg.value) is cst.SimpleString)


def _overlaps(changed: Path | None, read: Path) -> bool:
    return changed is not None and changed[: len(read)] == read[: len(changed)]


def _path(tree: Tree, name: cst.Name) -> tuple[Path, cst.CSTNode]:
    """For `name.a.b[0].c`, the attributes before the first subscript, and the whole expression."""
    path: list[str] = []
    top: cst.CSTNode = name
    is_plain = True
    while isinstance(parent := tree.parent(top), cst.Attribute | cst.Subscript):
        is_plain &= type(parent) is cst.Attribute
        if is_plain and type(parent) is cst.Attribute:
            path.append(parent.attr.value)
        top = parent
    return tuple(path), top


def _reads_of(tree: Tree, node: cst.CSTNode) -> list[Read]:
    return free_reads(tree, node) + (self_reads(tree, node) if type(node) is cst.FunctionDef else [])


def _sources(tree: Tree, read: Read) -> list[cst.CSTNode]:
    """The definitions and assigned values that a variable, or an attribute of `self`, can hold."""
    if method := method_of_self(tree, read):
        name = attribute_of(tree, read.node)
        if name is None:
            return []
        statements = members(tree, family(tree, class_of(tree, method)), name)
        statements += filter(None, (assignment_of(tree, store) for store in tree.attribute_stores.get(name, ())))
    else:
        statements = [tree.statement(name) for name in read.bindings if type(tree.parent(name)) is not cst.Param]
    sources: list[Any] = [s.value if isinstance(s, cst.Assign | cst.AnnAssign) else s for s in statements]
    return [source for source in sources if isinstance(source, cst.BaseExpression | cst.FunctionDef | cst.ClassDef)]
