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
    Role,
    Severity,
    Site,
    Value,
    codemods,
    flow,
    rule,
)
from mllint.domain.rows import Trait
from mllint.queries import ownership, purpose, repetition, wrappers
from mllint.queries.module import remembered


@rule("MLL303", "layer-in-forward", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A layer or variable is built on every forward pass.

    Its weights start afresh each time and no optimizer knows them. Dropout and batch norm made there stay in training
    mode after `eval()`. In `tf.function` it raises.

    Bad:
    ```python
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()

        def forward(self, x):
            return nn.Linear(4, 2)(x)
    ```

    Good:
    ```python
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(4, 2)

        def forward(self, x):
            return self.head(x)
    ```

    Not reported: layers with no weights and no mode; losses; linen's `nn.compact`, Haiku and Keras's `build()`; layers
    made once behind a guard, or by a helper whose decorator may keep them.

    Only under `--preview`: a layer without weights whose rate is an argument of `forward`, or that stands under a flag
    argument.

    Fix: unsafe; moves it to `__init__`, when it needs nothing from the input and no test guards what it reads. The
    module's `state_dict` gains keys.
    """
    for layer, function in built_per_call(module):
        harm = "its weights are never trained" if ownership.has_weights(layer) else "it ignores `eval()`"
        yield Finding(
            layer,
            f"`{layer.label}` is built anew on every call of `{function.name}`, so {harm}",
            "build it once, in `__init__`",
            fix=partial(_move_to_init, layer, function),
            cause=function.function,
            preview=not ownership.has_weights(layer) and _is_up_to_the_caller(layer, function),
        )


def _is_up_to_the_caller(layer: Value, function: Activation) -> bool:
    """Whether an argument of the pass gives the layer's rate, or switches it on, so that evaluation can do without."""
    if layer.activation is not function or type(layer.node) is not cst.Call:
        return False
    arguments = set(function.arguments)
    settings: list[cst.CSTNode] = [argument.value for argument in layer.node.args]
    settings += [guard.test for guard in repetition.guards_within(layer, function)]
    return any(_is_one_of(setting, arguments) for setting in settings)


def _is_one_of(node: cst.CSTNode, names: set[str]) -> bool:
    if type(node) is cst.UnaryOperation:
        return _is_one_of(node.expression, names)
    if type(node) is cst.BooleanOperation:
        return _is_one_of(node.left, names) or _is_one_of(node.right, names)
    return type(node) is cst.Name and node.value in names


def built_per_call(module: Module) -> Iterator[tuple[Value, Activation]]:
    """Layers and variables made in a model's forward pass or in traced TensorFlow code, with that function."""
    for call in module.record.calls:
        value = call.result
        if value.call is not call or not ownership.is_new_state(value) or (scope := _repeating_function(call)) is None:
            continue
        if (
            not _must_persist(value, scope)
            or repetition.is_guarded(module, value, scope)
            or ownership.is_under_training_check(call)
        ):
            continue
        is_part = any(c.result.call is c and c.result.role is Role.MODEL for c in flow.passed_to(module, value))
        is_trained_here = flow.between(_optimizers_made(module), call.time, scope.end)
        is_set_up_once = repetition.happens_once(value, scope) and any(
            c.name == "builtins.setattr" or c.opaque or c.followed for c in flow.passed_to(module, value)
        )
        if not is_part and not is_trained_here and not is_set_up_once:
            yield value, scope


@remembered
def _optimizers_made(module: Module) -> list[Call]:
    return [call for call in module.record.calls if call.result.role is Role.OPTIMIZER]


def _must_persist(value: Value, scope: Activation) -> bool:
    if value.role is Role.PARAMETER and value.op is not Op.PARAMETER_OF:
        return False  # a tensor that asks for its own gradient
    if any(cls.name == value.name != "" for check in flow.isinstance_checks(value) for cls in check.args[-1:]):
        return False  # it keeps the type of a Parameter that exists already
    is_tensorflow_variable = value.role is Role.VARIABLE and value.library == "tf"
    with_mode = (
        ownership.part_with_mode(value) if value.library != "keras" else None
    )  # Keras passes the mode down each call
    return (
        is_tensorflow_variable
        or ownership.has_weights(value, scope)
        or (with_mode is not None and with_mode.is_within(scope))
    )


def _repeating_function(site: Site) -> Activation | None:
    for activation in site.stack():
        function, application = activation.function, activation.call.traced_by
        if purpose.is_constructor(function) or function.cached or function.binding == "property":
            return None
        if purpose.is_forward(function) and function.owner is not None:
            return activation if not function.owner.has(Trait.DEFINITION_ONLY) else None
        if application is not None and application.transformed.name == "tensorflow.function":
            return activation
        if wrappers.may_replace_result(function):
            return None  # its decorator may hand out the first result again
    return None


def _move_to_init(layer: Value, function: Activation) -> Patch | None:
    if layer.activation is not function or function.receiver is None:
        return None
    name = "_".join(purpose.words_of(layer.call.title.rpartition(".")[2])) if layer.call else "layer"
    while name in (function.receiver.members or ()):  # a base class in another file may have set it
        name = f"own_{name}"
    return codemods.move_to_init(layer.tree, layer.node, name=name)
