"""Whether an expression stands for a distributed wrapper or for what is inside it.

To the analysis the two are one value. This follows the expression back, through assignments, arguments and returns,
to the call that wrapped the object, to one that unwrapped it, or to the object's making.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import islice
from typing import Any, NamedTuple

import libcst as cst

from mllint.api import Activation, Call, Module, Op, Role, Site, Transformed, Value, Write, flow, syntax
from mllint.domain import ranks
from mllint.domain.rows import Action
from mllint.libraries.shared.models import submodules
from mllint.queries.module import remembered

_MOST_STEPS = 200
_MOST_WRITES = 8


class Route(Enum):
    WRAPPER = auto()
    ORIGINAL = auto()
    """A name that was bound before the wrapping."""
    UNWRAPPED = auto()
    UNKNOWN = auto()


class Use(NamedTuple):
    """A call, from outside, of a wrapped model or of one of its methods or layers."""

    call: Call
    model: Value
    wrap: Call


def bare(value: Value) -> Value:
    """Without `torch.compile` around it."""
    while type(value) is Transformed:
        value = value.function
    return value


@remembered
def wrapped_models(module: Module) -> dict[Value, Call]:
    found = {}
    for call in module.events(Action.REPLICATE, Action.PREPARE):
        for value in filter(None, [call.slot("model")] if call.action is Action.REPLICATE else call.values):
            if (value.members or {}).get("module") is value and bare(value).role in (Role.MODEL, None):
                found[bare(value)] = call
    return found


@remembered
def uses(module: Module) -> list[Use]:
    """In time order."""
    wraps = wrapped_models(module)
    owners = {part: model for model in wraps for part in submodules(model)} | {model: model for model in wraps}
    found = []
    for call in module.record.calls if wraps else ():
        subject = bare(call.receiver or call.callee)
        model = next((owners[holder] for holder in subject.holders if holder in owners), None)
        if call.written is not call or model is None or bare(call.result) is subject or call.time < wraps[model].time:
            continue
        is_inside = any(a.receiver in owners and a.start > wraps[model].time for a in call.stack())
        if not is_inside and call.result.op is not Op.PARAMETERS and not call.excludes(wraps[model]):
            found.append(Use(call, model, wraps[model]))
    return found


def routes_of(module: Module, use: Use) -> set[Route]:
    node = use.call.node
    return routes(module, use.model, use.call, node.func if type(node) is cst.Call else node)


def routes(module: Module, target: Value, site: Site, node: cst.CSTNode) -> set[Route]:
    """The ways in which the expression `node`, evaluated at `site`, may lead to `target`."""
    return _Search(module, target).of(site, node)


@remembered
def _writes(module: Module) -> dict[object, list[Write]]:
    """A variable's by its frame and name; an attribute's by the value that is stored, and the name."""
    index: dict[object, list[Write]] = defaultdict(list)
    for write in module.record.writes:
        if write.kind == "variable":
            index[write.owner, write.key].append(write)
        elif write.kind == "attribute":
            for value in {bare(write.value), *map(bare, write.value.options)}:
                index[value, write.key].append(write)
    return index


@remembered
def _calls(module: Module) -> dict[int, list[Call]]:
    index = defaultdict(list)
    for call in module.record.calls:
        if call.written is call or type(call.node) is cst.Attribute:  # the latter is a property's
            index[id(call.node)].append(call)
    return index


class _Search:
    def __init__(self, module: Module, target: Value) -> None:
        self.module, self.target, self.steps = module, target, 0

    def of(self, site: Site, node: cst.CSTNode | None) -> set[Route]:
        self.steps += 1
        if self.steps > _MOST_STEPS:
            return {Route.UNKNOWN}
        if type(node) is cst.Name:
            return set() if node.value == "None" else self._variable(site, node.value)
        if type(node) is cst.Attribute:
            return self._attribute(site, node)
        if type(node) is cst.Subscript:
            return self._part_of(site, node.value)
        if type(node) is cst.IfExp:
            return _choice([self.of(site, node.body), self.of(site, node.orelse)], _asks_if_wrapped(node.test))
        call = self._call_at(site, node) if type(node) is cst.Call else None
        return self._result(call) if call else {Route.UNKNOWN}

    def _call_at(self, site: Site, node: cst.CSTNode | None) -> Call | None:
        return next(flow.back_from(_calls(self.module).get(id(node), []), site.time + 1), None)

    def _variable(self, site: Site, name: str) -> set[Route]:
        frame = site.context.frame.owner(name)
        writes, is_covered = _latest(_writes(self.module).get((frame, name), []), site)
        found = self._assigned(writes)
        if is_covered or frame is None:
            return found or {Route.UNKNOWN}
        if frame.activation is not None and name in frame.activation.arguments:
            passed = self._argument(frame.activation, name)
            return _choice([found, passed], all(map(_is_chosen_by_wrapping, writes)))
        return found or {Route.UNKNOWN}

    def _argument(self, activation: Activation, name: str) -> set[Route]:
        call, value = activation.call, activation.arguments[name]
        if call.synthetic:
            return {Route.ORIGINAL if value is self.target else Route.UNKNOWN}
        return self.of(call, call.node_of(value))

    def _attribute(self, site: Site, node: cst.Attribute) -> set[Route]:
        name = node.attr.value
        if (getter := self._call_at(site, node)) is not None and getter.followed:
            return self._returned(getter.followed)
        if stores := _writes(self.module).get((self.target, name)):
            writes, _ = _latest(stores, site)
            # Another method may set it at any time.
            others = [w for w in stores[-_MOST_WRITES:] if w.context.entry != site.context.entry and w.time > site.time]
            return self._assigned([*writes, *others]) or {Route.UNKNOWN}
        if name == "module" and (self.target.members or {}).get(name, self.target) is self.target:
            return {Route.UNWRAPPED}
        return self.of(site, node.value) if name in ("forward", "__call__") else self._part_of(site, node.value)

    def _part_of(self, site: Site, whole: cst.CSTNode) -> set[Route]:
        """What a wrapper does with its model's other methods and layers is up to its library."""
        return {Route.UNKNOWN if route is Route.WRAPPER else route for route in self.of(site, whole)}

    def _assigned(self, writes: list[Write]) -> set[Route]:
        found = [self.of(write, _source(write)) for write in writes]
        return _choice(found, all(map(_is_chosen_by_wrapping, writes[:-1] or writes)))

    def _returned(self, activation: Activation) -> set[Route]:
        sites = [site for _, site in activation.returned]
        found = [self.of(site, self._item_holding_target(site.node, value)) for value, site in activation.returned]
        return _choice(found, all(map(_is_chosen_by_wrapping, sites))) or {Route.UNKNOWN}

    def _item_holding_target(self, node: cst.CSTNode, value: Value) -> cst.CSTNode | None:
        items = getattr(value, "items", None)
        if type(node) is not cst.Tuple or not items or len(items) != len(node.elements):
            return node
        places = [e.value for e, item in zip(node.elements, items, strict=True) if bare(item) is self.target]
        return places[0] if len(places) == 1 else None

    def _result(self, call: Call) -> set[Route]:
        if call.action in (Action.REPLICATE, Action.PREPARE):
            return {Route.WRAPPER}
        if call.action is Action.UNWRAP or (call.name == "builtins.getattr" and call.constant(1, "", "") == "module"):
            return {Route.UNWRAPPED}
        if any(option.node is call.node for option in self.target.options):
            return {Route.ORIGINAL}
        if call.followed is not None:
            return self._returned(call.followed)
        if call.opaque:
            return {Route.UNKNOWN}
        # A library call that hands the object on: `to`, `compile`, `tqdm`, `enumerate`.
        if call.receiver is not None and bare(call.receiver) is self.target:
            return self.of(call, call.receiver_node)
        given = next((v for v in call.values if bare(v) is self.target or self.target in v.inputs), None)
        return self.of(call, call.node_of(given) if given else None)


def _latest(writes: Sequence[Write], site: Site) -> tuple[list[Write], bool]:
    """The writes that may be the last before `site`, latest first, and whether one of them surely ran."""
    found = []
    for write in islice(flow.back_from(writes, site.time), _MOST_WRITES):
        if not write.excludes(site):
            found.append(write)
            if write.accompanies(site):
                return found, True
    return found, False


def _source(write: Write) -> cst.CSTNode | None:
    """The expression that is assigned."""
    statement: Any = write.tree.statement(write.node)
    if type(statement) not in (cst.Assign, cst.AnnAssign):
        return None
    targets, source = write.tree.parent(write.tree.parent(write.node) or write.node), statement.value
    if type(targets) is cst.Tuple and type(source) is cst.Tuple:
        pairs = zip(targets.elements, source.elements, strict=False)
        return next((given.value for target, given in pairs if target.value is write.node), None)
    return source  # type: ignore[no-any-return]


def _choice(options: list[set[Route]], is_by_wrapping: bool) -> set[Route]:
    """`net.module if is_wrapped else net` is the inner model on both arms."""
    found = {route for option in options for route in option}
    return {Route.UNWRAPPED} if is_by_wrapping and {Route.UNWRAPPED} in options else found


def _is_chosen_by_wrapping(site: Site) -> bool:
    outer = len(site.activation.call.context.guards) if site.activation else 0
    return all(_asks_if_wrapped(guard.test) for guard in site.context.guards[outer:][-1:])


def _asks_if_wrapped(test: cst.CSTNode) -> bool:
    names = (part.value for part in syntax.walk(test) if type(part) is cst.Name)
    return any(name in ("hasattr", "isinstance", "type") or ranks.says_distributed(name) for name in names)


def feeds(call: Call, ingredients: set[Value]) -> bool:
    return not call.context.no_grad and any(part in ingredients for part in _outputs(call))


def _outputs(call: Call) -> Iterator[Value]:
    yield call.result
    yield from flow.held(call.result)
