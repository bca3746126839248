"""Where nodes are in the original text.

libcst keeps no positions, and the text it regenerates can differ from the original in spacing. So a node is located
by counting the visible characters, those that are not spacing, on which the two always agree. A statement whose
visible text occurs only once in the file is found by searching for it, and nothing else is regenerated.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import libcst as cst

if TYPE_CHECKING:
    from mllint.source.tree import Tree

_LINE_END = re.compile(r"\r\n|\r|\n")
_VISIBLE = re.compile(r"[^\s\\\ufeff]")


class Span(NamedTuple):
    """One-based, in code points, with an exclusive end."""

    line: int
    column: int
    end_line: int
    end_column: int


class Positions:
    """Locates nodes on demand. `parents` (by `id`) is optional, and spares regenerating the whole module."""

    def __init__(self, text: str, module: cst.Module, parents: Mapping[int, cst.CSTNode] | None = None) -> None:
        self._text, self._module, self._parents = text, module, parents or {}
        self._visible_ranges: dict[int, tuple[int, int]] = {}
        self._visible_offsets: dict[int, list[int]] = {}

    def span(self, node: cst.CSTNode) -> Span:
        """The place of `node`, without its own parentheses; a decorated definition starts at its keyword."""
        start, end = self.offsets(node)
        return Span(*self.locate(start), *self.locate(end))

    def offsets(self, node: cst.CSTNode) -> tuple[int, int]:
        """The same place as indexes into the text."""
        if node is self._module:
            return 0, len(self._text)
        if id(node) not in self._visible_ranges:
            self._record_around(node)
        first, stop = self._visible_ranges[id(node)]
        end = self._offset_of_visible(stop - 1) + 1 if stop else 0
        return (self._offset_of_visible(first) if first < stop else end), end

    def locate(self, offset: int) -> tuple[int, int]:
        """The line and column of an index into the text."""
        line = bisect_right(self.line_starts, offset)
        return line, offset - self.line_starts[line - 1] + 1

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(match.end() for match in _LINE_END.finditer(self._text))]

    @cached_property
    def _visible(self) -> str:
        return _visible_of(self._text)

    @cached_property
    def _visible_before_line(self) -> list[int]:
        return [0, *accumulate(len(_visible_of(line)) for line in _LINE_END.split(self._text)[:-1])]

    def _offset_of_visible(self, index: int) -> int:
        row = bisect_right(self._visible_before_line, index) - 1
        if row not in self._visible_offsets:
            starts = self.line_starts
            stop = starts[row + 1] if row + 1 < len(starts) else len(self._text)
            self._visible_offsets[row] = [match.start() for match in _VISIBLE.finditer(self._text, starts[row], stop)]
        return self._visible_offsets[row][index - self._visible_before_line[row]]

    def _record_around(self, node: cst.CSTNode) -> None:
        for unit in self._units_around(node):
            recorder = _Recorder()
            unit._codegen(recorder)  # type: ignore[arg-type]
            pieces = [_visible_of(token) for token in recorder.tokens]
            start = 0
            if unit is not self._module:
                visible = "".join(pieces)
                start = self._visible.find(visible)
                if start < 0 or self._visible.find(visible, start + 1) >= 0:
                    continue
            before = list(accumulate(map(len, pieces), initial=start))
            self._visible_ranges.update(
                (key, (before[first], before[stop])) for key, (first, stop) in recorder.ranges.items()
            )
            return

    def _units_around(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """The statements around `node` that start a line of their own, innermost first, and last the module."""
        while (parent := self._parents.get(id(node))) is not None:
            if type(parent) is cst.IndentedBlock or type(parent) is cst.Module:
                yield node
            node = parent
        yield self._module


def _visible_of(text: str) -> str:
    return "".join(text.split()).replace("\\", "").replace("\ufeff", "")


class _Recorder:
    """Stands in for libcst's code generation state, and notes which tokens each node produced."""

    default_indent = default_newline = ""

    def __init__(self) -> None:
        self.tokens: list[str] = []
        self.add_token = self.tokens.append
        self.indent_tokens: list[str] = []
        self.ranges: dict[int, tuple[int, int]] = {}
        self._starts: list[int] = []
        self._open: list[tuple[cst.CSTNode, int, cst.CSTNode | None, cst.CSTNode | None]] = []

    def _ignore_spacing(self, *_: str) -> None:
        pass

    increase_indent = decrease_indent = add_indent_tokens = pop_trailing_newline = _ignore_spacing

    def before_codegen(self, node: cst.CSTNode) -> None:
        self._starts.append(len(self.tokens))

    def after_codegen(self, node: cst.CSTNode) -> None:
        self.ranges.setdefault(id(node), (self._starts.pop(), len(self.tokens)))

    def record_syntactic_position(
        self, node: cst.CSTNode, *, start_node: cst.CSTNode | None = None, end_node: cst.CSTNode | None = None
    ) -> _Recorder:
        self._open.append((node, len(self.tokens), start_node, end_node))
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, error: Any, *_: Any) -> None:
        if error is None:
            node, first, start_node, end_node = self._open.pop()
            self.ranges[id(node)] = (
                first if start_node is None else self.ranges[id(start_node)][0],
                len(self.tokens) if end_node is None else self.ranges[id(end_node)][1],
            )


_POSITIONS: WeakKeyDictionary[Tree, Positions] = WeakKeyDictionary()


def positions(tree: Tree) -> Positions:
    if tree not in _POSITIONS:
        _POSITIONS[tree] = Positions(tree.text, tree.module, tree.parents)
    return _POSITIONS[tree]
