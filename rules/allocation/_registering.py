"""The fixes that let a module find its layers and weights. The new holder must do all that the old one is asked to."""

import re

import libcst as cst

from mllint.api import Container, Module, Op, Patch, Value, Write, codemods, flow, syntax
from mllint.domain.kinds import words
from mllint.queries.safety import changes, inputs, outside, uses
from mllint.queries.safety.uses import Use

_METHODS = {
    "ModuleList": words("append extend insert"),
    "ParameterList": words("append extend"),
    "ModuleDict": words("clear items keys update values"),
    "ParameterDict": words("clear get items keys update values"),
}
_TAKE_ANY_ITERABLE = words("enumerate iter len list print reversed tuple zip")
# A key becomes an attribute of the holder, which has these already.
_RESERVED_KEYS = words(
    "apply bfloat16 buffers children clear compile copy cpu cuda double eval float forward fromkeys get half ipu items "
    "keys modules mtia parameters pop popitem setdefault to train training type update values xpu"
)
_VARIABLE_MEMBERS = words("assign assign_add assign_sub name numpy shape trainable")


def wrap(module: Module, write: Write, container: Container, item: Value, holder: str) -> Patch | None:
    tree, statement = write.tree, write.tree.statement(write.node)
    targets = [getattr(holder, "target", None) for holder in getattr(statement, "targets", [statement])]
    assigned = getattr(statement, "value", None)
    if assigned is None or targets != [write.node] or write.augments:
        return None
    if not all(part.role is item.role for part in flow.held(container) if part is not container):
        return None
    if not _can_register(module, write) or not _suits_all_uses(module, write, holder):
        return None
    later = [added for added in flow.writes_to(module, container) if added.time > write.time]
    if any(f".{write.key}" not in syntax.code(added.node) for added in later):
        return None  # through another name, which would keep the old container
    if container.kind == "dict" and not _has_usable_keys(container):
        return None
    template, title = f"<torch.nn.{holder}>({{0}})", f"Use nn.{holder}"
    if type(assigned) is cst.Tuple:
        return codemods.as_list(tree, assigned, template, title=title)
    return codemods.rewrite(tree, assigned, template, title=title)


def use_keras_variable(module: Module, write: Write, variable: Value) -> Patch | None:
    call = variable.node
    if type(call) is not cst.Call or len(call.args) != 1 or call.args[0].keyword is not None:
        return None
    for use in uses.of(module, variable.tree, [call]):
        is_watched = (use.callee or "").endswith((".watch", ".gradient"))
        if is_watched or use.attribute not in (None, *_VARIABLE_MEMBERS):
            return None
    return codemods.replace_call(write.tree, call, "<keras.Variable>")


def can_be_parameter(module: Module, write: Write) -> bool:
    """Whether the tensor in an attribute can be a Parameter: a leaf of floats that is never written in place."""
    value = write.value
    if value.dtype in ("int", "uint8", "bool") or not _can_register(module, write):
        return False
    touches = [site for site, change in changes.touches_of(module, value) if change is changes.Change.KNOWN]
    through_data = (use for use in uses.of_attribute(module, write.tree, write.key) if use.attribute == "data")
    statements = [write.tree.statement(use.node) for use in through_data]
    return all(
        site.context.no_grad or ".init." in getattr(site, "name", "") or site.tree.statement(site.node) in statements
        for site in touches
    )


def _can_register(module: Module, write: Write) -> bool:
    """A module takes layers only after its own `__init__`, and after that no plain value under the same name."""
    method = write.activation
    starts = [call for call in flow.during(module.record.calls, method) if _is_init(call.node)] if method else []
    if starts and not any(call.time < write.time for call in starts):
        return False
    others = inputs.writes_to(module, inputs.Slot(write.owner, write.key))
    return not any(
        other.time > write.time
        and other.node is not write.node
        and not other.excludes(write)
        and other.key == write.key
        for other in others
        if other.value.constant is not None
    )


def _is_init(node: cst.CSTNode) -> bool:
    return type(node) is cst.Call and type(node.func) is cst.Attribute and node.func.attr.value == "__init__"


def _suits_all_uses(module: Module, write: Write, holder: str) -> bool:
    reads = [use.node for use in uses.of_attribute(module, write.tree, write.key)]
    if outside.may_spell(module, rf"\.{re.escape(write.key)}\b(?!\[|\))"):
        return False
    found = uses.of(module, write.tree, reads, _is_sliced)
    return all(_suits(use, holder) for use in found)


def _is_sliced(use: Use) -> bool:
    return use.is_indexed and type(use.parent.slice[0].slice) is cst.Slice


def _suits(use: Use, holder: str) -> bool:
    if use.attribute is not None:
        return use.attribute in _METHODS[holder]
    if _is_sliced(use):
        return type(use.tree.parent(use.parent)) not in (cst.AssignTarget, cst.AugAssign)
    if type(use.parent) is cst.ComparisonTarget:
        return isinstance(use.parent.operator, cst.In | cst.NotIn)
    if type(use.parent) is cst.Comparison:
        return isinstance(use.parent.comparisons[0].operator, cst.Is | cst.IsNot)
    is_unpacked = type(use.parent) is cst.Assign and isinstance(use.parent.targets[0].target, cst.Tuple | cst.List)
    return use.is_indexed or use.is_iterated or use.is_tested or is_unpacked or use.callee in _TAKE_ANY_ITERABLE


def _has_usable_keys(container: Container) -> bool:
    """Each must be seen to be a string that can name an attribute."""
    keys = [*(container.entries or {})]
    if container.element is not None:
        if container.keys is None:
            return False
        for key in container.keys.options:
            is_made_up = key.op is Op.FORMAT and type(key.node) is cst.FormattedString
            texts = [part.value for part in syntax.walk(key.node) if type(part) is cst.FormattedStringText]
            keys.append("_".join(texts) + "_" if is_made_up and texts else key.constant)
    return all(type(key) is str and key and "." not in key and key not in _RESERVED_KEYS for key in keys)
