from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import Call, Finding, Module, Op, Patch, Premise, Severity, Value, codemods, flow, rule, syntax
from mllint.domain import axes
from mllint.domain.axes import Layout, Meaning
from mllint.domain.rows import Trait
from mllint.queries import purpose
from mllint.queries.module import remembered

_ACROSS_SAMPLES = frozenset({"batch", "batchformer", "sample", "samples", "intersample", "row", "rows"})


def _asks_to_mix_samples(module: Module, finding: Finding) -> bool:
    """The layer, or the class that holds it, is named for attention across the rows of a batch."""
    call = finding.at
    owner = call.activation and call.activation.function.owner
    layer = syntax.dotted(call.node.func) if isinstance(call.node, cst.Call) else None
    names = [(layer or "").rpartition(".")[2], owner.name if owner else ""]
    return any(
        word in _ACROSS_SAMPLES for name in names for word in purpose.words_of(name) if "first" not in name.lower()
    )


@rule("MLL705", "batch-first-mismatch", Severity.ERROR, needs={"torch"}, unless=(_asks_to_mix_samples,))
def check(module: Module) -> Iterator[Finding]:
    """A recurrent or attention layer runs along the batch axis.

    torch's RNNs, `MultiheadAttention` and `Transformer` layers take `(time, batch, features)` unless they are built
    with `batch_first=True`. Given the other order they raise nothing: samples mix with each other, and positions do
    not. A GRU that scores 0.94 with the right order scored 0.50.

    The batch axis is known from a `DataLoader`, `pad_sequence`, a convolution or an earlier sequence layer.

    Bad:
    ```python
    import torch
    from torch import nn

    recur = nn.GRU(4, 8)
    for windows in torch.utils.data.DataLoader(torch.randn(64, 10, 4), batch_size=16):
        states, _ = recur(windows)
    ```

    Good:
    ```python
    import torch
    from torch import nn

    recur = nn.GRU(4, 8, batch_first=True)
    for windows in torch.utils.data.DataLoader(torch.randn(64, 10, 4), batch_size=16):
        states, _ = recur(windows)
    ```

    Not reported: unknown axes, since a name or a comment is no proof; packed sequences; 2-D input; an axis of size 1,
    as when one time step or one sequence is run; a `batch_first` from configuration; a layer or class whose name asks
    for attention across samples.

    Fix: unsafe; adds `batch_first=True` to a recurrent layer that is called in one place, with no initial state, and
    whose final state is not used.
    """
    for call in module.record.model_calls:
        layer = call.callee
        if not layer.has(Trait.SEQUENCE_FIRST) or layer.call is None or not call.values:
            continue
        batch_first, data = axes.takes_batch_first(layer), call.values[0]
        layout = axes.of(data)
        if batch_first is None or layout.holding(Meaning.BATCH) != [int(batch_first)]:
            continue
        name = f"`{syntax.label(node)}`" if (node := call.node_of(data)) else "its input"
        place, built = ("second", "with") if batch_first else ("first", "without")
        yield Finding(
            call,
            f"{name} has the batch axis {place}, but `{call.title}` runs along that axis, so samples mix",
            "transpose the first two axes" if batch_first else "build the layer with `batch_first=True`",
            because=[
                Premise("this shows which axis is the batch", True, at=layout.axes[batch_first].shown_by),
                Premise("the input is a batch of sequences", _is_batch_of_sequences(layout)),
                Premise(f"the layer is built {built} `batch_first=True`", True, at=layer),
            ],
            harm=(call, "it takes the samples for the steps of a sequence"),
            fix=partial(_fix, module, call),
            cause=layout.axes[batch_first].shown_by,
        )


def _is_batch_of_sequences(layout: Layout) -> bool | None:
    if any(axis.size == 1 for axis in layout.axes[:2]):
        return False
    if layout.rank is not None:
        return layout.rank == 3
    source = layout.axes[0].shown_by
    if (layout.least or 0) > 2 or (source is not None and source.op is Op.PAD_SEQUENCE):
        return True
    # Even with no further axis, the rows of a shuffled batch are no sequence.
    is_shuffled = source is not None and source.call is not None and source.call.constant(2, "shuffle", False) is True
    return True if is_shuffled else None


@remembered
def _places_of_call(module: Module) -> dict[cst.CSTNode, set[cst.CSTNode]]:
    places = defaultdict(set)
    for call in module.record.model_calls:
        places[call.callee.node].add(call.node)
    return places


def _fix(module: Module, call: Call) -> Patch | None:
    """States and masks are sized by the batch, so with any of them in play the other order could raise."""
    layer = call.callee
    if layer.call is None or not layer.has(Trait.RECURRENT) or "batch_first" in layer.call.kwargs:
        return None
    if len(call.values) > 1 or len(_places_of_call(module)[layer.node]) > 1 or _uses_final_state(module, call.result):
        return None
    return codemods.add_keyword(layer.tree, layer.node, "batch_first", "True") if type(layer.node) is cst.Call else None


def _uses_final_state(module: Module, pair: Value) -> bool:
    state = (pair.entries or {}).get(1)
    if not pair.entries or state is None:
        return not pair.entries
    names = [write.node for part in (state, *(state.entries or {}).values()) for write in flow.stores(module, part)]
    return any(type(name) is not cst.Name or pair.tree.scope_of(name).uses(name.value) for name in names)
