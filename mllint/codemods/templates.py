"""Python templates: `{part}` is code from the file, and `<qualified.name>` a library name."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

import libcst as cst

from mllint.codemods.imports import spell
from mllint.codemods.names import BUILTINS
from mllint.codemods.patch import Import
from mllint.codemods.precedence import breaks_outside_brackets, needs_parentheses
from mllint.codemods.text import excerpt
from mllint.codemods.variables import free_reads
from mllint.source.tree import Tree

Part = cst.CSTNode | str

_FIELD = re.compile(r"\{(0|[A-Za-z_]\w*)\}|<([A-Za-z_][\w.]*)>")
_SLOT = re.compile(r"(_mllint_slot_\d+_)")


class Filled(NamedTuple):
    pieces: list[Part]
    """New text, and the file's nodes that go between it."""
    root: cst.CSTNode
    """The outermost node of the result, which decides its precedence."""
    imports: tuple[Import, ...]

    def code(self, tree: Tree, texts: Mapping[int, str] | None = None) -> str:
        """`texts` gives, by `id`, other text for some nodes than they have in the file."""
        return "".join(
            piece if isinstance(piece, str) else (texts or {}).get(id(piece)) or excerpt(tree, piece)
            for piece in self.pieces
        )


def fill(
    tree: Tree, site: cst.CSTNode, template: str, parts: Mapping[str, Part], *, in_place: cst.CSTNode | None = None
) -> Filled | None:
    """The template as code for the place of `site`; None if one of its own names means something else there.

    `in_place` is a part that stays inside the brackets that are around it now.
    """
    slots: dict[str, cst.CSTNode] = {}
    imports: list[Import] = []

    def substitute(field: re.Match[str]) -> str:
        if field[2]:
            spelling, needed = spell(tree, site, field[2])
            imports.extend(filter(None, [needed]))
            library_names.add(spelling.partition(".")[0])
            return spelling
        part = parts[field[1]]
        if isinstance(part, str):
            return part
        slots[slot := f"_mllint_slot_{len(slots)}_"] = part
        return slot

    library_names: set[str] = set()
    source = _FIELD.sub(substitute, template)
    try:
        skeleton = Tree("", source, cst.parse_module(source))
    except cst.ParserSyntaxError:
        if any(isinstance(part, str) for part in parts.values()):
            return None
        raise
    scope = tree.scope_of(site)
    own_words = set(re.findall(r"\w+", _FIELD.sub(" ", template))) - library_names
    for name in own_words.intersection(read.node.value for read in free_reads(skeleton, skeleton.module)):
        if (scope.owner(name) is None) != (name in BUILTINS):
            return None

    root: cst.CSTNode = skeleton.module.body[0]
    if type(root) is cst.SimpleStatementLine and type(root.body[0]) is cst.Expr:
        root = root.body[0].value
    places = {
        name: (inner.reads.get(name) or inner.bindings[name])[0]
        for inner in skeleton.scope.descendants()
        for name in slots.keys() & {*inner.reads, *inner.bindings}
    }
    pieces: list[Part] = []
    for piece in filter(None, _SLOT.split(source)):
        if piece not in slots:
            pieces.append(piece)
            continue
        node, place = slots[piece], places[piece]
        if place is root:
            root, is_ambiguous = node, False
        else:
            is_ambiguous = not place.lpar and needs_parentheses(node, skeleton, place)
        is_broken = (
            node is not in_place
            and not any(type(outer) is cst.Arg for outer in skeleton.ancestors(place))
            and breaks_outside_brackets(excerpt(tree, node))
        )
        pieces += ["(", node, ")"] if is_ambiguous or is_broken else [node]
    return Filled(pieces, root, tuple(imports))


def are_visible(tree: Tree, site: cst.CSTNode, parts: Mapping[str, Part]) -> bool:
    """Whether the variables that the parts read are the same ones at `site`."""
    scope = tree.scope_of(site)
    nodes = (part for part in parts.values() if not isinstance(part, str))
    return all(scope.owner(read.node.value) is read.owner for node in nodes for read in free_reads(tree, node))
