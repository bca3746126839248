from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import (
    Container,
    Finding,
    Instance,
    Module,
    Op,
    Patch,
    Premise,
    Role,
    Severity,
    Value,
    Write,
    codemods,
    flow,
    rule,
    syntax,
)
from mllint.libraries.shared.models import submodules
from mllint.queries import optimizers, ownership, purpose
from mllint.queries.module import remembered

_RIGHT = "requires_grad"
_MISSPELT = ("require_grad", "required_grad", "requires_grads", "require_grads", "requires_grad_", "require_grad_")
_PARTS = (Op.ELEMENT, Op.ITEM, Op.DATA, Op.VIEW, Op.VALUES, Op.ENUMERATE, Op.CONTAINER)


@rule("MLL310", "ineffective-freeze", Severity.ERROR, preview=True)
def check(module: Module) -> Iterator[Finding]:
    """An assignment that is meant to freeze weights does nothing.

    Tensors and modules accept any attribute, so a misspelt `requires_grad` raises no error. Nor does the right name on
    an `nn.Module`, on `p.data` or on a value of `state_dict()`. The weights go on training.

    Bad:
    ```python
    from torch import nn

    def freeze(backbone: nn.Module):
        for weight in backbone.parameters():
            weight.require_grad = False
    ```

    Good:
    ```python
    from torch import nn

    def freeze(backbone: nn.Module):
        for weight in backbone.parameters():
            weight.requires_grad = False
    ```

    Not reported: the right name on an object of unknown type, or after an `isinstance` check for tensors; a plain
    tensor; an attribute that the code reads back; a module that is also frozen properly, runs only under `no_grad`, or
    is in no optimizer.

    Fix: unsafe; writes the right name, or `requires_grad_(False)`, when other weights are seen to stay trainable.
    """
    for write, problem in _attempts(module):
        assert isinstance(write.owner, Value)
        model = _model_of(write.owner)
        is_module = write.owner.role is Role.MODEL
        yield Finding(
            write,
            f"`{write.label}` freezes nothing: {problem}",
            "call `requires_grad_(False)` on the module"
            if is_module
            else "set `requires_grad` on the parameter itself",
            because=[
                Premise("the code never reads the attribute", not _is_read(write)),
                Premise("nothing else freezes these weights", not _is_frozen(module, model)),
                Premise("they are trained", _may_be_trained(module, model)),
            ],
            harm=(write, "the weights still get gradients"),
            fix=partial(_freeze, module, write, write.owner, model),
        )


@remembered
def _attempts(module: Module) -> list[tuple[Write, str]]:
    writes = (write for write in module.record.writes if write.sets(_RIGHT, *_MISSPELT))
    return [(write, problem) for write in writes if write.value.constant is not True and (problem := _problem(write))]


def _problem(write: Write) -> str | None:
    owner = write.owner
    if not isinstance(owner, Value) or type(write.node) is not cst.Attribute:
        return None
    is_self = write.activation is not None and owner is write.activation.receiver
    if is_self and not (owner.role is Role.MODEL and _is_literally_false(write)):
        return None  # an option that the object keeps
    if write.key != _RIGHT:
        may_train = owner.role in (Role.PARAMETER, Role.MODEL) or (type(owner) is Value and not owner.is_array)
        return f"the attribute is spelled `{_RIGHT}`" if may_train else None
    if owner.role is Role.MODEL and owner.library == "torch":
        checks = (part for call in flow.isinstance_checks(write) for part in flow.held(call.args[-1]))
        is_tensor = any(part.name.endswith((".Parameter", ".Tensor")) for part in checks)
        return None if is_tensor else "a module has no such attribute"
    if owner.op is Op.DATA and owner.inputs[0].role is Role.PARAMETER:
        return "`.data` is a new tensor, and not the parameter"
    if any(part.op is Op.STATE_DICT for part in _collections(owner)):
        return "`state_dict()` holds detached tensors, and not the parameters"
    return None


def _is_literally_false(write: Write) -> bool:
    statement = write.tree.statement(write.node)
    return type(statement) is cst.Assign and syntax.dotted(statement.value) == "False"


def _collections(value: Value) -> Iterator[Value]:
    """`value` and what it was taken out of."""
    return flow.sources(value, stop=lambda part: part.op not in _PARTS)


def _model_of(owner: Value) -> Value:
    """The model whose weights are meant, as far as that is known."""
    for part in _collections(owner):
        if part.op in (Op.PARAMETERS, Op.STATE_DICT):
            return part.inputs[0]
        if (part.role is Role.MODEL and part.op is not Op.ELEMENT) or part.op is Op.PARAMETER:
            return part
    return owner.inputs[0] if owner.key in ("weight", "bias") else owner


def _is_read(write: Write) -> bool:
    """Whether the project gives the attribute a meaning of its own."""
    owner = write.owner
    classes = owner.cls.lineage if type(owner) is Instance and owner.cls else []
    if write.key != _RIGHT:
        trees = {write.tree, *(cls.tree for cls in classes)}
        return write.key != "requires_grad_" and any(write.key in tree.attribute_reads for tree in trees)
    places = [(cls.tree, cls.node, f"self.{_RIGHT}") for cls in classes]
    return any(
        syntax.dotted(node) == spelling and type(tree.parent(node)) is not cst.AssignTarget
        for tree, root, spelling in (*places, (write.tree, write.tree.module, syntax.dotted(write.node)))
        for node in syntax.walk(root)
        if type(node) is cst.Attribute and node.attr.value == _RIGHT and spelling
    )


@remembered
def _frozen(module: Module) -> set[object]:
    attempts = {write for write, _ in _attempts(module)}
    writes = (w for w in module.record.writes if w.sets(_RIGHT) and w not in attempts and w.value.constant is not True)
    owners = [write.owner for write in writes if isinstance(write.owner, Value)]
    calls = (call for call in module.method_calls("requires_grad_") if call.constant(0, _RIGHT, True) is not True)
    owners += [call.receiver for call in calls if call.receiver]
    return {part.identity for owner in owners for part in submodules(_model_of(owner))}


def _is_frozen(module: Module, model: Value) -> bool:
    return any(holder.identity in _frozen(module) for holder in model.holders)


@remembered
def _passes(module: Module) -> dict[Value, list[bool]]:
    """For each thing that is called, whether each call is under `no_grad`."""
    index: dict[Value, list[bool]] = {}
    for call in (*module.record.model_calls, *flow.opaque_calls(module)):
        if not any(a.is_entry and a.receiver is call.callee for a in call.stack()):
            index.setdefault(call.callee, []).append(call.context.no_grad)
    return index


def _may_be_trained(module: Module, model: Value) -> bool:
    if (passes := _passes(module).get(model)) and all(passes):
        return False
    if type(model) is Instance and not ownership.has_weights(model) and model.cls is None:
        return False
    owners = [write.owner for write in flow.stores(module, model) if type(write.owner) is Instance]
    if any(owner.cls and purpose.says_loss(owner.cls.node.name.value) for owner in owners):
        return False  # a loss's own network, which no optimizer is given
    root = model.holder
    if root.op is Op.PARAMETER or (any(activation.is_entry for activation in root.stack()) and _outlives(module, root)):
        return True
    if built := optimizers.built(module):
        related = {*model.holders, *submodules(model)}
        trained = [optimizers.trained_parts(optimizer) for optimizer in built]
        return any(not parts or not related.isdisjoint(parts) for parts in trained)
    return _outlives(module, root)


def _outlives(module: Module, model: Value) -> bool:
    """Whether code elsewhere may give it to an optimizer."""
    is_returned = any(flow.is_returned(model, activation) for activation in model.stack())
    return is_returned or flow.is_kept(module, model) or bool(module.escapes.first(model, strict=True))


def _freeze(module: Module, write: Write, owner: Value, model: Value) -> Patch | None:
    # With every weight frozen, `backward()` raises.
    attempts = (attempt.owner for attempt, _ in _attempts(module) if isinstance(attempt.owner, Value))
    frozen = _frozen(module) | {part.identity for other in attempts for part in submodules(_model_of(other))}
    trained = (part for optimizer in optimizers.built(module) for part in optimizers.trained_parts(optimizer))
    leaves = (part for part in trained if len(list(submodules(part))) == 1 and type(part) is not Container)
    has_others = any(ownership.has_weights(part) and part.identity not in frozen for part in leaves)
    statement, target = write.tree.statement(write.node), write.node
    if not has_others or type(model) is not Instance or not _is_literally_false(write):
        return None
    if type(statement) is not cst.Assign or len(statement.targets) != 1 or type(target) is not cst.Attribute:
        return None
    if owner.role is Role.MODEL:
        return codemods.assignment_to_call(write.tree, statement, "requires_grad_")
    return codemods.rename_attribute(write.tree, target, _RIGHT) if owner.role is Role.PARAMETER else None
