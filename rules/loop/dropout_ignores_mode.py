import builtins
from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import (
    Activation,
    Call,
    Finding,
    Module,
    Op,
    Patch,
    Premise,
    Role,
    Severity,
    codemods,
    flow,
    rule,
)
from mllint.domain.rows import Action
from mllint.queries import gradients, ownership, purpose
from mllint.queries.module import remembered


@rule("MLL605", "dropout-ignores-mode", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """Functional dropout stays on after `eval()`.

    `F.dropout` does not know the module's mode, and `training` defaults to True. Predictions stay random and worse than
    they should be.

    Bad:
    ```python
    import torch.nn.functional as F
    from torch import nn

    class Net(nn.Module):
        def forward(self, x):
            return F.dropout(x, 0.5)
    ```

    Good:
    ```python
    import torch.nn.functional as F
    from torch import nn

    class Net(nn.Module):
        def forward(self, x):
            return F.dropout(x, 0.5, training=self.training)
    ```

    Not reported: calls under `if self.training`; an explicit `training=`; classes and methods named for Monte Carlo or
    Bayesian use; methods other than `forward` that run under `no_grad`; noise for a target, in a method's own
    `with no_grad()` block; a module that nothing can use, or that a training script defines and never names.

    Fix: unsafe; adds `training=self.training`, or makes the attention's rate depend on it.
    """
    for call in module.events(Action.DROPOUT, Action.ATTENTION):
        method = call.activation
        if method is None or method.receiver is None or method.receiver.role is not Role.MODEL:
            continue
        if (
            _is_always_on(module, call)
            and not ownership.is_under_training_check(call)
            and not _samples_on_purpose(call, method)
        ):
            mode = f"{next(iter(method.arguments))}.training"
            is_attention = call.action is Action.ATTENTION
            yield Finding(
                call,
                f"the dropout of `{call.title}` stays on after `eval()`",
                f"pass a rate of 0.0 unless `{mode}`"
                if is_attention
                else f"pass `training={mode}`, or use `nn.Dropout`",
                because=[
                    Premise("the module is used, or can be", _is_usable(method) and not _is_left_over(module, method))
                ],
                fix=partial(_follow_mode, call, mode),
            )


def _samples_on_purpose(call: Call, method: Activation) -> bool:
    is_own_routine = call.context.no_grad and not any(purpose.is_forward(a.function) for a in call.stack())
    is_switched_off_here = call.context.no_grad and not method.call.context.no_grad and not method.function.no_grad
    return is_own_routine or is_switched_off_here or purpose.is_monte_carlo(method.function)


def _is_left_over(module: Module, method: Activation) -> bool:
    cls = method.function.owner
    if cls is None or cls.node.decorators or not module.owns(cls):
        return False
    return _trains_as_script(module) and module.tree.text.count(cls.node.name.value) == 1


@remembered
def _trains_as_script(module: Module) -> bool:
    return any(not any(caller.is_entry for caller in call.stack()) for call in gradients.backward_calls(module))


def _is_usable(method: Activation) -> bool:
    """Not when its constructor names what is not defined."""
    cls = method.function.owner
    if cls is None or not method.is_entry:
        return True
    tree = cls.tree
    constructors = [tree.scopes.get(id(tree.parent(bound))) for bound in cls.frame.scope.bindings.get("__init__", ())]
    unbound = [name for scope in constructors if scope for name in scope.reads if scope.owner(name) is None]
    return bool(tree.star_imports) or all(hasattr(builtins, name) or name.startswith("__") for name in unbound)


def _is_always_on(module: Module, call: Call) -> bool:
    is_attention = call.action is Action.ATTENTION
    rate = call.slot("rate")
    if rate is not None and any(option.constant == 0 for option in rate.options):
        return False
    if is_attention:  # only a fixed rate: one that was passed in or computed may follow the mode
        if rate is None or rate.op is Op.JOIN:
            return False
        is_read_here = rate.op is Op.ATTRIBUTE and any(
            w.activation is call.activation for w in flow.stores(module, rate)
        )
        return is_read_here or type(call.node_of(rate)) in (cst.Attribute, cst.Float)
    return call.slot("training") is None and not call.has_unknown_arguments


def _follow_mode(call: Call, mode: str) -> Patch | None:
    rate = call.slot("rate")
    if call.action is Action.ATTENTION and rate is not None and (node := call.node_of(rate)) is not None:
        return codemods.rewrite(call.tree, node, f"{{0}} if {mode} else 0.0", title="Follow the module's mode")
    if call.slot("training") is not None or call.has_unknown_arguments:
        return None
    return codemods.add_keyword(call.tree, call.node, "training", mode) if type(call.node) is cst.Call else None
