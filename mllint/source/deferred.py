"""The tree of an imported file, whose function bodies are parsed when something first looks into them.

Most never are. `ast` says where they lie, and libcst parses the rest with a placeholder for each. Whatever is asked,
the answer is that of a whole tree.
"""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from weakref import proxy, ref

import libcst as cst

from mllint.source.errors import SourceError
from mllint.source.limits import check_limits
from mllint.source.parsing import parse
from mllint.source.scope import Scope
from mllint.source.tree import Tree

_PLACEHOLDER = "raise 0 from "
_ODD_LINE_END = re.compile(r"\r(?!\n)")
_GLOBAL = re.compile(r"global[ \t\\]")
_SHORTEST = 150
"""In characters. A shorter body costs less to parse than to defer."""
_OF_THE_BODY = ("bindings", "reads", "declared", "_children", "yields")
_BODY_SLOT: Any = vars(cst.IndentedBlock)["body"]


def deferring_tree(path: str, text: str) -> Tree:
    """Raises SourceError."""
    check_limits(text)
    lines, bodies = text.split("\n"), list[str]()
    for first, stop in reversed(list(_body_lines(_outline(text), lines))):
        body = "\n".join(lines[first:stop])
        if len(body) >= _SHORTEST and not _GLOBAL.search(body):  # which binds a name of the module
            lines[first:stop] = [f"{body[: len(body) - len(body.lstrip())]}{_PLACEHOLDER}{len(bodies)}"]
            bodies.append(body)
    return DeferringTree(path, text, parse("\n".join(lines)), bodies) if bodies else Tree(path, text, parse(text))


def _outline(text: str) -> list[ast.stmt]:
    if _PLACEHOLDER in text or "\f" in text or _ODD_LINE_END.search(text):
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # libcst may know better
        return []


def _body_lines(statements: list[ast.stmt], lines: list[str]) -> Iterator[tuple[int, int]]:
    """For each function and method whose body has its lines to itself, their slice."""
    for node in statements:
        if type(node) is ast.ClassDef:
            yield from _body_lines(node.body, lines)
        elif type(node) is ast.FunctionDef and not getattr(node.body[0], "decorator_list", None):
            first, stop = node.body[0].lineno - 1, node.end_lineno or 0
            is_continued = any(lines[index].rstrip().endswith("\\") for index in (first - 1, stop - 1))
            if lines[first][: node.body[0].col_offset].isspace() and not is_continued:
                yield first, stop


class DeferringTree(Tree):
    def __init__(self, path: str, text: str, module: cst.Module, bodies: list[str]) -> None:
        self._bodies, self._waiting = bodies, dict[Scope, str]()
        super().__init__(path, text, module)
        self._bodies = []
        self.attribute_reads = _Reads(self.attribute_reads, self._waiting)
        self.attribute_stores = _Stores(self.attribute_stores, self._waiting)

    def _visit_definition(self, node: Any, scope: Scope) -> None:
        super()._visit_definition(node, scope)
        if self._bodies and type(node) is cst.FunctionDef and (number := _placeholder_in(node.body)) is not None:
            inner: Any = self.scopes[id(node)]
            inner.text = self._waiting[inner] = self._bodies[number]
            so_far = {name: vars(inner).pop(name) for name in _OF_THE_BODY}
            inner.load = partial(DeferringTree._load, proxy(self), ref(inner), so_far, node.body.body)
            inner.__class__ = _DeferredScope
            _BODY_SLOT.__set__(node.body, ref(inner))
            object.__setattr__(node.body, "__class__", _DeferredBlock)

    def _load(self, weak_scope: Callable[[], Any], so_far: dict[str, Any], placeholder: Any) -> None:
        scope = weak_scope()
        block, (line,) = scope.node.body, placeholder
        try:
            function: Any = parse(f"def _():\n{self._waiting[scope]}\n").body[0]
            statements = function.body.body
            object.__setattr__(statements[0], "leading_lines", line.leading_lines)
        except SourceError:  # a function that only raises counts as unknown code
            statements = placeholder
        del self._waiting[scope]
        scope.__class__ = Scope
        vars(scope).update(so_far)
        object.__setattr__(block, "__class__", cst.IndentedBlock)
        _BODY_SLOT.__set__(block, statements)
        self._visit(block, scope)


def _placeholder_in(block: Any) -> int | None:
    line = block.body[0]
    last = line.body[0] if type(line) is cst.SimpleStatementLine else None
    if type(last) is cst.Raise and type(last.exc) is cst.Integer and last.cause is not None:
        return int(last.cause.item.value)  # type: ignore[attr-defined]
    return None


class _DeferredScope(Scope):
    text: str
    load: Callable[[], None]

    def may_mention(self, name: str) -> bool:
        return name in self.text

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_THE_BODY:
            raise AttributeError(name)
        self.load()
        return getattr(self, name)


class _DeferredBlock(cst.IndentedBlock):
    __slots__ = ()  # type: ignore[misc]

    @property
    def body(self) -> Any:  # type: ignore[override]
        _BODY_SLOT.__get__(self)().load()
        return _BODY_SLOT.__get__(self)


def _load_matching(waiting: dict[Any, str], name: str, after: str = "") -> Iterator[None]:
    """Loads one more body that may have the attribute, for each item taken."""
    for scope, text in list(waiting.items()):
        if name in text and re.search(rf"\.[\s\\]*{re.escape(name)}\b{after}", text):
            yield scope.load()


class _Reads(set[str]):
    """Only `in` takes the waiting bodies into account."""

    def __init__(self, known: set[str], waiting: dict[Scope, str]) -> None:
        super().__init__(known)
        self._waiting = waiting

    def __contains__(self, name: object) -> bool:
        has = super().__contains__
        return has(name) or any(has(name) for _ in _load_matching(self._waiting, str(name)))


class _Stores(dict[str, list[cst.Attribute]]):
    """Only `in` and `get` take the waiting bodies into account."""

    def __init__(self, known: dict[str, list[cst.Attribute]], waiting: dict[Scope, str]) -> None:
        super().__init__(known)
        self._waiting, self._complete = waiting, set[str]()

    def __contains__(self, name: object) -> bool:
        return self.get(str(name)) is not None

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self._complete:
            self._complete.add(name)
            list(_load_matching(self._waiting, name, after=r"(?![(.\[])"))
        return super().get(name, default)
