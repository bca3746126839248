"""Marking a module-level variable as constant."""

from __future__ import annotations

import libcst as cst

from mllint.codemods import text
from mllint.codemods.blocks import comment_after
from mllint.codemods.imports import qualified, spell
from mllint.codemods.patch import Change, Patch, make_patch
from mllint.codemods.variables import assignment_of, loops_around, read_of
from mllint.diagnostics import Safety
from mllint.source.syntax import walk
from mllint.source.tree import Tree

_QUALIFIERS = frozenset({"Final", "ClassVar", "TypeAlias"})
_TYPE_MAKERS = frozenset({"TypeVar", "ParamSpec", "NewType", "NamedTuple", "TypedDict", "namedtuple"})


def mark_final(tree: Tree, name_node: cst.Name, *, title: str = "", safety: Safety = Safety.SAFE) -> Patch | None:
    """Annotates as `Final` the only assignment of the module-level variable that `name_node` reads."""
    read, name = read_of(tree, name_node), name_node.value
    if read.owner is not tree.scope or len(read.bindings) != 1:
        return None
    target = read.bindings[0]
    statement = assignment_of(tree, target)
    if statement is None or target.lpar or loops_around(tree, target):
        return None
    if any(scope.declared.get(name) for scope in tree.scope.descendants()):
        return None
    comment = comment_after(tree, statement).lstrip("# \t")
    maker = qualified(tree, statement.value.func) if type(statement.value) is cst.Call else None
    if (comment.startswith("type:") and "ignore" not in comment) or (maker or "").rpartition(".")[2] in _TYPE_MAKERS:
        return None
    final, needed = spell(tree, statement, "typing.Final")
    if type(statement) is cst.Assign:
        end = text.end_of(tree, target)
        changes = [Change(end, end, f": {final}")]
    else:
        annotation = statement.annotation.annotation
        if any((qualified(tree, node) or "").rpartition(".")[2] in _QUALIFIERS for node in walk(annotation)):
            return None
        start, end = text.extent(tree, annotation)
        changes = [Change(start, start, f"{final}["), Change(end, end, "]")]
    return make_patch(safety, title or f"mark `{name}` as `Final`", changes, filter(None, [needed]))
