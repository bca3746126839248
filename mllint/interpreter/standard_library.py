"""Python's builtins and standard library."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING

from mllint.domain.escapes import Escape, Reason
from mllint.domain.events import Call
from mllint.domain.kinds import Role, named
from mllint.domain.ops import Op
from mllint.domain.rows import Trait
from mllint.domain.values import Container, Function, Instance, Partial, Value
from mllint.interpreter import attributes, branches, containers, dispatch, loops
from mllint.interpreter.joins import join

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


Model = Callable[["Run", Call], Value | None]
MODELS: dict[str, Model] = {}
"""By qualified name. One that gives None leaves an unknown result made from the arguments."""


def handles(*names: str) -> Callable[[Model], Model]:
    def register(model: Model) -> Model:
        MODELS.update(dict.fromkeys(names, model))
        return model

    return register


def _elements(run: Run, call: Call, iterables: list[Value]) -> list[Value]:
    return [containers.element_of(run, value, call.node_of(value) or call.node) for value in iterables]


def _lazy(run: Run, call: Call, element: Value, sources: list[Value]) -> Container:
    result = containers.of(run, call.node, "generator", element, *sources)
    result.op, result.call = Op(call.name.rpartition(".")[2]), call
    return result


def _peek(run: Run, call: Call, iterables: list[Value]) -> list[Value]:
    """Elements for a lazy wrapper, which consumes nothing until it is consumed itself."""
    return [containers.next_of(run, value, call.node, None) for value in iterables]


def _counter(run: Run, call: Call) -> Value:
    return Value(run, call.node, Op.COUNTER).typed("python", "int")


@handles("builtins.range", "itertools.count")
def _range(run: Run, call: Call) -> Value:
    result = containers.of(run, call.node, "range", _counter(run, call), *call.args)
    result.op = Op.RANGE if not call.name.endswith("count") and not call.has_unknown_arguments else Op.COUNT
    return result


@handles("builtins.enumerate")
def _enumerate(run: Run, call: Call) -> Value | None:
    pair = [_counter(run, call), *_peek(run, call, call.args[:1])]
    return _lazy(run, call, containers.make(run, call.node, "tuple", pair), call.args[:1]) if call.args else None


@handles("builtins.zip", "itertools.product", "itertools.zip_longest")
def _zip(run: Run, call: Call) -> Value | None:
    if call.has_unknown_arguments:
        row = containers.items_of(_peek(run, call, list(call.spread))[0]) if call.spread else None
        if call.args or row is None:
            return None
        columns: list[Value] = [containers.of(run, call.node, "tuple", item) for item in row]
        return containers.make(run, call.node, "iterable", columns)
    return _lazy(run, call, containers.make(run, call.node, "tuple", _peek(run, call, call.args)), call.args)


@handles("builtins.iter", "builtins.reversed", "itertools.chain", "itertools.islice", "itertools.cycle")
def _iterator(run: Run, call: Call) -> Value | None:
    sources = call.args if call.name.endswith("chain") else call.args[:1]
    return _lazy(run, call, join(run, _peek(run, call, sources)), sources) if sources else None


@handles("builtins.filter")
def _filter(run: Run, call: Call) -> Value | None:
    return _lazy(run, call, _peek(run, call, call.args[1:])[0], call.args[1:]) if len(call.args) == 2 else None


@handles("builtins.map")
def _map(run: Run, call: Call) -> Value | None:
    if len(call.args) < 2:
        return None
    function, *sources = call.args
    if len(sources) == 1 and type(sources[0]) is Container and 0 < len(sources[0].items or ()) <= 8:
        results = [dispatch.invoke(run, call.node, function, [item]) for item in sources[0].items or ()]
        return containers.make(run, call.node, "iterable", results)
    element = loops.repeat(
        run,
        call.node,
        sources[0],
        lambda: dispatch.invoke(run, call.node, function, _peek(run, call, sources)),
        in_python=True,
    )
    return _lazy(run, call, element, sources)


@handles("builtins.next")
def _next(run: Run, call: Call) -> Value | None:
    if not call.args:
        return None
    element = containers.next_of(run, call.args[0], call.node, None)
    if type(element) is Value and element.op is Op.ELEMENT:
        element.op = Op.NEXT
    return element


@handles(*named("builtins", "list tuple set frozenset sorted"), "collections.deque")
def _collect(run: Run, call: Call) -> Value:
    kind = {"sorted": "list", "deque": "list"}.get(last := call.name.rpartition(".")[2], last)
    source = call.argument(0)
    if source is None:
        result = containers.make(run, call.node, kind, [])
    elif type(source) is Container and source.items is not None and last in ("list", "tuple"):
        result = containers.make(run, call.node, kind, list(source.items))
    else:
        result = containers.of(run, call.node, kind, _elements(run, call, [source])[0], source)
    result.call = call
    return result


@handles("builtins.dict", "collections.OrderedDict", "collections.defaultdict")
def _dict(run: Run, call: Call) -> Value:
    result = containers.make_dict(run, call.node, dict(call.kwargs))
    result.call = call
    if call.name.endswith("defaultdict") and call.args:
        result.default = result.element = dispatch.invoke(run, call.node, call.args[0], [])
    for source in (*call.args, *call.spread) if not call.name.endswith("defaultdict") else ():
        result.inputs = (*result.inputs, source)
        if type(source) is not Container or source.kind == "dict":
            containers.update(run, result, source)
            continue
        for pair in source.items if source.items is not None else _elements(run, call, [source]):
            containers.put(run, result, *containers.unpack(run, pair, 2, None, call.node))
    return result


@handles("builtins.sum", "builtins.min", "builtins.max", "builtins.abs", "builtins.round")
def _reduce(run: Run, call: Call) -> Value | None:
    op = Op(call.name.removeprefix("builtins."))
    operands = (
        _elements(run, call, call.args[:1]) if op is Op.SUM or (op[0] == "m" and len(call.args) == 1) else call.args
    )
    if not operands:
        return None
    if op in (Op.MIN, Op.MAX) and len(call.args) > 1 and run.context.transforms:
        branches.test(run, call.node, Value(run, call.node, Op.COMPARE, tuple(operands)))
    result = Value(run, call.node, op, tuple(operands))
    result.call = call
    first = operands[0]
    if all(operand.is_python_number for operand in operands):
        return result.typed("python", "float" if any(operand.dtype == "float" for operand in operands) else "int")
    return result.like(first) if all((o.library, o.dtype) == (first.library, first.dtype) for o in operands) else result


@handles(*named("builtins", "float int bool"))
def _number(run: Run, call: Call) -> Value:
    if call.args:
        branches.test(run, call.node, call.args[0])
    return dispatch.result_of(run, call, Op.SCALAR).typed("python", call.name.removeprefix("builtins."))


@handles("builtins.len")
def _length(run: Run, call: Call) -> Value:
    return dispatch.result_of(run, call, Op.SIZE).typed("python", "int")


@handles(*named("builtins", "isinstance hasattr callable issubclass"))
def _predicate(run: Run, call: Call) -> Value:
    return dispatch.result_of(run, call, Op.MEMBERSHIP).typed("python", "bool")


@handles(*named("math", "sqrt exp log log2 log10 sin cos tanh pow"), "random.random", "random.uniform", "random.gauss")
def _float(run: Run, call: Call) -> Value:
    return dispatch.result_of(run, call, Op.SCALAR).typed("python", "float")


@handles("builtins.getattr")
def _getattr(run: Run, call: Call) -> Value | None:
    if len(call.args) < 2 or type(call.args[1].constant) is not str:
        return None
    return attributes.read(run, call.args[0], call.args[1].constant, call.node)


@handles("builtins.setattr")
def _setattr(run: Run, call: Call) -> None:
    if len(call.args) == 3 and type(call.args[1].constant) is str:
        attributes.write(run, call.args[0], call.args[1].constant, call.args[2], call.node)
    elif len(call.args) == 3:
        owner, _, value = call.args
        run.record.escapes.add(Escape(call, Reason.UNKNOWN_HOLDER, (value,), call.name))
        for name, old in list((members := owner.members or {}).items()):
            if old.is_array:  # any of its arrays may be the one replaced
                run.store(members, name, join(run, [old, value]), owner.holder.time)


@handles("builtins.super")
def _super(run: Run, call: Call) -> Value | None:
    activation = run.context.activation
    if activation is None or activation.function.owner is None or activation.receiver is None:
        return None
    return Value(run, call.node, Op.SUPER, (activation.function.owner, activation.receiver))


@handles("builtins.property")
def _property(run: Run, call: Call) -> Value | None:
    getter = call.argument(0, "fget")
    if type(getter) is not Function:
        return None
    getter.binding = "property"
    if type(setter := call.argument(1, "fset")) is Function:
        getter.setter = setter
    return getter


@handles("collections.namedtuple")
def _named_tuple(run: Run, call: Call) -> Value | None:
    given = call.argument(1, "field_names")
    if given is None:
        return None
    names = [item.constant for item in containers.items_of(given) or ()] or [given.constant]
    if not all(type(name) is str for name in names):
        return None
    factory = dispatch.result_of(run, call, Op.NAMEDTUPLE)
    factory.name = " ".join(names).replace(",", " ")
    return factory


def make_named_tuple(run: Run, call: Call, factory: Value) -> Value:
    fields = tuple(factory.name.split())
    given = (call.argument(position, name) for position, name in enumerate(fields))
    row = containers.make(run, call.node, "tuple", [value or dispatch.result_of(run, call) for value in given])
    row.fields = fields
    return row


@handles("heapq.heappush")
def _push(run: Run, call: Call) -> None:
    if len(call.args) == 2 and type(heap := call.args[0]) is Container:
        containers.note_mutation(run, call.node, heap, call.args[1]).call = call
        containers.add(run, heap, call.args[1])


@handles("random.sample", "random.choices", "random.choice")
def _pick(run: Run, call: Call) -> Value | None:
    if not call.args:
        return None
    element = _peek(run, call, call.args[:1])[0]
    return element if call.name == "random.choice" else containers.of(run, call.node, "list", element)


@handles("typing.cast")
def _cast(run: Run, call: Call) -> Value | None:
    return call.argument(1)


@handles("functools.partial", "functools.partialmethod")
def make_partial(run: Run, call: Call) -> Value | None:
    if not call.args:
        return None
    result = Partial(run, call.node, Op(call.name.rpartition(".")[2].lower()), call.values)
    result.function, result.args, result.kwargs, result.call = call.args[0], call.args[1:], call.kwargs, call
    return result


@handles("copy.deepcopy", "copy.copy")
def _copy(run: Run, call: Call) -> Value | None:
    if not call.args:
        return None
    if type(call.args[0]) is Instance:
        twin = _copy_instance(run, call, call.args[0], 0)
        members = twin.members or {}
        if call.name.endswith("deepcopy") and twin.has(Trait.VIEWS_DATASET) and "dataset" in members:
            whole = members["dataset"]
            is_known = type(whole) is Instance
            members["dataset"] = (
                _copy_instance(run, call, whole, 0) if is_known else Value(run, call.node, Op.DEEPCOPY, (whole,))
            )
        return twin
    result = dispatch.result_of(run, call, Op.DEEPCOPY if call.name.endswith("deepcopy") else Op.SHALLOW_COPY)
    result.like(call.args[0]).role = call.args[0].role
    return result


def _copy_instance(run: Run, call: Call, original: Value, depth: int) -> Value:
    if type(original) is not Instance or depth > 3 or (depth and original.role is not Role.MODEL):
        return original
    twin = copy.copy(original)
    twin.node, twin.context, twin.time, twin.op = call.node, run.context, run.time, Op.DEEPCOPY
    twin.members = {
        name: _copy_instance(run, call, member, depth + 1)
        for name, member in (original.members or {}).items()
        if member.op is not Op.ATTRIBUTE or member.inputs[0] is not original
    }
    if original.layers is not None:
        twin.layers = [_copy_instance(run, call, layer, depth + 1) for layer in original.layers]
    return twin
