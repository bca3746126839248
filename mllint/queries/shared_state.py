"""Module-level variables that losses and training steps depend on."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from mllint.domain.context import Activation, Frame
from mllint.domain.events import Access, Read, Write
from mllint.domain.kinds import Role
from mllint.domain.values import CALLABLES, Class, Container, External, Instance, ProjectModule, Value
from mllint.frameworks import jax
from mllint.queries import flow, gradients, ownership, purpose, repetition, terms
from mllint.queries.module import Module, remembered
from mllint.source import syntax


@remembered
def _loss_activations(module: Module) -> set[Activation]:
    """Functions that are named as losses, are differentiated, or return what reaches `backward()`."""
    losses = {t.value for o in gradients.objectives(module) for t in terms.of(module, o.value)}
    losses |= {objective.value for objective in gradients.objectives(module)}
    sites = {activation for objective in gradients.objectives(module) for activation in objective.site.stack()}
    return {
        activation
        for activation in module.record.activations
        if purpose.is_loss(activation.function)
        or (activation.call.traced_by is not None and activation.call.traced_by.transform.differentiates)
        or (
            activation.result is not None
            and activation.result in losses
            and activation not in sites
            and activation.result.is_within(activation)
        )
    }


def is_loss_code(module: Module, activation: Activation | None) -> bool:
    return activation in _loss_activations(module)


def is_marked_constant(read: Access) -> bool:
    name = read.key
    if name.isupper() or not isinstance(read.owner, Frame):
        return True
    for binding in read.owner.scope.bindings.get(name, ()):
        statement = read.owner.tree.parent(binding)
        if type(statement) is cst.ImportAlias:
            return True
        if type(statement) is cst.AnnAssign and "Final" in syntax.code(statement.annotation.annotation):
            return True
    return False


def _is_setting(value: Value) -> bool:
    """A definition, a device or parsed arguments."""
    for option in value.options:
        if isinstance(option, (*CALLABLES, Class, External, ProjectModule)) or option.role is Role.DEVICE:
            return True
        if option.library in jax.DEFINITION_LIBRARIES | {"objax"} or option.constant in ("cpu", "cuda", "mps"):
            return True
        call = option.holder.call
        if call is not None and (
            call.method.startswith("parse_") or call.name.startswith(("haiku.", "absl.", "logging."))
        ):
            return True
    return False


def global_reads(module: Module) -> Iterator[Read]:
    for read in module.record.reads:
        is_plain = read.is_global and type(read.node) is cst.Name and read.activation is not None
        if is_plain and module.owns(read) and not _is_setting(read.value):
            yield read


def _is_eager(module: Module, access: Access) -> bool:
    by_closure = any(application.transform.library == "objax" for application in access.context.transforms)
    is_compiled = any(application.transform.guards for application in access.context.transforms)
    return not by_closure and not is_compiled and not repetition.may_be_traced(module, access)


def _is_loss_or_metric(module: Module, activation: Activation | None) -> bool:
    if activation is None:
        return False
    is_metric = purpose.is_metric(activation.function) and activation in _computing_activations(module)
    return is_metric or is_loss_code(module, activation)


@remembered
def _computing_activations(module: Module) -> set[Activation]:
    """As opposed to those that register, list or reset metrics."""
    results = (value for values in module.record.operations.values() for value in values)
    return {activation for site in (*results, *module.record.model_calls) for activation in site.stack()}


def changing(module: Module) -> Iterator[tuple[Access, Write]]:
    """Uses by a loss, metric or step of a global that changes while that function is in use."""
    assignments = [w for w in module.record.writes if w.is_global and w.activation is not None and module.owns(w)]
    for use in sorted([*global_reads(module), *assignments], key=lambda access: access.time):
        activation = use.activation
        if activation is None or not (_is_loss_or_metric(module, activation) or purpose.is_step(activation.function)):
            continue
        if activation.function.name == "<lambda>" or not _is_eager(module, use) or _is_setting(use.value):
            continue
        rebinds = [write for write in flow.writes_to(module, use.owner) if write.key == use.key]
        if write := next(
            (w for w in (*rebinds, *_mutations(module, use)) if _is_while_in_use(w, use, activation)), None
        ):
            yield use, write


def _mutations(module: Module, use: Access) -> list[Write]:
    """Changes by other code to the part of a container that is read. A log that the function fills is no input."""
    parent = use.tree.parent(use.node)
    if type(use.value) is not Container or type(use) is not Read or type(parent) is not cst.Subscript:
        return []
    index = getattr(parent.slice[0].slice, "value", None)
    key = index.evaluated_value if isinstance(index, cst.SimpleString | cst.Integer) else None
    writes = [write for write in flow.writes_to(module, use.value) if key is None or write.key in (key, None)]
    is_filled_here = any(use.activation is not None and write.is_within(use.activation) for write in writes)
    return [] if is_filled_here else writes


def _is_while_in_use(write: Write, use: Access, activation: Activation) -> bool:
    if write.activation is not None and write.activation.function.node is activation.function.node:
        return not repetition.happens_once(write, write.activation)
    # A function defined in the loop closes over that iteration's values on purpose.
    return any(loop not in activation.function.context.loops for loop in write.shared_loops(use))


def unmarked_state(module: Module) -> Iterator[Read]:
    """Reads by a loss or metric of a model, trainable tensor or mutable container that is not marked constant."""
    for read in global_reads(module):
        if not any(map(_is_state, read.value.options)) or is_marked_constant(read) or user(read) == "<lambda>":
            continue
        if (
            _is_loss_or_metric(module, read.activation)
            and _is_eager(module, read)
            and not _lends_structure(module, read)
        ):
            yield read


def _is_state(value: Value) -> bool:
    if value.role is Role.MODEL:
        is_stateless_layer = type(value) is Instance and value.cls is None and value.name != "keras.Model"
        return not is_stateless_layer or ownership.has_weights(value)
    is_mutable = type(value) is Container and value.kind in ("list", "dict", "set")
    return is_mutable or value.role in (Role.PARAMETER, Role.VARIABLE)


def _lends_structure(module: Module, read: Read) -> bool:
    return any(call.node_of(read.value) is read.node for call in module.calls_to("torch.func.functional_call"))


def unmarked_constants(module: Module) -> Iterator[Read]:
    for read in global_reads(module):
        is_relevant = read.context.trace is not None or is_loss_code(module, read.activation)
        if (
            is_relevant
            and not is_marked_constant(read)
            and not any(a.transform.library == "objax" for a in read.context.transforms)
        ):
            yield read


def subject(access: Access) -> object:
    """One finding for each function and name."""
    return (access.activation and id(access.activation.function.node), access.key)


def user(access: Access) -> str:
    return access.activation.name if access.activation else "the module"
