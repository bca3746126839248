import ast
import re
import textwrap

import libcst as cst
import pytest

from mllint.codemods.patch import Change, apply
from mllint.engine.edits import to_fix
from mllint.source.positions import positions
from mllint.source.syntax import code, walk
from mllint.source.tree import Tree

LAYOUTS = {"plain": ("    ", "\n"), "tabs-crlf": ("\t", "\r\n"), "narrow-cr": ("  ", "\r")}


class Program:
    """A source text to run a codemod on."""

    def __init__(self, source, indent, newline):
        # A file with no indented line does not show its style.
        self.indent, self.newline = (indent if "\n    " in source else "    "), newline
        text = self.laid_out(source)
        self.tree = Tree("train.py", text, cst.parse_module(text))

    def laid_out(self, source):
        source = textwrap.dedent(source).lstrip("\n").rstrip(" ")
        source = re.sub(r"(?m)^( {4})+", lambda match: self.indent * (len(match[0]) // 4), source)
        return source.replace("\n", self.newline)

    def find(self, start, index=0, kind=cst.BaseExpression):
        """The node with this code, or, given `...` at the end, the outermost whose code starts so."""
        found = []
        for node in walk(self.tree.module):
            if isinstance(node, kind):
                text = code(node).strip()
                if text.startswith(start[:-3]) if start.endswith("...") else text == start:
                    found.append(node)
        return found[index]

    def loop(self, index=0):
        return self.find("...", index, (cst.For, cst.While, cst.BaseComp))

    def function(self, name):
        return next(n for n in walk(self.tree.module) if type(n) is cst.FunctionDef and n.name.value == name)

    def fixed(self, patch):
        fix = to_fix(patch, self.tree)
        assert fix is not None
        starts = positions(self.tree).line_starts
        changes = [
            Change(
                starts[edit.line - 1] + edit.column - 1, starts[edit.end_line - 1] + edit.end_column - 1, edit.content
            )
            for edit in fix.edits
        ]
        result = apply(self.tree.text, changes)
        compile(ast.parse(result.lstrip("\ufeff")), "train.py", "exec")
        return result

    def check(self, patch, expected):
        assert self.fixed(patch) == self.laid_out(expected)


@pytest.fixture(params=LAYOUTS)
def program(request):
    """Builds programs in each of several layouts."""
    return lambda source: Program(source, *LAYOUTS[request.param])


@pytest.fixture
def plain():
    return lambda source: Program(source, *LAYOUTS["plain"])
