from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import libcst as cst

from mllint.api import Finding, Module, Op, Patch, Premise, Severity, Site, Value, codemods, rule
from mllint.domain import axes
from mllint.domain.axes import Meaning
from mllint.domain.rows import Trait

_SOFTMAXES = (Op.SOFTMAX, Op.LOG_SOFTMAX)


class Use(NamedTuple):
    """Something that takes `scores` for class scores along `axis`."""

    site: Site
    scores: Value
    axis: object
    text: str


@rule("MLL706", "softmax-over-batch", Severity.ERROR, preview=True, needs={"torch", "jax", "tensorflow", "keras"})
def check(module: Module) -> Iterator[Finding]:
    """A softmax runs over the batch, and its result is used as class scores.

    Each sample's scores then depend on the other samples of its batch. A test on whole batches can hide that: a
    classifier that scored 0.95 there scored 0.09 on one sample at a time.

    Bad:
    ```python
    import torch
    from torch import nn

    net = nn.Linear(4, 3)
    for rows in torch.utils.data.DataLoader(torch.randn(32, 4), batch_size=8):
        print(net(rows).softmax(dim=0).argmax(dim=1))
    ```

    Good:
    ```python
    import torch
    from torch import nn

    net = nn.Linear(4, 3)
    for rows in torch.utils.data.DataLoader(torch.randn(32, 4), batch_size=8):
        print(net(rows).softmax(dim=1).argmax(dim=1))
    ```

    Not reported: an axis that is not known to be the batch, as in single samples, sequence-first attention and stacked
    experts; scores that are normalised in both directions; a result that does not go on to `nll_loss`, a
    `cross_entropy` target, `Categorical`, or `argmax` or `max` along another axis.

    Fix: unsafe; names the class axis, when the number of axes or the last layer shows which that is.
    """
    directions = defaultdict(set)
    for normalised in module.operations(*_SOFTMAXES):
        directions[axes.passed_through(normalised)].add(axes.named_axis(normalised))
    for use in _uses(module) if directions else ():
        softmax = _softmax_behind(use.scores)
        if softmax is None or (logits := axes.passed_through(softmax)) is None or axes.named_axis(softmax) != 0:
            continue
        layout = _layout(logits)
        layer = axes.layer_of(softmax)
        is_other_axis = use.axis == 1 or (use.axis == -1 and (layout.rank or max(layout.least or 0, 2)) > 1)
        batch = layout.axes[0] if layout.holding(Meaning.BATCH) == [0] else None
        yield Finding(
            layer or softmax,
            f"`{(layer or softmax).label}` normalises across the samples of a batch, not across classes",
            f"use `dim={use.axis}`",
            because=[
                Premise("axis 0 is the batch", batch is not None, at=batch and batch.shown_by),
                Premise("the classes lie along another axis", is_other_axis and layout.rank != 1),
                Premise("the scores are normalised in this direction only", len(directions[logits]) == 1),
            ],
            harm=(use.site, use.text),
            fix=partial(_fix, layer or softmax, logits, use),
            cause=use.site,
        )


def _layout(logits: Value) -> axes.Layout:
    """A classifier whose code is unseen gives one row of scores for each sample."""
    logits = axes.before_elementwise(logits)
    call = logits.call
    is_unseen = call is not None and call.receiver is None and logits.op in (Op.CALL, Op.FORWARD) and not call.name
    if call is not None and is_unseen and len(call.args) == 1 and not call.callee.has(Trait.SEQUENCE_FIRST):
        given = axes.of(call.args[0])
        if given.holding(Meaning.BATCH) == [0]:
            return axes.Layout(given.axes[:1], 1)
    return axes.of(logits)


def _uses(module: Module) -> Iterator[Use]:
    for loss in module.record.loss_calls:
        if loss.options.has(Trait.TAKES_CLASS_INDICES):
            for scores in (loss.prediction, loss.target):
                yield Use(loss.call, scores, 1, "this loss takes each row for one sample's classes")
    for call in module.calls_to("torch.distributions.Categorical", "torch.distributions.categorical.Categorical"):
        if call.values:
            yield Use(call, call.values[0], -1, "this takes each row for one distribution")
    for best in module.operations(Op.ARGMAX, Op.MAX):
        if parts := axes.operands(best):
            yield Use(best, parts[0], axes.named_axis(best), "this compares the scores within each row")


def _softmax_behind(scores: Value) -> Value | None:
    value: Value | None = scores
    while value is not None and value.op not in _SOFTMAXES and not value.is_filled:
        value = axes.passed_through(value)
    return value if value is not None and not value.is_filled else None


def _fix(maker: Value, logits: Value, use: Use) -> Patch | None:
    if type(maker.node) is not cst.Call:
        return None
    zeros = [arg.value for arg in maker.node.args if type(arg.value) is cst.Integer and arg.value.value == "0"]
    if len(zeros) != 1:
        return None
    # The same code may also be given a single sample, which has a last axis but no axis 1.
    rank, source = axes.of(logits).rank, axes.before_elementwise(logits)
    is_last = use.axis == -1 or rank == 2 or (rank is None and source.op is Op.LINEAR)
    if not is_last and rank is None:
        return None
    return codemods.rewrite(maker.tree, zeros[0], "-1" if is_last else "1", title="Normalise along the class axis")
