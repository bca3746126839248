from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import (
    Container,
    Finding,
    Instance,
    Module,
    Op,
    Premise,
    Role,
    Severity,
    Value,
    Write,
    flow,
    rule,
    syntax,
)
from mllint.domain.conditions import Relation
from mllint.domain.rows import Trait
from mllint.libraries.keras.versions import major_version
from mllint.libraries.shared.models import submodules
from mllint.queries import optimizers, ownership
from mllint.queries.module import remembered

from . import _registering


@rule("MLL304", "unregistered-module", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """Layers or parameters are kept where their module cannot find them.

    `nn.Module` does not look inside plain lists, tuples and dicts, so what they hold is not trained, saved or moved to
    the device. A Keras 3 layer likewise ignores a `tf.Variable` attribute.

    Bad:
    ```python
    import torch
    from torch import nn

    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = [nn.Linear(4, 4) for _ in range(3)]
    ```

    Good:
    ```python
    import torch
    from torch import nn

    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([nn.Linear(4, 4) for _ in range(3)])
    ```

    Not reported: layers that are also registered another way, or handed to code that mllint cannot see; layers without
    weights; a single model that was passed in, such as a teacher; weights that the code trains or assigns by hand;
    lists in Keras, which it tracks; Keras 2, and Keras of unknown version.

    Fix: unsafe; wraps the container in `ModuleList`, `ModuleDict`, `ParameterList` or `ParameterDict`, or uses
    `keras.Variable`. There is none where the code needs what those lack, such as `get`, `+` or keys that are not names.
    """
    for write, container, item in hidden_in_containers(module):
        holder = _holder_for(container, item)
        yield Finding(
            write,
            f"`{write.label}` is a plain {container.kind}, so what it holds is not trained, saved or moved",
            f"use `nn.{holder}`",
            because=[
                Premise("the layers are there to be run", _may_be_run(module, write)),
                Premise("no method registers them later", write.key not in _registered_in_loops(module)),
                Premise("no unseen code registers them", None if _escapes(module, write, container, item) else True),
            ],
            harm=(item, f"the module's `parameters()` and `state_dict()` leave out `{item.label}`"),
            fix=partial(_registering.wrap, module, write, container, item, holder),
        )
    for write, variable in untracked_variables(module):
        yield Finding(
            write,
            f"Keras 3 does not track the `tf.Variable` in `{write.label}`, so it is not trained or saved",
            "use `self.add_weight(...)` or `keras.Variable`",
            because=[Premise("the project uses Keras 3", _is_keras_3(module))],
            fix=partial(_registering.use_keras_variable, module, write, variable),
        )


def hidden_in_containers(module: Module) -> Iterator[tuple[Write, Container, Value]]:
    """Plain containers on a torch module, each with a layer or parameter that the module has no other way to."""
    for write, owner in ownership.model_attributes(module, "torch"):
        container, members = write.value, owner.members or {}
        if type(container) is not Container or container.kind not in ("list", "tuple", "dict"):
            continue
        own = [item for item in flow.held(container) if _is_own_weight(item, owner)]
        own = [item for item in own if not _is_wrapped_to_hide(write, container, item)]
        own = own or _layers_taken_in(module, container)
        if not own or not flow.holds(members.get(write.key, owner), container):
            continue
        proper = [member for member in members.values() if not any(type(o) is Container for o in member.options)]
        registered = {part for member in proper for part in submodules(member)}
        if hidden := [item for item in own if item not in registered and not _is_handed_on(module, item)]:
            yield write, container, hidden[0]


def _is_own_weight(item: Value, owner: Value) -> bool:
    """A model that was passed in, or copied, is often hidden on purpose: a teacher, or a moving average."""
    is_layer = item.role is Role.MODEL or item.op is Op.PARAMETER_OF
    is_clone = item.op is Op.DEEPCOPY and bool(item.loops)  # a stack of equal layers
    return (
        is_layer
        and (is_clone or ownership.is_new_state(item))
        and item.time > owner.time
        and ownership.has_weights(item)
    )


def _is_wrapped_to_hide(write: Write, container: Container, item: Value) -> bool:
    """`(teacher,)` around an argument, or a part of one, has no use but to keep it from being registered."""
    node, function = container.node, write.activation
    if not isinstance(node, cst.Tuple | cst.List) or len(node.elements) != 1 or function is None:
        return False
    if type(node.elements[0]) is not cst.Element or not isinstance(node.elements[0].value, cst.Name | cst.Attribute):
        return False
    is_made_here = item.is_within(function) and type(flow.caller_in(item, function).node) is cst.Call
    return not is_made_here


def _layers_taken_in(module: Module, container: Container) -> list[Value]:
    """The modules of an argument, copied one by one into a container whose items the code calls."""
    added = [write for write in flow.writes_to(module, container) if write.loops and write.value.op is Op.ELEMENT]
    checked = [write.value for write in added if _is_checked_to_be_module(write)]
    return [item for item in checked if any(part in _callees(module) for part in flow.derived(module, item, _is_pick))]


def _is_checked_to_be_module(write: Write) -> bool:
    tests = (c.operands[0].call for c in write.conditions() if c.relation is Relation.TRUTH and c.holds)
    checks = (test for test in tests if test is not None and test.name == "builtins.isinstance")
    is_checked = any(check.args[:1] == [write.value] and _is_module_class(check.args[-1]) for check in checks)
    return is_checked or write.value.role is Role.MODEL


def _is_module_class(cls: Value) -> bool:
    return any(row.kind is not None and row.kind.role is Role.MODEL for row in cls.rows)


def _is_pick(value: Value) -> bool:
    return value.op in (Op.JOIN, Op.MANY, Op.ELEMENT)


@remembered
def _callees(module: Module) -> set[Value]:
    return {call.callee for call in module.record.calls}


def _may_be_run(module: Module, write: Write) -> bool:
    """Not so in an object that the script makes only to look at: it has no `forward`, and nothing reads the layers."""
    owner = write.owner
    if type(owner) is not Instance or owner.cls is None or owner.call is None or owner.call.synthetic:
        return True
    has_methods = any(set(cls.frame.scope.bindings) - {"__init__"} for cls in owner.cls.lineage)
    if has_methods or owner.activation is not None:
        return True
    reads = (node for node in syntax.walk(module.tree.module) if type(node) is cst.Attribute)
    return any(read.attr.value == write.key and not module.tree.enclosing(read, cst.ClassDef) for read in reads)


def _escapes(module: Module, write: Write, container: Container, item: Value) -> bool:
    """Whether unseen code is handed the layers, or gets at the module while it is being built."""
    kept = [added for added in flow.writes_to(module, container) if added.value is item]
    if any(call.opaque and not any(map(call.excludes, kept)) for call in flow.passed_to(module, item)):
        return True
    escapes = module.escapes.of(container, after=write, during=write.activation) if write.activation else ()
    return any(write.owner in escape.values or container in escape.values for escape in escapes)


@remembered
def _registered_in_loops(module: Module) -> set[str]:
    """The attributes that a loop goes over in order to register what they hold."""
    loops = {loop.node for call in module.calls_with(Trait.REGISTERS) for loop in call.local_loops}
    nodes = (node for loop in loops if type(loop) is cst.For for node in syntax.walk(loop.iter))
    return {node.attr.value for node in nodes if type(node) is cst.Attribute}


def _is_handed_on(module: Module, item: Value) -> bool:
    for call in flow.passed_to(module, item):
        is_registered = call.has(Trait.REGISTERS) or call.name == "builtins.setattr"
        if is_registered or call.result.role is Role.OPTIMIZER:
            return True
    if any(
        w.kind == "item" and isinstance(w.owner, Value) and w.owner.role is Role.MODEL
        for w in flow.stores(module, item)
    ):
        return True
    is_trained_by_hand = any(write.sets("grad") for write in flow.writes_to(module, item))
    return is_trained_by_hand or item in _given_to_optimizers(module)


@remembered
def _given_to_optimizers(module: Module) -> set[Value]:
    made = {call.result for call in module.record.calls if call.result.role is Role.OPTIMIZER}
    return {part for optimizer in made for part in optimizers.trained_by(optimizer)}


def _is_keras_3(module: Module) -> bool | None:
    version = major_version(module.tree.path, module.spellings, module.imports)
    return None if version is None else version >= 3


def untracked_variables(module: Module) -> Iterator[tuple[Write, Value]]:
    """Trainable `tf.Variable`s kept on a Keras layer."""
    for write, _ in ownership.model_attributes(module, "keras"):
        for item in flow.held(write.value):
            is_variable = item.name == "tensorflow.Variable" and ownership.is_new_state(item)
            is_trainable = is_variable and not ownership.is_frozen(item) and item.dtype not in ("int", "bool")
            if is_trainable and id(item.node) not in _trained_by_hand(module):
                yield write, item


@remembered
def _trained_by_hand(module: Module) -> set[int]:
    """The nodes of the variables that the code assigns, or asks a tape for."""
    given = [call.argument(1, "sources") for call in module.method_calls("gradient")]
    given += [call.receiver for call in module.method_calls("assign", "assign_add", "assign_sub")]
    return {id(item.node) for value in given if value is not None for item in flow.held(value)}


def _holder_for(container: Container, item: Value) -> str:
    return ("Parameter" if item.role is Role.PARAMETER else "Module") + ("Dict" if container.kind == "dict" else "List")
