"""Methods of lists, dicts and sets."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.kinds import words
from mllint.domain.ops import Op
from mllint.domain.values import Container, Value
from mllint.interpreter import containers, dispatch, items, names
from mllint.interpreter.joins import join

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


MUTATING_METHODS = words("append appendleft extend insert add update pop popitem remove clear setdefault sort reverse")


def call_method(run: Run, call: Call, container: Container) -> Value | None:
    method, node = call.method, call.node
    if method in MUTATING_METHODS:
        return _mutate(run, call, container)
    if method == "copy":
        twin = Container(run, node, Op.SHALLOW_COPY, (container,))
        twin.kind, twin.items, twin.element, twin.keys = (
            container.kind,
            container.items,
            container.element,
            container.keys,
        )
        twin.entries = dict(container.entries) if container.entries is not None else None
        return twin
    if method == "get" and call.args:
        return join(run, [items.read(run, container, call.args[0], node), *call.args[1:2]])
    if method in ("values", "items", "keys"):
        key, value = containers.next_of(run, container, node, None), containers.values_of(run, container, node)
        element = {"keys": key, "values": value}.get(method) or containers.make(run, node, "tuple", [key, value])
        view = containers.of(run, node, "iterable", element, *([] if method == "keys" else [container]))
        view.op = Op.VIEW
        if container.entries and container.element is None and method != "keys":
            pairs = [[names.literal(run, node, key), entry] for key, entry in container.entries.items()]
            rows = [containers.make(run, node, "tuple", pair) if method == "items" else pair[1] for pair in pairs]
            view.items, view.element = rows, None
        return view
    if method in ("tensors", "subset") and container.op is Op.PARAMETERS:
        return container
    return None


def _mutate(run: Run, call: Call, container: Container) -> Value | None:
    method, node = call.method, call.node
    added = call.args[-1] if call.args else Value(run, node, Op.UNKNOWN)
    result = None
    if method == "extend" and call.args:
        added = containers.element_of(run, added, node)
    write = containers.note_mutation(run, node, container, added)
    write.call = call
    if method in ("append", "appendleft", "insert", "add", "extend"):
        containers.add(run, container, added)
        if method != "append":
            containers.forget_order(run, container)
    elif method == "update":
        for source in (*call.args, containers.make_dict(run, node, dict(call.kwargs))):
            containers.update(run, container, source)
    elif method == "setdefault" and len(call.args) == 2:
        containers.put(run, container, *call.args)
        result = call.args[1]
        if type(result) is Container:
            result.context = container.context  # it is made for the first use of its key, and stays
    else:
        write.key = "clear"
        if method == "pop":
            index = call.args[0] if call.args else Value(run, node, Op.UNKNOWN)
            result = join(run, [items.read(run, container, index, node), *call.args[1:2]])
        containers.forget_order(run, container)
    return result


def call_unknown_method(run: Run, call: Call, receiver: Value) -> Value | None:
    """The same methods on an object of unknown type."""
    if call.method in ("append", "extend") and len(call.args) == 1:
        containers.note_mutation(run, call.node, receiver, call.args[0]).call = call
        if len(receiver.inputs) < 16 and receiver.op is not Op.JOIN:
            receiver.inputs = (*receiver.inputs, call.args[0])
        return dispatch.result_of(run, call)
    if call.method in ("items", "values", "keys", "get", "format", "join", "startswith", "endswith"):
        return dispatch.result_of(run, call)
    return None
