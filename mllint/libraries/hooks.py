"""How a library's `hooks.py` registers code for what rows cannot say. A hook that gives None leaves it to the rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from mllint.domain.events import Call
    from mllint.domain.kinds import Role
    from mllint.domain.rows import Row
    from mllint.domain.values import Value
    from mllint.interpreter.run import Run

Key = TypeVar("Key")
Hook = TypeVar("Hook")


class Hooks(dict[Key, Hook], Generic[Key, Hook]):
    """A table of hooks, and the decorator that fills it."""

    def __call__(self, *keys: Key) -> Callable[[Hook], Hook]:
        def register(hook: Hook) -> Hook:
            self.update(dict.fromkeys(keys, hook))
            return hook

        return register


handles: Hooks[str, Callable[[Run, Call], Value | None]] = Hooks()
"""Calls of a function, class or method, by its qualified name or by the pattern of its row."""
handles_methods_of: Hooks[tuple[str, Role | None], Callable[[Run, Call, Value], Value | None]] = Hooks()
"""Every method of the objects with this library and role."""
handles_calls_of: Hooks[str, Callable[[Run, Call, Value], Value | None]] = Hooks()
"""Calls of the objects that this class or function makes."""
handles_constructors_of: Hooks[str, Callable[[Run, Call, Row], Value]] = Hooks()
"""Calls of every class that derives from this one."""
handles_attributes_of: Hooks[str, Callable[[Run, Value, Value, str], None]] = Hooks()
"""Given an attribute's value, its owner and its name, adds what is known. By the owner's library."""
handles_items_of: Hooks[str, Callable[[Run, Value, Value, Value], None]] = Hooks()
"""Given an item, its owner and the index, adds what is known. By the owner's qualified name or its library."""
handles_item_writes_to: Hooks[str, Callable[[Run, Value, Value, Value], None]] = Hooks()
"""Given the owner, the index and the value. By the owner's library."""
handles_attribute_writes_to: Hooks[str, Callable[[Run, Value, str, Value], None]] = Hooks()
"""Given the owner, the name and the value. By the owner's qualified name."""
