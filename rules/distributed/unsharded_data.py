from collections.abc import Iterator

import libcst as cst

from mllint.api import Call, Finding, Instance, Module, Op, Premise, Role, Severity, Site, Value, flow, rule
from mllint.domain import operations, ranks
from mllint.domain.rows import Action
from mllint.queries import gradients
from mllint.queries.module import remembered

from ._passes import Pass, preparation_of, sampler_of, sharding_samplers, shuffles, training_passes
from ._wrapping import Route, feeds, routes, uses

_FARTHEST = 2000
_DRAWS = ("rand", "normal", "uniform", "bernoulli", "multinomial", "permutation", "choice", "integers")


@rule("MLL804", "unsharded-data", Severity.ERROR, needs={"torch"})
def check(module: Module) -> Iterator[Finding]:
    """The ranks of a distributed run do not divide the data.

    DDP averages gradients but leaves the data to the code. With no `DistributedSampler`, and no shuffling or one seed
    for all, every rank computes the same gradient, and more devices add nothing. Under Accelerate the same holds for a
    loader that misses `prepare`. A sampler whose seed depends on the rank cuts each share from another permutation, so
    an epoch repeats some samples and leaves out a quarter or more.

    Bad:
    ```python
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    dataset = TensorDataset(torch.load("rows.pt"))
    loader = DataLoader(dataset, batch_size=32)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for (rows,) in loader:
        optimizer.zero_grad()
        model(rows).mean().backward()
        optimizer.step()
    ```

    Good:
    ```python
    import torch
    from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

    dataset = TensorDataset(torch.load("rows.pt"))
    loader = DataLoader(dataset, batch_size=32, sampler=DistributedSampler(dataset))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for (rows,) in loader:
        optimizer.zero_grad()
        model(rows).mean().backward()
        optimizer.step()
    ```

    Not reported: a data set, file list or seed that depends on the rank; under DDP, shuffling with no seed at all; any
    other `sampler` or `batch_sampler`; iterable or unknown data sets; evaluation; Lightning and `Trainer`; a wrapper
    with its own process group, as in tensor or pipeline parallelism; a sampler with `num_replicas=1`.

    Fix: none.
    """
    yield from _seeded_by_rank(module)
    for found in training_passes(module):
        built, dataset = found.loader.call, (found.loader.members or {}).get("dataset")
        if built is None or dataset is None or built.spread or sampler_of(found.loader) is not None:
            continue
        ingredients = gradients.ingredients(module, gradients.loss_of(found.backward))
        trained = (use for use in uses(module) if use.call.is_within(found.loop) and feeds(use.call, ingredients))
        wrap = next((use.wrap for use in trained), None)
        if wrap is None or wrap.slot("group") or wrap.excludes(built) or len(ranks.ranks_at(built)) < 2:
            continue
        data = _origins(module, dataset)
        premises = [
            Premise("the model is distributed here", True, at=wrap),
            Premise("this loader is the one in use", _is_chosen(found, wrap)),
            Premise("every rank builds the same data set", _is_common(data) if _is_indexed(dataset) else None),
            Premise("no seed depends on the rank", not _has_seed_by_rank(module)),
        ]
        if wrap.action is Action.PREPARE:
            premises.append(Premise("the loop reads a loader that was not prepared", _misses_prepare(module, found)))
            message = f"this loader misses `{wrap.title}`, so every rank reads all of the data"
            advice = f"pass the loader itself through `{wrap.title}`, and iterate what that returns"
        else:
            premises.append(_same_order(module, built, data))
            message = "this loader has no `DistributedSampler`, so every rank trains on the same batches"
            advice = "pass `sampler=DistributedSampler(dataset)`, and call its `set_epoch` in each epoch"
        harm = (found.reader, "the ranks do not divide these batches")
        yield Finding(built, message, advice, because=premises, harm=harm, cause=wrap)


def _seeded_by_rank(module: Module) -> Iterator[Finding]:
    readers = {sampler: found for found in training_passes(module) for sampler in sharding_samplers(found.loader)}
    for sampler in module.events(Action.SHARD):
        seed, dataset, replicas = sampler.slot("seed"), sampler.slot("dataset"), sampler.slot("replicas")
        if seed is None or dataset is None or not seed.fact(ranks.BY_RANK, at=sampler).may(True):
            continue
        found = readers.get(sampler)
        yield Finding(
            sampler,
            "the sampler's seed differs between ranks, so their shares overlap and each epoch leaves samples out",
            "give the sampler one seed on every rank; it picks each rank's share by itself",
            because=[
                Premise("this depends on the rank", True, at=seed),
                Premise("the sampler shuffles", shuffles(sampler)),
                Premise("it has several shares", replicas is None or replicas.constant != 1),
                Premise("the ranks share the data set", not any(map(ranks.is_rank, _origins(module, dataset)))),
            ],
            harm=found and (found.reader, "this pass misses part of the data"),
            cause=seed,
        )


def _is_chosen(found: Pass, wrap: Call) -> bool | None:
    """Beside a loader that has a sampler, a plain one is for the run with one process."""
    options = found.loop.iterable
    rivals = (other for other in flow.sources(options) if other.role is Role.LOADER) if options else ()
    has_rival = any(sampler_of(other) is not None for other in rivals)
    return None if has_rival and not found.loader.accompanies(wrap) else True


def _is_indexed(dataset: Value) -> bool:
    """A data set that gives the sample it is asked for. An iterable one may shard itself."""

    def is_indexed(option: Value) -> bool:
        if type(option) is Instance and option.cls is not None:
            methods = {name for cls in option.cls.lineage for name in cls.frame.scope.bindings}
            return "__getitem__" in methods and "__iter__" not in methods
        is_library_dataset = option.role is Role.DATASET and "Iterable" not in option.name
        return is_library_dataset or option.is_array or getattr(option, "kind", None) == "list"

    return all(map(is_indexed, dataset.options))


def _origins(module: Module, dataset: Value) -> set[Value]:
    """All that went into a data set, with what its own methods compute and the tests that chose among its parts."""
    pending, seen = [dataset], {dataset}
    while pending and len(seen) < _FARTHEST:
        value = pending.pop()
        # One setting of a namespace says nothing of the others.
        owner = value.inputs[0] if value.op in (Op.ATTRIBUTE, Op.DATA) else None
        is_setting = owner is not None and owner.role is None and not owner.is_array
        parts = [] if is_setting else [*value.parts(), *(value.members or {}).values()]
        parts += [operand for condition in value.conditions() for operand in condition.operands if _is_rank(operand)]
        parts += _computed_in_methods(module).get(value, ())
        pending += (new := set(parts) - seen)
        seen |= new
    return seen


def _is_rank(value: Value) -> bool:
    return bool(ranks.value_on(value, 0) != ranks.value_on(value, 1))


@remembered
def _computed_in_methods(module: Module) -> dict[Value, list[Value]]:
    index: dict[Value, list[Value]] = {}
    for call in module.record.calls:
        for activation in call.stack():
            if (owner := activation.receiver) is not None and owner.role is not Role.MODEL:
                is_data = owner.role is Role.DATASET or activation.name == "__getitem__"
                index.setdefault(owner, []).extend([call.result] if is_data else [])
    return index


def _is_common(data: set[Value]) -> bool | None:
    if any(map(ranks.is_rank, data)):
        return False
    # What a caller passes, or code of the project that was not followed, may be one rank's share.
    is_unseen = any(
        (value.op is Op.PARAMETER and not value.members and value.library != "python")
        or (value.call is not None and value.call.opaque and not value.call.name and not value.call.method)
        for value in data
    )
    return None if is_unseen else True


@remembered
def _has_seed_by_rank(module: Module) -> bool:
    calls = [*module.events(Action.SEED), *module.method_calls("manual_seed"), *module.calls_under("numpy.random.seed")]
    calls += module.calls_to("random.seed")
    return any(
        len(ranks.ranks_at(call)) < 2
        or ((apart := call.slot("apart")) is not None and apart.constant is not False)
        or any(ranks.is_rank(part) for value in call.values for part in flow.sources(value))
        for call in calls
    )


def _same_order(module: Module, loader: Call, data: set[Value]) -> Premise:
    shuffle = loader.argument(2, "shuffle")
    is_random = any(value.call and value.call.action is Action.HOST_DRAW for value in data)
    is_drawn = any(value.op in operations.EFFECTS and value.op.startswith(_DRAWS) for value in data)
    if is_random or "generator" in loader.kwargs:
        return Premise("the ranks draw the same samples", None)
    if not is_drawn and (shuffle is None or shuffle.constant in (False, None)):
        return Premise("the loader does not shuffle", True)
    seed = _common_seed(module, loader)
    is_seeded = not any(value.library == "numpy" and value.op.startswith(_DRAWS) for value in data)
    return Premise("every rank has this seed", True if seed and is_seeded else None, at=seed)


def _common_seed(module: Module, loader: Call) -> Site | None:
    for call in module.events(Action.SEED):
        seed = call.slot("seed")
        is_fixed = seed is not None and seed.constant is not None and seed.op in (Op.LITERAL, Op.ATTRIBUTE, Op.ITEM)
        if is_fixed and call.context.entry in (0, loader.context.entry) and call.accompanies(loader):
            return call
    return None


def _misses_prepare(module: Module, found: Pass) -> bool | None:
    preparation = preparation_of(module, found.loader)
    if preparation is None:
        is_unseen = any(call.spread for call in module.events(Action.PREPARE)) or module.escapes.first(found.loader)
        return None if is_unseen else True
    if found.start.time < preparation.time:
        return True
    node = found.reader.node
    return type(node) is cst.For and routes(module, found.loader, found.reader, node.iter) == {Route.ORIGINAL}
