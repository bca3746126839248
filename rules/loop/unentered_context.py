from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import Finding, Module, Op, Patch, Place, Premise, Role, Severity, Value, codemods, rule, syntax
from mllint.domain.context import Block
from mllint.domain.rows import Trait
from mllint.domain.values import Instance
from mllint.queries import purpose


@rule("MLL611", "unentered-context", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A context manager is made and never entered.

    `with a and b` evaluates to `b`, so only `b` is entered: `with torch.no_grad() and torch.autocast(...)` leaves
    gradients on. `torch.no_grad()`, `inference_mode()` or `autocast(...)` on a line of its own does nothing.

    Bad:
    ```python
    import torch

    def predict(net, x):
        with torch.no_grad() and torch.autocast("cuda"):
            return net(x)
    ```

    Good:
    ```python
    import torch

    def predict(net, x):
        with torch.no_grad(), torch.autocast("cuda"):
            return net(x)
    ```

    Not reported: `with manager or nullcontext()`; `flag and a or b`; `and` inside an argument; `set_grad_enabled(...)`
    on a line of its own, which works; a manager that is stored, returned or entered by hand; tests.

    Fix: unsafe; puts a comma for `and`.
    """
    for block in module.record.blocks:
        *dropped, entered = _operands(block.manager, block.node)
        if dropped:
            are_known = all(_is_manager(value) for value, _ in dropped)
            # A falsy operand would crash the `with`, so a call that stands beside a manager is one too.
            are_calls = all(type(node) is cst.Call for _, node in dropped) and _is_manager(entered[0])
            first = syntax.label(dropped[0][1])
            yield Finding(
                block,
                f"`{first}` is never entered: `and` gives `with` only `{syntax.label(entered[1])}`",
                "separate the context managers with a comma",
                because=[Premise(f"`{first}` is a context manager", are_known or are_calls or None)],
                harm=(Place(dropped[0][1], block), "the block runs without this"),
                fix=partial(_comma, block) if are_known else None,
            )
    for call in module.calls_with(Trait.CONTEXT_MANAGER):
        if type(call.tree.parent(call.node)) is cst.Expr and call.written is call and not purpose.is_test(call):
            yield Finding(
                call,
                f"`{call.label}` does nothing on a line of its own",
                f"put the code that follows under `with {call.label}:`",
                harm=(call, "the manager is dropped before it is entered"),
            )


def _operands(value: Value, node: cst.CSTNode) -> list[tuple[Value, cst.CSTNode]]:
    if value.op is not Op.LOGICAL or type(node) is not cst.BooleanOperation or type(node.operator) is not cst.And:
        return [(value, node)]
    return [*_operands(value.inputs[0], node.left), *_operands(value.inputs[1], node.right)]


def _is_manager(value: Value) -> bool:
    if value.op is Op.JOIN:
        return any(map(_is_manager, value.options))
    if type(value) is Instance and value.cls is not None:
        return any("__enter__" in cls.frame.scope.bindings for cls in value.cls.lineage)
    traits = (Trait.CONTEXT_MANAGER, Trait.SWITCHES_GRADIENTS)
    return value.role is Role.TAPE or (value.call is not None and any(map(value.call.has, traits)))


def _comma(block: Block) -> Patch | None:
    return codemods.split_with_item(block.tree, block.node)
