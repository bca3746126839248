"""Cheaper nodes for libcst's native parser, which looks each node class up in `libcst` by name.

Nearly half of a tree's nodes are spacing. They are immutable, so one node serves each distinct run of spaces. The other
nodes get their slots filled directly, which is what their frozen constructors do in a slower way.
"""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

_SHARED = ("SimpleWhitespace", "Newline", "Dot")
_VALIDATED = ("Try",)  # see `validation`

_is_allowed = False


def allow_sharing() -> None:
    """For mllint's own processes only: during a parse, another thread would not find libcst's real classes."""
    global _is_allowed
    _is_allowed = True


@contextmanager
def shared() -> Iterator[None]:
    if not _is_allowed:
        yield
        return
    import libcst

    try:
        vars(libcst).update(_makers(), **{name: cache(_classes()[name]) for name in _SHARED})
        yield
    finally:
        vars(libcst).update(_classes())


@cache
def _classes() -> dict[str, type]:
    import libcst

    found = (
        (name, cls) for name, cls in vars(libcst).items() if "__dataclass_fields__" in getattr(cls, "__dict__", ())
    )
    return {name: cls for name, cls in found if libcst.CSTNode in cls.__mro__ and name not in _VALIDATED}


@cache
def _makers() -> dict[str, Callable[..., Any]]:
    return {name: partial(_make_first, name) for name in _classes()}


def _make_first(name: str, /, **fields: Any) -> Any:
    """A maker is compiled on first use, since one file has few of the kinds of node."""
    import libcst

    maker = vars(libcst)[name] = _makers()[name] = _maker(_classes()[name])
    return maker(**fields)


def _maker(cls: type) -> Callable[..., Any]:
    scope: dict[str, Any] = {"new": object.__new__, "cls": cls}
    parameters, lines = [], []
    for field in dataclasses.fields(cls):
        factory = field.default_factory
        scope[f"default_{field.name}"] = field.default if factory is dataclasses.MISSING else factory()
        scope[f"set_{field.name}"] = getattr(cls, field.name).__set__
        parameters.append(f"{field.name}=default_{field.name}")
        lines.append(f" set_{field.name}(node, {field.name})\n")
    exec(f"def make({', '.join(parameters)}):\n node = new(cls)\n{''.join(lines)} return node", scope)
    return scope["make"]  # type: ignore[no-any-return]
