"""Where and when something happens: the calls, loops, branches and transforms around it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Protocol

import libcst as cst

from mllint.source import syntax

if TYPE_CHECKING:
    from mllint.domain.conditions import Condition, Known
    from mllint.domain.events import Call
    from mllint.domain.values import Function, Transformed, Value
    from mllint.source.scope import Scope
    from mllint.source.tree import Tree


class Frame:
    """The variables of one run of a scope."""

    lazy_context: Context | None = None
    """Set on imported modules and on class bodies, whose names are evaluated one by one when first read."""

    def __init__(
        self, scope: Scope, tree: Tree, parent: Frame | None, activation: Activation | None, time: int
    ) -> None:
        self.scope, self.tree, self.parent, self.activation, self.time = scope, tree, parent, activation, time
        self.variables: dict[Any, Value] = {}

    def owner(self, name: str) -> Frame | None:
        """The frame that holds the variable which `name` means here."""
        frame: Frame | None = self
        wants_module = False
        while frame is not None:
            if name in frame.scope.bindings and not (wants_module and frame.parent):
                return frame
            wants_module = wants_module or frame.scope.declared.get(name, False)
            frame = frame.parent
        return None


class Guard:
    """One arm of a branch."""

    leaves: Loop | Activation | None = None
    """What the arm ends, by `break` or `return`."""

    known: Known | None = None
    """What holds on this arm and the arms around it, once that has been asked."""

    def __init__(self, subject: object, arm: object, test: cst.CSTNode, condition: Condition | None = None) -> None:
        self.subject, self.arm, self.test = subject, arm, test
        self.condition = condition
        """What holds on this arm. None for a choice that no test spells, such as which handler runs."""

    @property
    def case(self) -> tuple[object, Any] | None:
        """When the arm is taken on `x == constant`: a key for `x`, and the constant."""
        return self.condition.atom.case if self.condition and self.condition.holds else None

    def add_to(self, known: Known) -> None:
        if self.condition is not None:
            self.condition.add_to(known)
        if self.condition is None or type(self.arm) is not bool:
            known[self.subject] = self.arm

    def given(self, known: Known) -> bool | None:
        """Whether this arm is taken where `known` holds. None when that does not settle it."""
        if (self.condition is None or type(self.arm) is not bool) and self.subject in known:
            return bool(known[self.subject] == self.arm)
        return None if self.condition is None else self.condition.given(known)

    def agrees(self, other: Guard) -> bool:
        return self.given(known_under((other,))) is True

    def excludes(self, other: Guard) -> bool:
        return self.given(known_under((other,))) is False or other.given(known_under((self,))) is False


Path = tuple[Guard, ...]
"""The branches taken, outermost first."""


def is_open(path: Path, context: Context) -> bool:
    """Whether one run can take the branches of `path` and also those that lead to `context`."""
    if not path or not context.guards:
        return True
    known = context.known
    return not any(guard.given(known) is False for guard in path)


def known_under(guards: Iterable[Guard]) -> Known:
    known: Known = {}
    for guard in guards:
        guard.add_to(known)
    return known


class Context:
    """Immutable once in use, and shared by everything that happens under the same conditions."""

    __slots__ = (
        "activation",
        "blocks",
        "entry",
        "frame",
        "guards",
        "in_unknown_manager",
        "loops",
        "no_grad",
        "tape",
        "trace",
        "transforms",
    )

    def __init__(self, frame: Frame, entry: int = 0) -> None:
        self.frame = frame
        self.entry = entry
        """Which independent run this is: the module's body, or a function that nothing in the file calls."""
        self.activation: Activation | None = None
        self.loops: tuple[Loop, ...] = ()
        self.guards: tuple[Guard, ...] = ()
        self.blocks: tuple[Block, ...] = ()
        self.transforms: tuple[Application, ...] = ()
        self.trace: Application | None = None
        """The outermost of `transforms` that runs its function once and replays the record."""
        self.tape: Value | None = None
        self.no_grad = False
        self.in_unknown_manager = False
        """Inside a context manager or decorator of the project's own, which may switch modes."""

    @property
    def known(self) -> Known:
        """What the branches taken to get here have settled."""
        if not self.guards:
            return {}
        last = self.guards[-1]  # a guard is made for one place, so the guards before it are always the same
        if last.known is None:
            last.known = known_under(self.guards)
        return last.known

    def copy(self) -> Context:
        new = Context.__new__(Context)
        new.frame, new.entry, new.activation, new.loops = self.frame, self.entry, self.activation, self.loops
        new.guards, new.transforms, new.trace, new.tape = self.guards, self.transforms, self.trace, self.tape
        new.no_grad, new.in_unknown_manager, new.blocks = self.no_grad, self.in_unknown_manager, self.blocks
        return new


class Clock(Protocol):
    """The present of a run."""

    context: Context
    time: int


class Site:
    """A node, as reached on one path through the program."""

    node: cst.CSTNode
    context: Context
    time: int

    @property
    def tree(self) -> Tree:
        return self.context.frame.tree

    @property
    def label(self) -> str:
        """The code here, short enough for a message."""
        return syntax.label(self.node)

    @property
    def activation(self) -> Activation | None:
        return self.context.activation

    @property
    def loops(self) -> list[Loop]:
        """The loops that repeat this, here and in its callers, outermost first."""
        exits = [guard.leaves for guard in self.context.guards if guard.leaves is not None]
        return [
            loop for loop in self.context.loops if loop.repeats and loop not in exits and loop.activation not in exits
        ]

    @property
    def local_loops(self) -> list[Loop]:
        """Those of `loops` that are written in the same function."""
        return [loop for loop in self.loops if loop.is_written and loop.activation is self.activation]

    def stack(self) -> Iterator[Activation]:
        """The functions that are running, innermost first."""
        activation = self.context.activation
        while activation is not None:
            yield activation
            activation = activation.call.context.activation

    def conditions(self, within: Loop | Activation | None = None) -> list[Condition]:
        """What the branches around this have shown, outermost first; with `within`, only the branches inside it."""
        outer = within.call if isinstance(within, Activation) else within
        guards = self.context.guards[len(outer.context.guards) if outer else 0 :]
        return [part for guard in guards if guard.condition for part in guard.condition.consequences()]

    def knows(self, condition: Condition) -> bool | None:
        """Whether `condition` holds here. None when the branches around this do not settle it."""
        return condition.given(self.context.known)

    def excludes(self, other: Site) -> bool:
        """Whether no path takes the branches of both."""
        mine, theirs = self.context, other.context
        if mine.guards is theirs.guards or not mine.guards or not theirs.guards:
            return False
        return _refutes(mine, theirs) or _refutes(theirs, mine)

    def precedes(self, other: Site) -> bool:
        """Whether some path reaches this and then `other`, without going round a loop."""
        if self.time >= other.time or self.context.entry != other.context.entry or self.excludes(other):
            return False
        exits = (guard.leaves for guard in self.context.guards if guard not in other.context.guards)
        return not any(scope is not None and other.is_within(scope) for scope in exits)

    def accompanies(self, other: Site) -> bool:
        """Whether every path through `other` also takes the branches that lead here."""
        known = other.context.known
        return all(guard.given(known) for guard in _own_guards(self.context, other.context))

    def is_within(self, scope: Loop | Activation) -> bool:
        return scope in self.context.loops if isinstance(scope, Loop) else scope in self.stack()

    def shared_loops(self, other: Site) -> list[Loop]:
        return [loop for loop in self.loops if loop in other.context.loops]


def _own_guards(context: Context, other: Context) -> tuple[Guard, ...]:
    """The guards of `context` from where its path parts from that of `other`."""
    shared = min(len(context.guards), len(other.guards))
    while shared and context.guards[shared - 1] is not other.guards[shared - 1]:
        shared -= 1
    return context.guards[shared:]


def _refutes(context: Context, other: Context) -> bool:
    known = context.known
    return any(guard.given(known) is False for guard in _own_guards(other, context))


class Place(Site):
    """Another node in the same circumstances as a site."""

    def __init__(self, node: cst.CSTNode, site: Site) -> None:
        self.node, self.context, self.time = node, site.context, site.time


class Loop(Site):
    """A `for`, `while` or comprehension, or a library call that runs a function many times."""

    def __init__(self, node: cst.CSTNode, context: Context, time: int, iterable: Value | None) -> None:
        self.node, self.context, self.time, self.iterable = node, context, time, iterable
        self.end = time
        self.repeats = True
        """False when no path reaches a second iteration."""
        self.continued = False
        self.is_written = type(node) is not cst.Call
        self.is_python = self.is_written
        """Whether it repeats in Python, as `map` does and `lax.scan` does not."""
        self.breaks: list[Guard] = []


class Block(Site):
    """The stretch for which a context manager is entered: an item of `with`, or a call of a function it decorates."""

    def __init__(self, now: Clock, node: cst.CSTNode, manager: Value) -> None:
        self.node, self.context, self.time, self.manager = node, now.context, now.time, manager
        self.end = now.time


class Activation:
    """One run of a function that the analysis followed."""

    def __init__(self, function: Function, call: Call) -> None:
        self.function, self.call = function, call
        self.arguments: dict[str, Value] = {}
        self.returned: list[tuple[Value, Site]] = []
        self.yielded: list[Value] = []
        self.result: Value | None = None
        self.start = self.end = call.time

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def receiver(self) -> Value | None:
        """`self`, in a method."""
        if self.function.owner is None or self.function.binding == "static":
            return None
        return next(iter(self.arguments.values()), None)

    @property
    def is_entry(self) -> bool:
        """Whether the analysis made this call up, because nothing in the file does."""
        return self.call.synthetic


class Application:
    """One call of a transformed function."""

    def __init__(self, transformed: Transformed, call: Call) -> None:
        self.transformed, self.call = transformed, call
        self.transform = transformed.transform
        self.tracked: list[Value] = []
        """The arguments that the transform sees afresh on each call."""
        self.differentiated: list[int] = []
        self.result: Value | None = None
        self.start = self.end = call.time
