"""What an expression can stand for.

Values form a data-flow graph: each knows the operation and the inputs that made it. A plain `Value` with no facts is
"unknown", but it still has an identity, so that two uses of one unknown optimizer are known to be the same.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

import libcst as cst

from mllint.domain.context import Application, Clock, Frame, Loop, Path, Site, is_open
from mllint.domain.kinds import ARRAY_LIBRARIES, Role, Transform
from mllint.domain.ops import Op
from mllint.domain.rows import Row, Trait

if TYPE_CHECKING:
    from mllint.domain.axes import Layout
    from mllint.domain.events import Call
    from mllint.domain.facts import Fact, FactKind, Facts

T = TypeVar("T")
NOT_CONSTANT: Any = object()
Shape = tuple[Any, ...]
"""Sizes, or None for an unknown size. A leading `...` stands for any number of further axes."""
SOME_AXES: Shape = (..., None)
_COPYING_METHODS = ("replace", "_replace", "apply_gradients")


class Value(Site):
    # Facts are class-level defaults, so that making a value sets only what is known.
    library: str | None = None
    role: Role | None = None
    dtype: str | None = None
    shape: Shape | None = None
    origin: Value | None = None
    """For float64, the value that first had that dtype."""
    unpacked_rank: int | None = None
    """How many names the code unpacks its shape into; 0 if that differs from place to place."""
    layout: Layout | None = None
    """Its axes, once `axes.of` has been asked."""
    weak = False
    """JAX's weak typing."""
    constant: Any = NOT_CONSTANT
    is_literal = False
    """A constant that was never stored, so that a branch on it can be decided."""
    is_sure = False
    """A literal that a caller passed, and that no branch may have swapped for None."""
    is_repeatable = False
    """The same call with the same arguments gives this again, as a process's rank does and a random draw does not."""
    is_filled = False
    """An array that was written into, so that it is no longer what made it."""
    default_constant: Any = NOT_CONSTANT
    """The default of a parameter that no visible caller passes."""
    key: Any = None
    """The attribute's name or the item's constant key."""
    name = ""
    """The qualified name of a library object, or of the library class that made this."""
    row: Row | None = None
    """What its library's model says of that name, or of this attribute of a library object."""
    call: Call | None = None
    tracer: Application | None = None
    loop: Loop | None = None
    """The loop that this counts or is carried round."""
    members: dict[Any, Value] | None = None
    entries: dict[Any, Value] | None = None
    element: Value | None = None
    """What iteration gives."""
    paths: tuple[Path, ...] = ()
    """For a join, the branches on which it is each of its options."""
    facts: Facts | None = None
    """Those that were set after it was made."""

    def __init__(self, now: Clock, node: cst.CSTNode, op: Op, inputs: tuple[Value, ...] = ()) -> None:
        self.node, self.op, self.inputs = node, op, inputs
        self.context, self.time = now.context, now.time

    @property
    def is_array(self) -> bool:
        return self.library in ARRAY_LIBRARIES and type(self) is Value and self.role in (None, Role.PARAMETER)

    @property
    def is_frame(self) -> bool:
        """A table, whose items are columns and not rows."""
        return self.library == "pandas"

    @property
    def rows(self) -> list[Row]:
        """Its own row, or those of its class's library bases."""
        return [self.row] if self.row else []

    def has(self, trait: Trait) -> bool:
        return any(trait in row.traits for row in self.rows)

    def member_row(self, name: str) -> Row | None:
        return next((row.members[name] for row in self.rows if name in row.members), None)

    @property
    def is_constant(self) -> bool:
        return self.constant is not NOT_CONSTANT

    @property
    def is_python_number(self) -> bool:
        return self.library == "python" and self.dtype in ("int", "float")

    @property
    def options(self) -> tuple[Value, ...]:
        """What this may be, after branches."""
        return self.inputs if self.op is Op.JOIN else (self,)

    def alternatives(self, at: Site | None = None) -> list[tuple[Value, Path]]:
        """Each option with the branches that choose it. With `at`, only the choices that can lead there."""
        options = self.options
        pairs = zip(options, self.paths or [()] * len(options), strict=True)
        return [(option, path) for option, path in pairs if at is None or is_open(path, at.context)]

    def fact(self, kind: FactKind[T], at: Site | None = None) -> Fact[T]:
        """What is known as `at` is reached, or without it, at the present point of the run."""
        if self.facts is not None and kind in self.facts:
            return self.facts[kind] if at is None else self.facts.at(kind, at)
        if self.op is Op.ARGUMENT and not kind.attribute:
            return self.unwrapped.fact(kind, at)
        return kind.unset(self, at)

    @property
    def unwrapped(self) -> Value:
        """The caller's value behind a transformed function's argument."""
        value = self
        while value.op is Op.ARGUMENT:
            value = value.inputs[0]
        return value

    @property
    def holder(self) -> Value:
        """The object that this is a fixed part of: `state` for `state.rngs["drop"]`."""
        value = self.unwrapped
        while value.key is not None and value.inputs:
            value = value.inputs[0].unwrapped
        return value

    @property
    def holders(self) -> list[Value]:
        """This and each object on the way up to its `holder`."""
        chain = [self.unwrapped]
        while chain[-1].key is not None and chain[-1].inputs:
            chain.append(chain[-1].inputs[0].unwrapped)
        return chain

    @property
    def identity(self) -> object:
        """Equal for two values that are the same object at run time."""
        value = self.unwrapped
        return (value.inputs[0].identity, value.key) if value.key is not None and value.inputs else id(value)

    def may_be(self, other: Value | None) -> bool:
        if other is None:
            return False
        return self is other or any(a.identity == b.identity for a in self.options for b in other.options)

    def made_in(self, loop: Loop) -> bool:
        return any(loop in option.holder.context.loops for option in self.options)

    def parts(self) -> tuple[Value, ...]:
        """Everything that data flows in from."""
        return self.inputs

    def copied_members(self) -> dict[Any, Value]:
        """The attributes that an updated copy starts with. Methods that were looked up stay bound to this object."""
        return {name: member for name, member in (self.members or {}).items() if name not in _COPYING_METHODS}

    def like(self, other: Value) -> Value:
        """Take over another value's library, dtype and shape."""
        if other.library is not None and type(other) is Value:
            self.library, self.dtype, self.shape = other.library, other.dtype, other.shape
            self.origin, self.weak = other.origin, other.weak
        return self

    def typed(self, library: str | None, dtype: str | None, shape: Shape | None = None) -> Value:
        self.library, self.dtype, self.shape = library, dtype, shape
        if dtype == "float64":
            self.origin = next((part.origin for part in self.inputs if part.origin is not None), self)
        return self


class External(Value):
    """A name from a library or from Python itself."""


class ProjectModule(Value):
    """A first-party module or package."""

    path: str


class Container(Value):
    """A list, tuple, set, dict or generator. `items` holds each item while their order is known."""

    kind: str
    items: list[Value] | None = None
    keys: Value | None = None
    fields: tuple[str, ...] = ()
    """Of a named tuple."""
    default: Value | None = None
    """What a `defaultdict` gives for a new key."""

    def contents(self) -> list[Value]:
        found = [*(self.items or ()), *(self.entries or {}).values()]
        return found if self.element is None else [*found, *self.element.options]

    def parts(self) -> tuple[Value, ...]:
        return (*self.inputs, *self.contents())


class Function(Value):
    node: cst.FunctionDef | cst.Lambda
    closure: Frame
    owner: Class | None = None
    binding = "instance"
    """How attribute access treats it: "instance", "static", "class" or "property"."""
    decorators: tuple[str, ...] = ()
    """Their qualified names, or the names as written."""
    managers: tuple[Value, ...] = ()
    """Those of its decorators that are a library's context managers, outermost first."""
    cached = False
    no_grad = False
    setter: Function | None = None
    """Of a property."""
    on_host = False
    """Its decorator takes it out of any trace."""
    wrapped = False
    """By a decorator of the project's own."""
    wrappers: tuple[Function, ...] = ()
    """The functions that such decorators put in its place, where they are known."""

    @property
    def rows(self) -> list[Row]:
        """The row of the library method that it overrides."""
        row = self.owner and self.owner.member_row(self.name)
        return [row] if row else []


class Bound(Value):
    function: Value
    receiver: Value


class Partial(Value):
    function: Value
    args: list[Value]
    kwargs: dict[str, Value]


class Transformed(Value):
    """The result of `jit`, `grad`, `vmap` and their kin. `name` is the transform's."""

    call: Call
    function: Value
    transform: Transform
    applications: list[Application]


class Class(Value):
    node: cst.ClassDef
    frame: Frame
    lineage: list[Class]
    """This class and its first-party ancestors, in lookup order."""
    library_bases: list[External]
    has_unknown_base = False
    has_fields = False
    """Whether annotated names are constructor arguments, as in a dataclass."""
    decorators: tuple[str, ...] = ()
    instance_role: Role | None = None

    @property
    def rows(self) -> list[Row]:
        return [base.row for base in self.library_bases if base.row]

    def derives_from(self, *names: str) -> bool:
        return any(base.name in names for base in self.library_bases)

    def methods_with(self, trait: Trait) -> list[str]:
        """The names of such methods in its library bases."""
        return [name for row in self.rows for name, member in row.members.items() if trait in member.traits]


class Instance(Value):
    """An object of a first-party class (`cls`) or of a library class (`name`)."""

    cls: Class | None = None
    layers: list[Value] | None = None
    """What a sequential model applies, in order."""

    @property
    def rows(self) -> list[Row]:
        return self.cls.rows if self.cls else super().rows

    def derives_from(self, *names: str) -> bool:
        return self.name in names or (self.cls is not None and self.cls.derives_from(*names))


CALLABLES = (Function, Bound, Partial, Transformed)


def underlying_function(value: Value) -> Function | None:
    """The first-party function inside any bound methods, partials and transforms."""
    while isinstance(value, Bound | Partial | Transformed):
        value = value.function
    return value if type(value) is Function else None
