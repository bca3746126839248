"""What the interpreter asks of the libraries' models. It knows nothing else about any library."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import libcst as cst

    from mllint.domain.context import Context
    from mllint.domain.events import Call, Write
    from mllint.domain.rows import Row
    from mllint.domain.values import Value
    from mllint.interpreter.run import Run


class Names(Protocol):
    """What the models say of qualified names."""

    def has_model(self, package: str) -> bool: ...

    def canonical(self, name: str) -> str:
        """The one spelling that the models use. The name's parent must be canonical already."""

    def row(self, name: str) -> Row | None: ...

    def exports(self, name: str) -> bool:
        """Whether `from library import *` is known to give this name."""

    def is_pure(self, name: str) -> bool:
        """Whether a function that has no row is known to neither keep nor change its arguments."""


class Libraries(Protocol):
    """What the libraries do. A call that gives None is one that no model describes."""

    @property
    def names(self) -> Names: ...

    def call_function(self, run: Run, call: Call) -> Value | None: ...

    def call_object(self, run: Run, call: Call, callee: Value) -> Value | None:
        """Call a transformed function, a model, a loss or the like."""

    def call_method(self, run: Run, call: Call, receiver: Value) -> Value | None: ...

    def describe_instance(self, run: Run, instance: Value) -> None:
        """Give a new object of a first-party class what its library bases give it."""

    def describe_attribute(self, run: Run, value: Value, owner: Value, name: str) -> None: ...

    def note_attribute_write(self, run: Run, write: Write, owner: Value) -> None: ...

    def describe_item(self, run: Run, item: Value, owner: Value, index: Value) -> None: ...

    def subscript(self, run: Run, owner: Value, index: Value, node: cst.CSTNode) -> Value | None:
        """The item of a library's own object, where that is more than a generic's parameters."""

    def write_column(self, run: Run, frame: Value, index: Value, value: Value) -> None: ...

    def describe_arithmetic(self, run: Run, result: Value, in_place: bool) -> None: ...

    def enter(self, run: Run, manager: Value, inner: Context) -> bool:
        """Apply a context manager to the block's context. False for one that no model describes."""

    def unseen_argument(self, run: Run, call: Call, value: Value, position: int | None, name: str) -> Value:
        """An argument of a transformed function that no visible caller passes."""
