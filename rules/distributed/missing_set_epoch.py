from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import (
    Call,
    Finding,
    Instance,
    Loop,
    Module,
    Op,
    Patch,
    Premise,
    Severity,
    Site,
    codemods,
    flow,
    rule,
    syntax,
)
from mllint.queries.module import remembered

from ._passes import Pass, preparation_of, sampler_of, sharding_samplers, shuffles, training_passes


@rule("MLL801", "missing-set-epoch", Severity.WARNING, needs={"torch"})
def check(module: Module) -> Iterator[Finding]:
    """A `DistributedSampler` is never told the epoch, so it does not reshuffle.

    The sampler's order depends only on its seed and on the number given to `set_epoch`. Without that call each rank
    sees the same shard, in the same batches, in every epoch.

    Bad:
    ```python
    from torch.utils.data import DataLoader, DistributedSampler

    def train(model, optimizer, dataset):
        loader = DataLoader(dataset, batch_size=32, sampler=DistributedSampler(dataset))
        for epoch in range(10):
            for batch in loader:
                optimizer.zero_grad()
                model(batch).mean().backward()
                optimizer.step()
    ```

    Good:
    ```python
    from torch.utils.data import DataLoader, DistributedSampler

    def train(model, optimizer, dataset):
        loader = DataLoader(dataset, batch_size=32, sampler=DistributedSampler(dataset))
        for epoch in range(10):
            loader.sampler.set_epoch(epoch)
            for batch in loader:
                optimizer.zero_grad()
                model(batch).mean().backward()
                optimizer.step()
    ```

    Not reported: any `set_epoch` that the epoch loop can reach, on whatever object and under whatever condition;
    `shuffle=False`; evaluation; a sampler that is built again in each epoch; a single epoch; loaders that are handed to
    Lightning, Fabric, Accelerate or unknown code.

    Fix: unsafe; inserts `set_epoch` before the inner loop, when the epoch loop counts in the same function and the
    loader surely has that sampler.
    """
    for found in training_passes(module):
        for sampler in sharding_samplers(found.loader):
            epochs = [loop for loop in found.start.loops if loop is not found.loop and not sampler.is_within(loop)]
            if not epochs or sampler.excludes(found.reader):
                continue
            escape = module.escapes.first(sampler.result, before=found.backward)
            is_unseen = escape is not None or preparation_of(module, found.loader) is not None
            yield Finding(
                found.reader,
                f"`{sampler.label}` is never told the epoch, so each rank repeats one shard in one order",
                "call `set_epoch(epoch)` on the sampler before each pass over the loader",
                because=[
                    Premise("this sampler shuffles by its epoch number", shuffles(sampler), at=sampler),
                    Premise("this loop never calls `set_epoch`", not _sets_epoch(module, epochs[0]), at=epochs[-1]),
                    Premise("no other code has the sampler", None if is_unseen else True),
                ],
                harm=(found.backward, "every epoch trains on the same batches"),
                cause=epochs[-1] if module.owns(epochs[-1]) else sampler,
                fix=partial(_fix, module, found, sampler, epochs[-1]),
            )


@remembered
def _settings(module: Module) -> list[Site]:
    """Also through a helper of that name, or by writing the sampler's `epoch` or `seed`."""
    helpers = (a.call for a in module.record.activations if a.name == "set_epoch")
    writes = (w for w in module.record.writes if w.sets("epoch", "seed") and getattr(w.owner, "cls", None) is None)
    return sorted([*module.method_calls("set_epoch"), *helpers, *writes], key=lambda site: site.time)


def _sets_epoch(module: Module, loop: Loop) -> bool:
    """A function that nothing visible calls may be a hook that the loop runs."""
    settings = _settings(module)
    elsewhere = (site for site in settings if site.context.entry not in (0, loop.context.entry))
    return bool(flow.during(settings, loop)) or not all(map(_is_on_own_sampler, elsewhere))


def _is_on_own_sampler(setting: Site) -> bool:
    sampler = setting.receiver if isinstance(setting, Call) else None
    return type(sampler) is Instance and sampler.context.entry == setting.context.entry


def _fix(module: Module, found: Pass, sampler: Call, epochs: Loop) -> Patch | None:
    inner, outer, built = found.reader.node, epochs.node, found.loader.call
    if type(inner) is not cst.For or type(outer) is not cst.For or epochs.activation is not found.reader.activation:
        return None
    is_counted = type(outer.target) is cst.Name and epochs.iterable is not None and epochs.iterable.op is Op.RANGE
    is_direct = built is not None and built.argument(3, "sampler") is sampler.result is sampler_of(found.loader)
    if not is_counted or not is_direct or not sampler.accompanies(found.reader):
        return None
    loader, value = inner.iter, found.loop.iterable
    if type(loader) is cst.Call and value is not None and value.op is Op.ENUMERATE and loader.args:
        loader, value = loader.args[0].value, value.inputs[0]
    # A library's wrapper, such as a progress bar, may stand for the loader and have no sampler.
    is_wrapped = any(call.result is found.loader for call in flow.passed_to(module, found.loader) if call.row)
    if value is not found.loader or not syntax.dotted(loader) or is_wrapped:
        return None
    template = "{loader}.sampler.set_epoch({epoch})"
    return codemods.insert_before(
        found.reader.tree, inner, template, title="Call set_epoch", loader=loader, epoch=outer.target
    )
