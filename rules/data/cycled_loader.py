from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import Call, Finding, Loop, Module, Op, Patch, Premise, Role, Severity, Value, codemods, flow, rule
from mllint.domain.rows import Trait
from mllint.queries import gradients, loaders, purpose, repetition
from mllint.queries.module import remembered

_WRAPPERS = (Op.ITER, Op.ENUMERATE, Op.ZIP, Op.ISLICE, Op.CYCLE, Op.JOIN)


@rule("MLL834", "cycled-loader", Severity.WARNING, needs={"itertools"})
def check(module: Module) -> Iterator[Finding]:
    """`itertools.cycle` replays a loader's first epoch.

    `cycle` keeps every item that it yields, and then yields those again. All batches stay in memory, and the order and
    the augmentation of the first epoch repeat for ever.

    Bad:
    ```python
    from itertools import cycle
    from torch.utils.data import DataLoader

    def batches(dataset):
        return cycle(DataLoader(dataset, batch_size=32, shuffle=True))
    ```

    Good:
    ```python
    from itertools import chain, repeat
    from torch.utils.data import DataLoader

    def batches(dataset):
        return chain.from_iterable(repeat(DataLoader(dataset, batch_size=32, shuffle=True)))
    ```

    Not reported: a `cycle` of the project's own; a list of loaders; a loader that neither shuffles nor feeds training;
    a cycle that is built anew each epoch; tests.

    Fix: unsafe; writes `chain.from_iterable(repeat(loader))`, which iterates anew each time.
    """
    for call in module.calls_to("itertools.cycle"):
        loader = next(
            (part for part in _wrapped(call.result) if part.op is not Op.JOIN and loaders.is_loader(part)), None
        )
        if loader is None or purpose.is_test(call):
            continue
        loop, written = _training_loops(module).get(call.result), call.node_of(call.args[0])
        yield Finding(
            call,
            f"`{call.label}` keeps every batch in memory, and replays the first epoch's order and augmentation",
            "iterate the loader anew for each pass: `chain.from_iterable(repeat(loader))`",
            because=[
                Premise("this loader shuffles or feeds training", _shuffles(loader) or loop is not None, at=loader),
                Premise("the batches are not all in memory anyway", not (call.loops and _holds_tensors(loader))),
                Premise("the cycle lasts longer than an epoch", not any(map(partial(_renews, module), call.loops))),
            ],
            harm=(loop, "this loop trains on the stored batches") if loop else (call, "the batches are stored here"),
            fix=partial(_iterate_anew, call, written) if call.args[0].role is Role.LOADER else None,
            cause=loader,
        )


def _wrapped(iterator: Value) -> Iterator[Value]:
    pending = [iterator]
    while pending:
        yield (value := pending.pop())
        pending += value.inputs if value.op in _WRAPPERS else ()


def _shuffles(loader: Value) -> bool:
    if loader.call is None:
        return False
    shuffle, sampler = loader.call.argument(2, "shuffle"), loader.call.argument(3, "sampler")
    is_drawn = sampler is not None and any(map(_draws_order, sampler.options))
    return is_drawn or (shuffle is not None and any(option.constant is True for option in shuffle.options))


def _draws_order(sampler: Value) -> bool:
    switch = sampler.call.slot("shuffle") if sampler.call else None
    return sampler.has(Trait.DRAWS_ORDER) and (switch is None or switch.constant is True)


def _holds_tensors(loader: Value) -> bool:
    dataset = (loader.members or {}).get("dataset")
    return dataset is not None and dataset.has(Trait.HOLDS_TENSORS)


def _renews(module: Module, loop: Loop) -> bool:
    """A loop over epochs, as opposed to one over loaders or whole runs."""
    return bool(flow.during(gradients.backward_calls(module), loop)) and not repetition.builds_model(module, loop)


@remembered
def _training_loops(module: Module) -> dict[Value, Loop]:
    """For each iterator that a loop with a backward pass draws from, that loop."""
    draws = [(loop.iterable, loop) for loop in module.record.loops if loop.iterable is not None]
    draws += [(call.args[0], call.loops[-1]) for call in module.calls_to("builtins.next") if call.args and call.loops]
    backwards = gradients.backward_calls(module)
    return {part: loop for source, loop in draws if flow.during(backwards, loop) for part in _wrapped(source)}


def _iterate_anew(call: Call, loader: cst.BaseExpression | None) -> Patch | None:
    template = "<itertools.chain>.from_iterable(<itertools.repeat>({loader}))"
    if loader is None:
        return None
    return codemods.rewrite(call.tree, call.node, template, title="iterate the loader anew", loader=loader)
