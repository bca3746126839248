"""Abstract methods: a call of one is a call of what the subclasses in sight put in its place."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.values import Class, Function, Value
from mllint.interpreter import names
from mllint.source import syntax

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_MOST_OVERRIDES = 4


def is_abstract(function: Function) -> bool:
    """Whether its body is only a docstring and a `raise NotImplementedError`, or it is marked and has no more."""
    lines = getattr(function.node.body, "body", ())
    if len(lines) > 2:
        return False
    small = [part for line in lines for part in (line.body if type(line) is cst.SimpleStatementLine else [line])]
    if small and type(last := small[-1]) is cst.Raise and all(map(_does_nothing, small[:-1])):
        return syntax.dotted(last.exc.func if type(last.exc) is cst.Call else last.exc) == "NotImplementedError"
    return "abc.abstractmethod" in function.decorators and is_empty(function)


def is_empty(function: Function) -> bool:
    """Whether the body is only a docstring, `pass` or `...`."""
    lines = getattr(function.node.body, "body", ())
    small = (part for line in lines for part in (line.body if type(line) is cst.SimpleStatementLine else [line]))
    return all(map(_does_nothing, small))


def _does_nothing(node: cst.CSTNode) -> bool:
    return type(node) is cst.Pass or (type(node) is cst.Expr and type(node.value) in (cst.SimpleString, cst.Ellipsis))


def of(run: Run, cls: Class, name: str) -> list[Value]:
    """The definitions of `name` in subclasses in the checked file and in the class's own. Nothing if there are many."""
    overriding = (sub for sub in _subclasses(run, cls) if name in sub.frame.scope.bindings)
    subclasses = list(islice(overriding, _MOST_OVERRIDES + 1))
    if len(subclasses) > _MOST_OVERRIDES:
        return []
    found = (names.variable(run, sub.frame, name) for sub in subclasses)
    return [member for member in found if type(member) is not Function or not is_abstract(member)]


def _subclasses(run: Run, cls: Class) -> Iterator[Class]:
    home = cls.context.frame
    if home.lazy_context is not None and home.parent is None and cls not in run.searched:
        run.searched.add(cls)
        for read in home.scope.reads.get(cls.node.name.value, ()):
            argument = home.tree.parent(read)
            if type(argument) is cst.Arg and type(definition := home.tree.parent(argument)) is cst.ClassDef:
                names.variable(run, home, definition.name.value)
    return (sub for sub in run.subclasses.get(cls, ()) if sub.tree is run.tree or sub.tree is cls.tree)
