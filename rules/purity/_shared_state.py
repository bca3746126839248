"""Module-level variables that losses and training steps depend on."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from mllint.domain.context import Activation, Frame
from mllint.domain.events import Access, Read
from mllint.domain.kinds import Role
from mllint.domain.rows import Trait
from mllint.domain.values import CALLABLES, Class, External, ProjectModule, Value
from mllint.queries import gradients, purpose, terms
from mllint.queries.module import Module, remembered
from mllint.source import syntax


@remembered
def _loss_activations(module: Module) -> set[Activation]:
    """Functions that are named as losses, are differentiated, or return what reaches `backward()`."""
    losses = {t.value for o in gradients.objectives(module) for t in terms.of(module, o.value)}
    losses |= {objective.value for objective in gradients.objectives(module)}
    sites = {activation for objective in gradients.objectives(module) for activation in objective.site.stack()}
    found = {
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
    return {
        activation for activation in found if purpose.is_loss(activation.function) or not _is_linearised(activation)
    }


def _is_linearised(activation: Activation) -> bool:
    """A Jacobian is taken of any map, a gradient of a loss."""
    by = activation.call.traced_by
    return by is not None and by.transform.differentiates and "grad" not in by.transformed.name.lower()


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


def is_setting(value: Value) -> bool:
    """A definition, a device or parsed arguments."""
    for option in value.options:
        if isinstance(option, (*CALLABLES, Class, External, ProjectModule)) or option.role is Role.DEVICE:
            return True
        if option.has(Trait.DEFINITION_ONLY) or option.library == "objax" or option.constant in ("cpu", "cuda", "mps"):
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
        if is_plain and module.owns(read) and not is_setting(read.value):
            yield read


def subject(access: Access) -> object:
    """One finding for each function and name."""
    return (access.activation and id(access.activation.function.node), access.key)


def user(access: Access) -> str:
    return access.activation.name if access.activation else "the module"
