"""Cheaper libcst nodes, for mllint's own processes.

Most of the time of importing libcst goes to compiling five methods for each of its frozen dataclasses, and filling a
frozen node is slow too. Here they are declared without any of that, and a constructor is compiled on first use.

The native parser looks each node class up in `libcst` by name, so it can be given plain functions that skip validation.
Nearly half of a tree's nodes are spacing, and one node serves each distinct run of spaces.
"""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

_SHARED = ("SimpleWhitespace", "Newline", "Dot")
_VALIDATED = ("Try",)  # see `validation`

_dataclass: Any = dataclasses.dataclass
_declared: set[str] = set()


def allow_sharing() -> None:
    """Before libcst is imported, or it has no effect. Not for a host program: its nodes would not be frozen, and
    during a parse another thread would not find libcst's real classes."""
    vars(dataclasses)["dataclass"] = _declare


def _declare(cls: Any = None, /, **options: Any) -> Any:
    if cls is None:
        return partial(_declare, **options)
    if not cls.__module__.startswith("libcst._nodes.") or not options.get("frozen"):
        return _dataclass(cls, **options)
    _declared.add(cls.__name__)
    cls.__doc__ = cls.__doc__ or cls.__name__  # or one is worked out from the signature
    cls.__init__, cls.__eq__, cls.__hash__ = _initialise_first, object.__eq__, object.__hash__
    return _dataclass(cls, init=False, repr=False, eq=False)


@contextmanager
def shared() -> Iterator[None]:
    import libcst

    try:
        vars(libcst).update(_makers(), **{name: cache(_classes()[name]) for name in _SHARED if name in _declared})
        yield
    finally:
        vars(libcst).update(_classes())


@cache
def _classes() -> dict[str, type]:
    import libcst

    return {name: cls for name, cls in vars(libcst).items() if name in _declared and name not in _VALIDATED}


@cache
def _makers() -> dict[str, Callable[..., Any]]:
    return {name: partial(_make_first, name) for name in _classes()}


def _make_first(name: str, /, **fields: Any) -> Any:
    import libcst

    maker = vars(libcst)[name] = _makers()[name] = _compile(_classes()[name], "", "node = new(cls)", "return node")
    return maker(**fields)


def _initialise_first(node: Any, /, *values: Any, **fields: Any) -> None:
    type(node).__init__ = _compile(type(node), "node, /, ", "pass", "node.__post_init__()")
    node.__init__(*values, **fields)


def _compile(cls: Any, receiver: str, before: str, after: str) -> Callable[..., Any]:
    """A function that takes the class's fields, and sets them on `node` between two statements."""
    scope: dict[str, Any] = {"new": object.__new__, "cls": cls}
    parameters, lines = [], []
    for field in dataclasses.fields(cls):
        factory = field.default_factory
        default = scope[f"default_{field.name}"] = field.default if factory is dataclasses.MISSING else factory()
        parameters.append(field.name if default is dataclasses.MISSING else f"{field.name}=default_{field.name}")
        lines.append(f"node.{field.name} = {field.name}")
    exec(f"def make({receiver}{', '.join(parameters)}): {'; '.join((before, *lines, after))}", scope)
    return scope["make"]  # type: ignore[no-any-return]
