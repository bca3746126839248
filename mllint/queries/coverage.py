"""How much of each training loop and traced step the analysis understood, so that silence can be told from health."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mllint.domain.context import Activation, Application, Loop, Site
from mllint.domain.escapes import Escape, Reason
from mllint.domain.events import Call
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.rows import Action
from mllint.domain.values import Container, External, Instance, Value, underlying_function
from mllint.queries import flow, gradients, steps
from mllint.queries.module import Module

_OPTIMIZERS = (Role.OPTIMIZER, Role.GRADIENT_TRANSFORMATION, Role.TRAIN_STATE)
_DATA = (Role.LOADER, Role.DATASET)
_LOST = (Reason.UNKNOWN_LIBRARY, Reason.UNKNOWN_CALLEE, Reason.BUDGET)


class Lost(NamedTuple):
    reason: str
    at: Site
    message: str
    help: str


class Unit(NamedTuple):
    kind: str
    at: Site
    recognised: dict[str, str]
    """The code of each part that was identified: "model", "loss", "optimizer" and "data"."""
    lost: list[Lost]


class _Span(NamedTuple):
    kind: str
    at: Site
    start: int
    end: int


def units(module: Module) -> list[Unit]:
    """One for each place. Where several paths reach it, the best understood speaks."""
    objectives = sorted(gradients.objectives(module), key=lambda objective: objective.site.time)
    losses = {objective.site: objective.value for objective in objectives}
    loss_sites = list(losses)
    best: dict[tuple[str, int], Unit] = {}
    for span in _spans(module, loss_sites):
        unit = _unit(module, span, [losses[site] for site in flow.between(loss_sites, span.start, span.end)])
        key = unit.kind, id(unit.at.node)
        if key not in best or len(unit.lost) < len(best[key].lost):
            best[key] = unit
    return list(best.values()) or list(_hand_overs(module))


def _spans(module: Module, loss_sites: list[Site]) -> Iterator[_Span]:
    traced = {id(applied): applied for applied in module.record.applications if applied.call.context.trace is None}
    for applied in traced.values():
        if applied.transform.traces and not applied.transform.control_flow:
            yield _traced(applied)
    scopes: dict[Loop | Activation, None] = {}
    for site in (*loss_sites, *module.events(Action.UPDATE)):
        loops = [loop for loop in site.loops if loop.is_written and loop.context.trace is None]
        if loops:
            scopes[loops[-1]] = None
        elif site.activation is not None and site.context.trace is None:
            scopes[site.activation] = None
    for scope in scopes:
        if isinstance(scope, Loop):
            yield _Span("training loop", scope, scope.time, scope.end)
        else:
            yield _Span("training step", scope.function, scope.start, scope.end)


def _traced(applied: Application) -> _Span:
    function = underlying_function(applied.transformed)
    return _Span("traced step", function or applied.transformed, applied.start - 1, applied.end)


def _unit(module: Module, span: _Span, losses: list[Value]) -> Unit:
    calls = flow.between(module.record.calls, span.start, span.end)
    forwards = flow.between(module.record.model_calls, span.start, span.end)
    stepped = [step.optimizer for step in steps.between(module, span.start, span.end)]
    receivers = [call.receiver for call in calls if call.receiver is not None]
    iterable = span.at.iterable if isinstance(span.at, Loop) else None
    behind_loss = {source for loss in losses for source in flow.sources(loss)}

    model = _with_role([*(call.callee for call in forwards), *receivers], (Role.MODEL,))
    optimizer = _with_role([*stepped, *receivers], _OPTIMIZERS)
    data = iterable and (_with_role(flow.sources(iterable), _DATA) or (iterable if _is_plain(iterable) else None))
    parts = {"model": model, "loss": losses[0] if losses else None, "optimizer": optimizer, "data": data}

    lost = [
        _lost_at(escape)
        for escape in flow.between(module.escapes.all, span.start, span.end)
        if escape.reason in _LOST and _matters(escape, span, behind_loss)
    ]
    for name in ("model", "optimizer"):
        if (value := parts[name]) is not None:
            escapes = (found for found in module.escapes.of(value) if found.time <= span.end)
            lost += (_lost_at(found, name) for found in escapes if found.reason is not Reason.UNKNOWN_HOLDER)
    unknown = [("optimizer", stepped[0])] if stepped and optimizer is None else []
    unknown += [("data", iterable)] if iterable is not None and data is None else []
    lost += (_unknown_value(value, span.at, f"the {name}") for name, value in unknown)
    recognised = {name: _name(module, value) for name, value in parts.items() if value is not None}
    once = {(id(one.at.node), one.message): one for one in reversed(lost)}
    return Unit(span.kind, span.at, recognised, sorted(once.values(), key=lambda one: one.at.time))


def _name(module: Module, value: Value) -> str:
    """The first variable that holds it, or else its code."""
    named = (write for write in flow.stores(module, value) if write.kind == "variable" and write.value is value)
    made = value.cls.node.name.value if type(value) is Instance and value.cls else value.label
    return next((str(write.key) for write in named), made)


def _with_role(values: Iterable[Value], roles: tuple[Role, ...]) -> Value | None:
    return next((value.unwrapped for value in values if value.role in roles), None)


def _is_plain(iterable: Value) -> bool:
    """A range, a list or an array: there is nothing more to know of it."""
    return type(iterable) is Container or iterable.is_array or iterable.op is Op.RANGE


def _matters(escape: Escape, span: _Span, behind_loss: set[Value]) -> bool:
    """Unseen code matters where it is traced, or helps to make the loss. A logger beside the step does not."""
    call = escape.event
    if not isinstance(call, Call) or call.row is not None:
        return False
    if escape.reason is Reason.UNKNOWN_CALLEE and call.method and _origin(call.callee).op is not Op.PARAMETER:
        return False  # a method of an unknown result: the loss of track is where that was made
    return span.kind == "traced step" or escape.reason is Reason.BUDGET or call.result in behind_loss


def _origin(value: Value) -> Value:
    """What an unknown value was taken from."""
    value = value.unwrapped
    while value.inputs and value.op in (Op.ATTRIBUTE, Op.ITEM) and value.inputs[0].role is None:
        value = value.inputs[0].unwrapped
    return value


def _lost_at(escape: Escape, handed: str = "") -> Lost:
    call = escape.event
    title = call.title if isinstance(call, Call) else escape.label
    given = f"`{title}`, which is handed the {handed}," if handed else f"`{title}`"
    if escape.reason is Reason.BUDGET:
        advice = "split the function or shorten the chain of calls; its own file's check still covers it"
        return Lost("budget", escape, f"{given} is too large or too deep to follow", advice)
    if escape.reason is Reason.UNKNOWN_LIBRARY:
        return _unknown_library(escape, escape.name, given)
    if isinstance(call, Call) and not handed:
        return _unknown_value(call.callee, escape, f"`{title}`")
    advice = "annotate what is called with its class, or describe its library in a model file"
    return Lost("escape", escape, f"{given} is code that mllint cannot see", advice)


def _unknown_library(at: Site, name: str, subject: str) -> Lost:
    package = name.partition(".")[0]
    advice = f"describe `{package}` in a model file; if it is your own code, add its folder to the `src` setting"
    return Lost("unknown library", at, f"{subject} comes from `{package}`, which has no model", advice)


def _unknown_value(value: Value, at: Site, subject: str) -> Lost:
    origin = _origin(value)
    maker = origin.call.callee if origin.call is not None and origin.call.opaque else origin
    if type(maker) is External and origin.call is not None:
        return _unknown_library(at, maker.name, subject)
    if origin.op is Op.PARAMETER:
        name = origin.label.partition(":")[0].partition("=")[0].strip()
        advice = f"annotate `{name}` with its class, or also check a file that calls this function"
        source = "is a parameter" if subject == f"`{name}`" else f"comes from the parameter `{name}`,"
        return Lost("unknown value", at, f"{subject} {source} whose type is not known", advice)
    advice = "annotate it with its class where it is assigned"
    return Lost("unknown value", at, f"{subject} comes from `{origin.label}`, whose type is not known", advice)


def _hand_overs(module: Module) -> Iterator[Unit]:
    """With no loop in sight, a model that is given to an unknown library may well be trained there."""
    seen = set()
    for escape in module.escapes.all:
        model = _with_role(escape.values, (Role.MODEL,)) if escape.reason is Reason.UNKNOWN_LIBRARY else None
        if model is not None and module.owns(escape) and id(escape.node) not in seen:
            seen.add(id(escape.node))
            yield Unit("hand-over", escape, {"model": _name(module, model)}, [_lost_at(escape, "model")])
