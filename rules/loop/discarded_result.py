from collections.abc import Iterator

import libcst as cst

from mllint.api import Call, Finding, Instance, Module, Op, Role, Severity, Value, codemods, flow, rule, syntax
from mllint.frameworks import catalogue, jax, operations, tensorflow, torch
from mllint.frameworks.operations import Effect
from mllint.source.positions import Positions

# Code that times or warms up a kernel drops its result too, so only operations that look like updates count.
_LOOK_IN_PLACE = (Effect.KEEP, Effect.RESHAPE, Effect.CAST, Effect.COMBINE)


@rule("MLL606", "discarded-result", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """The result of a pure operation is dropped.

    `tensor.to(...)`, `masked_fill`, `x.at[i].set(...)`, `optax.apply_updates` and their like return a new value and
    leave the old one as it was. As a statement they do nothing.

    Bad:
    ```python
    import torch

    def hide_padding(scores: torch.Tensor, mask):
        scores.masked_fill(mask, -1e9)
        return scores
    ```

    Good:
    ```python
    import torch

    def hide_padding(scores: torch.Tensor, mask):
        scores = scores.masked_fill(mask, -1e9)
        return scores
    ```

    Not reported: `module.to(...)`, which works in place; receivers that may be modules; a notebook cell's last line;
    code that expects an exception.

    Fix: unsafe; assigns the result back.
    """
    for call, target in dropped(module):
        yield Finding(
            call,
            f"`{call.label}` returns a new value, which is dropped; nothing changes in place",
            "assign the result",
            fix=codemods.assign_result(call.tree, call.node, target)
            if type(call.node) is cst.Call and target is not None
            else None,
        )


def dropped(module: Module) -> Iterator[tuple[Call, cst.BaseExpression | None]]:
    """Each such call, with the variable that was meant to change."""
    for call in module.record.calls:
        if call.written is not call or call.followed or type(call.tree.parent(call.node)) is not cst.Expr:
            continue
        if _is_pure(module, call) and not _expects_an_error(call) and not _is_displayed(module, call):
            target = _subject(call)
            is_variable = bool(syntax.dotted(target)) or type(target) is cst.Subscript
            # At the top level of an exported notebook, an expression that names no variable to change was only shown.
            if is_variable or call.activation is not None or call.context.loops:
                yield call, target if is_variable else None


def _is_pure(module: Module, call: Call) -> bool:
    result, receiver = call.result, call.receiver
    if not call.kwargs.keys().isdisjoint(("out", "inplace", "copy")):
        return False
    if call.name in jax.PURE_UPDATES | tensorflow.PURE_UPDATES or result.op is Op.AT_UPDATE:
        return True
    if receiver is None:
        is_in_place = call.name.startswith("torch.nn.") and call.args[-1:] != [] and call.args[-1].constant is True
        return result.call is call and result.op in operations.UPDATE_FUNCTIONS and result.is_array and not is_in_place
    if receiver.role is Role.TRAIN_STATE:
        return result.role is Role.TRAIN_STATE
    if receiver.library == "tf.data":
        return call.method in tensorflow.PIPELINE_STAGES
    if call.method in ("replace", "_replace"):
        return _is_immutable_record(receiver)
    op = operations.SYNONYMS.get(call.method, call.method)
    if operations.EFFECTS.get(op) not in _LOOK_IN_PLACE or op in operations.DROPPED_ON_PURPOSE:
        return False
    maker = receiver.call.title.rpartition(".")[2] if receiver.op is Op.CALL and receiver.call else ""
    if type(receiver) is Instance or maker[:1].isupper():
        return False  # an object of some other class, whose method only shares the name
    if receiver.library == "pandas" or (result.call is not call and result is not receiver):
        return False
    is_computed = result.op == op and (
        receiver.op in (Op.FORWARD, Op.LOSS)
        or (receiver.op in operations.EFFECTS and operations.EFFECTS[receiver.op] is not Effect.CAST)
    )
    if op == Op.SCATTER and receiver.library != "torch" and type(call.constant(0, "dim", None)) is not int:
        return False  # a plot
    if receiver.library == "numpy" and operations.EFFECTS[op] is Effect.COMBINE:
        return False  # an array of objects, such as sets
    is_computed |= _is_checked_to_be_array(receiver, call)
    return (
        receiver.is_array or is_computed or call.method in operations.ARRAY_METHODS or _is_batch(module, receiver, call)
    )


def _is_checked_to_be_array(value: Value, call: Call) -> bool:
    checks = (
        guard.subject.call for guard in call.context.guards if guard.arm is True and isinstance(guard.subject, Value)
    )
    return any(
        check is not None
        and check.args[:1] == [value]
        and (check.name == "torch.is_tensor" or check.args[-1].name in catalogue.ARRAY_TYPES)
        for check in checks
    )


def _is_immutable_record(value: Value) -> bool:
    """A Flax struct or a named tuple, whose `replace` makes a new one."""
    cls = value.cls if type(value) is Instance else None
    is_struct = cls is not None and any(decorator.startswith(("flax.struct", "chex.")) for decorator in cls.decorators)
    return is_struct or value.role is Role.RECORD


def _is_batch(module: Module, value: Value, call: Call) -> bool:
    """Whether an unknown value is a loop's data: it goes into a call that computes something, and is no model."""
    if value.holder.op is not Op.ELEMENT or not call.loops or value.role is not None:
        return False
    if call.method == "to" and module.calls_under(*torch.IN_PLACE_BATCHES):
        return False
    model_uses = module.method_calls("parameters", "train", "eval")
    if any(c.receiver is value for c in model_uses) or any(c.callee is value for c in flow.opaque_calls(module)):
        return False
    uses = (use for use in flow.passed_to(module, value) if call.precedes(use) and not use.name.startswith("builtins."))
    return any(use.followed or type(use.tree.parent(use.node)) is not cst.Expr for use in uses)


def _expects_an_error(call: Call) -> bool:
    for ancestor in call.tree.ancestors(call.node):
        managers = [syntax.code(item).lower() for item in ancestor.items] if type(ancestor) is cst.With else []
        if any("raises" in manager or "warns" in manager for manager in managers):
            return True
        if type(ancestor) is cst.Try and len(ancestor.body.body) == 1:
            return True
    return False


def _subject(call: Call) -> cst.BaseExpression | None:
    if call.receiver is None:
        position = int(call.name == "equinox.tree_at")
        returns_more = call.name.endswith("global_norm")
        return call.node_of(call.args[position]) if len(call.args) > position and not returns_more else None
    node = call.receiver_node
    if call.result.op is Op.AT_UPDATE and type(node) is cst.Subscript and type(node.value) is cst.Attribute:
        return node.value.value
    while type(node) is cst.Call and type(node.func) is cst.Attribute:
        node = node.func.value
    return node


def _is_displayed(module: Module, call: Call) -> bool:
    """A notebook shows the value of a cell's last line."""
    tree = module.tree
    if not module.cell_ends or not module.owns(call):
        return False
    line, body = tree.parent(tree.statement(call.node)), tree.module.body
    position = next((index for index, statement in enumerate(body) if statement is line), None)
    if position is None or position == len(body) - 1:
        return position is not None
    positions = Positions(tree.text, tree.module, tree.parents)
    start, following = (positions.span(statement).line for statement in body[position : position + 2])
    return any(start <= end < following for end in module.cell_ends)
