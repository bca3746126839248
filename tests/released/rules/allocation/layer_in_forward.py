from collections.abc import Iterator

from mllint.api import Finding, Module, Severity, codemods, ownership, purpose, rule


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
    made once behind a guard.

    Fix: unsafe; moves it to `__init__`, when it needs nothing from the input.
    """
    for layer, function in ownership.built_per_call(module):
        harm = "its weights are never trained" if ownership.has_weights(layer) else "it ignores `eval()`"
        name = "_".join(purpose.words_of(layer.call.title.rpartition(".")[2])) if layer.call else "layer"
        yield Finding(
            layer,
            f"`{layer.label}` is built anew on every call of `{function.name}`, so {harm}",
            "build it once, in `__init__`",
            fix=codemods.move_to_init(layer.tree, layer.node, name=name) if layer.activation is function else None,
            cause=function.function,
        )
