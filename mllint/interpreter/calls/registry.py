"""Which function models which library call."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from mllint.domain.kinds import Role

if TYPE_CHECKING:
    from mllint.domain.events import Call
    from mllint.domain.values import Value
    from mllint.interpreter.run import Run

# A handler that returns None leaves the call to the default: an unknown result made from the arguments.
FunctionHandler = Callable[["Run", "Call"], "Value | None"]
MethodHandler = Callable[["Run", "Call", "Value"], "Value | None"]
_F = TypeVar("_F", bound=FunctionHandler)
_M = TypeVar("_M", bound=MethodHandler)

FUNCTIONS: dict[str, FunctionHandler] = {}
METHODS: dict[Role, MethodHandler] = {}


def handles(*names: str) -> Callable[[_F], _F]:
    def register(handler: _F) -> _F:
        FUNCTIONS.update(dict.fromkeys(names, handler))
        return handler

    return register


def handles_methods_of(role: Role) -> Callable[[_M], _M]:
    def register(handler: _M) -> _M:
        METHODS[role] = handler
        return handler

    return register
