import gc
import sys
import threading
import weakref

import libcst as cst
import pytest
from libcst.metadata import MetadataWrapper, PositionProvider

from mllint.engine.edits import logical_lines
from mllint.source.positions import Positions, Span, positions
from mllint.source.syntax import walk
from mllint.source.tree import Tree

PROGRAM = '''\
#!/usr/bin/env python
"""Doc é😀."""
import os, torch.nn as nn

@decorate(1,
          2)  # why
class Net(nn.Module):
    # a comment
    async def forward(self, x: int = (1), *rest, **options) -> "T":
        s = "é😀"; q = torch.ger(a, b)
        x = x + 1
        x = x + 1
        if (a and  # first
                b):  # second
            return (yield), [i for i in x if i]
        elif c: pass
        else:
            total = sum(w for w in x) + \\
                f"{x!r:>{width}} and {y}" """two
lines"""
        try:
            x = x + 1
        except (A, B) as error:
            raise
        finally:
            del x[1:2, ...]
        match (x,
               y):  # subject
            case [1, *others] if others:
                with a as b, c: lambda k=1: -k
'''


def index(text):
    return Tree("example.py", text, cst.parse_module(text))


def named(tree, value):
    return [node for node in walk(tree.module) if type(node) is cst.Name and node.value == value]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("indent", ["    ", "\t"])
def test_agrees_with_libcst(newline, indent):
    tree = index(PROGRAM.replace("    ", indent).replace("\n", newline))
    expected = MetadataWrapper(tree.module, unsafe_skip_copy=True).resolve(PositionProvider)
    kinds = (cst.BaseExpression, cst.BaseStatement, cst.BaseSmallStatement, cst.Arg, cst.Decorator, cst.Param)
    nodes = [node for node in walk(tree.module) if isinstance(node, kinds)]
    assert len(nodes) > 100
    whole = Positions(tree.text, tree.module)
    for node in nodes:
        start, end = expected[node].start, expected[node].end
        span = Span(start.line, start.column + 1, end.line, end.column + 1)
        assert whole.span(node) == span
        assert Positions(tree.text, tree.module, tree.parents).span(node) == span


@pytest.mark.parametrize(
    ("text", "places"),
    [
        ("try: pass\nexcept E  : mark\n", [(2, 13)]),
        ("try: pass\nexcept E: mark\ntry: pass\nexcept E : mark\n", [(2, 11), (4, 12)]),
        ("try: pass\nexcept E \\\n : mark\nmark\n", [(3, 4), (4, 1)]),
        ("a = 1\n\fb = mark\n", [(2, 6)]),
        ("\ufeffa = mark\nmark", [(1, 6), (2, 1)]),
        ("a = 1\rmark\r", [(2, 1)]),
        ('f"{x!r :>3}", mark\n', [(1, 15)]),
        ("s = '\u2028\x1c'; mark\n# C:\\data\\\n", [(1, 11)]),
        ('"""\nmark\n"""\nmark\n', [(4, 1)]),
    ],
)
def test_follows_the_original_text(text, places):
    tree = index(text)
    spans = [positions(tree).span(node) for node in named(tree, "mark")]
    assert spans == [(line, column, line, column + 4) for line, column in places]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("if a: pass\n" + "elif a: pass\n" * 400 + "else: mark\n", 402),
        ("x = (\n" + "'a'\n" * 500 + "+ mark)\n", 502),
    ],
    ids=["elif", "strings"],
)
def test_long_chains(text, line):
    lines = []

    def locate():
        tree = index(text)
        lines.append(positions(tree).span(named(tree, "mark")[0]).line)

    limit, stack = sys.getrecursionlimit(), threading.stack_size(256 << 20)
    sys.setrecursionlimit(100_000)
    try:
        thread = threading.Thread(target=locate)
        thread.start()
        thread.join()
    finally:
        sys.setrecursionlimit(limit)
        threading.stack_size(stack)
    assert lines == [line]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("decorate", (5, 6)),
        ("Net", (7, 7)),
        ("rest", (9, 9)),
        ("q", (10, 10)),
        ("c", (16, 16)),
        ("total", (18, 20)),
        ("A", (23, 23)),
        ("others", (29, 29)),
        ("k", (30, 30)),
    ],
)
def test_logical_lines(name, lines):
    tree = index(PROGRAM)
    assert logical_lines(tree, named(tree, name)[0]) == lines


@pytest.mark.parametrize("comment", ["", "  # why"])
@pytest.mark.parametrize(
    "text", ["if (mark\n):{}\n\n  # note\n  pass\n", "match (mark\n):{}\n\n  case 1: pass\n", "(mark\n){}\nx\n"]
)
def test_logical_lines_end_at_the_closing_bracket(text, comment):
    tree = index(text.format(comment))
    assert logical_lines(tree, named(tree, "mark")[0]) == (1, 2)


def test_positions_are_shared_and_do_not_keep_the_tree_alive():
    tree = index("x = 1\n")
    assert positions(tree) is positions(tree)
    alive = weakref.ref(tree)
    del tree
    gc.collect()
    assert alive() is None
