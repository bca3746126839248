"""Small read-only helpers over libcst nodes.

Nodes are compared with `type(node) is` and keyed by `id(node)` on hot paths: libcst's abstract base classes and
its hashing are both slow.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import libcst as cst

_LAYOUT_FIELDS = frozenset(
    "lpar rpar lbracket rbracket lbrace rbrace comma semicolon dot equal star colon first_colon second_colon operator "  # noqa: SIM905
    "leading_lines lines_after_decorators trailing_whitespace header footer indent asynchronous newline start end "
    "conversion encoding default_indent default_newline has_trailing_newline posonly_ind relative keyword attr".split()
)
_LEAVES = (cst.Name, cst.Integer, cst.Float, cst.Imaginary, cst.SimpleString, cst.FormattedStringText)


class _MeaningfulFields(dict[type, tuple[str, ...]]):
    def __missing__(self, kind: type) -> tuple[str, ...]:
        fields: tuple[str, ...] = ()
        if kind not in _LEAVES and dataclasses.is_dataclass(kind):
            names = (field.name for field in dataclasses.fields(kind))
            fields = tuple(name for name in names if name not in _LAYOUT_FIELDS and "whitespace" not in name)
        self[kind] = fields
        return fields


FIELDS = _MeaningfulFields()
"""For each node type, the fields that can hold code, as opposed to layout and labels."""

LOOPS = frozenset({cst.For, cst.While})


def children(node: cst.CSTNode) -> list[cst.CSTNode]:
    found: list[Any] = []
    for field in FIELDS[type(node)]:
        child = getattr(node, field)
        if type(child) is tuple or type(child) is list:
            found.extend(child)
        elif isinstance(child, cst.CSTNode):
            found.append(child)
    return found


def walk(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """`node` and the code inside it. Attribute and keyword labels are left out, so each Name is a variable."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(children(node)))


def dotted(node: cst.CSTNode | None) -> str | None:
    """`a.b.c` for a chain of attributes on a name."""
    parts = []
    while type(node) is cst.Attribute:
        parts.append(node.attr.value)
        node = node.value
    return ".".join([node.value, *reversed(parts)]) if type(node) is cst.Name else None


def root(node: cst.CSTNode) -> cst.CSTNode:
    """`a` in `a.b[0].c`."""
    while type(node) is cst.Attribute or type(node) is cst.Subscript:
        node = node.value
    return node


def code(node: cst.CSTNode) -> str:
    return cst.Module(body=[]).code_for_node(node)


def label(node: cst.CSTNode, limit: int = 40) -> str:
    """A node's code on one short line, for messages."""
    text = " ".join(code(node).split())
    if len(text) <= limit:
        return text
    if type(node) is cst.Call and len(callee := label(node.func, 1000)) <= limit:
        return f"{callee}(...)"
    return text[: limit - 3] + "..."


def parameters(function: cst.FunctionDef | cst.Lambda) -> list[cst.Param]:
    """The parameters that can be passed by position."""
    return [*function.params.posonly_params, *function.params.params]


def evaluated(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """`node` and the code in it that runs at once, which leaves out the bodies of functions."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        body = node.body if isinstance(node, cst.FunctionDef | cst.Lambda) else None
        pending += [child for child in children(node) if child is not body]
