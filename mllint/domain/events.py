"""What the analysis saw happen, in order. Rules read this record."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

import libcst as cst

from mllint.domain.context import Activation, Application, Block, Clock, Frame, Loop, Path, Site
from mllint.domain.escapes import Escapes
from mllint.domain.rows import RECEIVER, Action, Argument, Row, Trait
from mllint.domain.values import NOT_CONSTANT, Transformed, Value
from mllint.source import syntax

if TYPE_CHECKING:
    from mllint.domain.kinds import Loss


class Event(Site):
    def __init__(self, now: Clock, node: cst.CSTNode) -> None:
        now.time += 1
        self.node, self.context, self.time = node, now.context, now.time


class Call(Event):
    name = ""
    """The qualified name, when a library function or class is called."""
    method = ""
    row: Row | None = None
    """What a library's model says of the function, class or method."""
    receiver: Value | None = None
    has_unknown_arguments = False
    """Through `*args` or `**kwargs`."""
    spread: tuple[Value, ...] = ()
    """The values behind those."""
    traced_by: Application | None = None
    """The transform that makes this call."""
    applied: Application | None = None
    """Set when a transformed function is called."""
    followed: Activation | None = None
    opaque = False
    """Code ran that the analysis knows nothing about."""
    synthetic = False
    written: Call | None = None
    """The call as the code spells it, which this one may only pass on. None when a library makes the call."""
    end = 0
    result: Value

    def __init__(
        self, now: Clock, node: cst.CSTNode, callee: Value, args: list[Value], kwargs: dict[str, Value]
    ) -> None:
        now.time += 1
        self.node, self.context, self.time = node, now.context, now.time
        self.callee, self.args, self.kwargs = callee, args, kwargs

    @property
    def values(self) -> tuple[Value, ...]:
        return (*self.args, *self.kwargs.values())

    @property
    def title(self) -> str:
        """The callee as the code writes it."""
        node = self.node.decorator if type(self.node) is cst.Decorator else self.node
        return syntax.label(node.func if type(node) is cst.Call else node)

    @property
    def receiver_node(self) -> cst.BaseExpression | None:
        node = self.node
        return node.func.value if type(node) is cst.Call and type(node.func) is cst.Attribute else None

    def argument(self, position: int | None, *names: str) -> Value | None:
        """What is passed at a position or under one of these names. A known signature corrects the position."""
        parameters = self.row.parameters if self.row else ()
        if (
            names
            and parameters
            and (position is None or position >= len(parameters) or parameters[position] not in names)
        ):
            position = next((parameters.index(name) for name in names if name in parameters), position)
        if position is not None and position < len(self.args):
            return self.args[position]
        for name in names:
            if name in self.kwargs:
                return self.kwargs[name]
        return None

    def has(self, trait: Trait) -> bool:
        return self.row is not None and trait in self.row.traits

    @property
    def action(self) -> Action | None:
        return self.row and self.row.action

    def slot(self, name: str) -> Value | None:
        """The argument that plays this part in the call's action, such as the "loss" of a backward pass."""
        return self.passed(self.row and self.row.slots.get(name))

    def passed(self, where: Argument | None) -> Value | None:
        if where is None:
            return None
        return self.receiver if where == RECEIVER else self.argument(where.position, *where.keywords)

    def constant(self, position: int | None, name: str, default: Any) -> Any:
        """An argument's constant, `default` when it is left out, or NOT_CONSTANT."""
        value = self.argument(position, name)
        if value is None:
            return NOT_CONSTANT if self.has_unknown_arguments else default
        return value.constant

    def node_of(self, value: Value) -> cst.BaseExpression | None:
        """The expression that passes `value`."""
        written = self.written
        if written is None or type(written.node) is not cst.Call:
            return None
        for position, arg in enumerate(written.node.args):
            if arg.star:
                return None
            if (written.kwargs.get(arg.keyword.value) if arg.keyword else written.argument(position)) is value:
                return arg.value
        return None


class Access(Event):
    """A use of a variable (`owner` is its frame), or of an attribute or item. An unknown item has no key."""

    def __init__(self, now: Clock, node: cst.CSTNode, owner: Frame | Value, key: Any, value: Value) -> None:
        now.time += 1
        self.node, self.context, self.time = node, now.context, now.time
        self.owner, self.key, self.value = owner, key, value

    @property
    def is_global(self) -> bool:
        return type(self.owner) is Frame and self.owner.parent is None

    def is_older_than(self, application: Application) -> bool:
        """Whether the variable or object existed before the transformed call began."""
        return (self.owner if isinstance(self.owner, Frame) else self.owner.holder).time < application.start

    def owner_is_made_in(self, loop: Loop) -> bool:
        return self.owner.time > loop.time if isinstance(self.owner, Frame) else self.owner.made_in(loop)


class Read(Access):
    """Recorded for variables of outer scopes, and for attributes and items under a transform."""


class Write(Access):
    kind = "variable"
    """"variable", "attribute", "item", or "mutation" for a method such as `append`."""
    previous: Value | None = None
    index: Value | None = None
    """What an item is written at."""
    augments = False
    call: Call | None = None

    def sets(self, *attributes: str) -> bool:
        return self.kind == "attribute" and self.key in attributes


class Use(Event):
    """A value is tested for truth under a transform, or an iterator is consumed."""

    def __init__(self, now: Clock, node: cst.CSTNode, value: Value) -> None:
        super().__init__(now, node)
        self.value = value


class Clash(Event):
    """float64 meets float32. `model` is the float32 side when that is a layer."""

    def __init__(self, now: Clock, node: cst.CSTNode, wide: Value, narrow: Value, result: Value | None) -> None:
        super().__init__(now, node)
        self.wide, self.narrow, self.result = wide, narrow, result
        self.call: Call | None = None
        self.operands: tuple[Value, ...] = ()
        self.way: tuple[Value, ...] = (wide,)
        """From `wide` back to a value that is surely float64."""
        self.arm: Path = ()
        """The branches on which `wide` is that value."""

    @property
    def raises(self) -> bool:
        return self.result is None


class LossCall(NamedTuple):
    call: Call
    name: str
    row: Loss
    options: Call
    """The call that holds `from_logits` and the like: a loss object's constructor."""
    prediction: Value
    target: Value


class Record:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.calls_by_name: dict[str, list[Call]] = defaultdict(list)
        self.calls_by_method: dict[str, list[Call]] = defaultdict(list)
        self.calls_by_action: dict[str, list[Call]] = defaultdict(list)
        self.calls_by_trait: dict[str, list[Call]] = defaultdict(list)
        self.model_calls: list[Call] = []
        self.loss_calls: list[LossCall] = []
        self.reads: list[Read] = []
        self.writes: list[Write] = []
        self.tests: list[Use] = []
        self.consumptions: list[Use] = []
        self.clashes: list[Clash] = []
        self.escapes = Escapes()
        self.loops: list[Loop] = []
        self.blocks: list[Block] = []
        self.repetitions: list[Value] = []
        """Lists and tuples made by `items * count`, with those two as their inputs."""
        self.activations: list[Activation] = []
        self.builds: list[Transformed] = []
        self.applications: list[Application] = []
        self.operations: dict[str, list[Value]] = defaultdict(list)
        """Results of array operations and arithmetic, by operation."""
