from collections.abc import Iterator

import libcst as cst

from mllint.api import (
    Activation,
    Call,
    Container,
    Finding,
    Instance,
    Loop,
    Module,
    Op,
    Premise,
    Severity,
    Value,
    flow,
    rule,
    syntax,
)
from mllint.domain.escapes import Reason
from mllint.domain.rows import Trait
from mllint.queries import purity, purpose

_WRAPPERS = (Op.ITER, Op.ENUMERATE, Op.ZIP, Op.MAP, Op.FILTER, Op.REVERSED, Op.ENTER, Op.JOIN)
_DRAWS = (Op.RAND, Op.RANDN, Op.RANDINT, Op.RANDPERM, Op.MULTINOMIAL, Op.RANDN_LIKE, Op.RAND_LIKE)


@rule("MLL835", "unsharded-iterable", Severity.ERROR, needs={"torch"})
def check(module: Module) -> Iterator[Finding]:
    """Every loader worker yields the whole of an `IterableDataset`.

    Each worker runs `__iter__` on its own copy. Unless that method takes a share by `get_worker_info()`, an epoch holds
    each sample once for every worker.

    Bad:
    ```python
    from torch.utils.data import DataLoader, IterableDataset

    class Lines(IterableDataset):
        def __iter__(self):
            for line in open("corpus.txt"):
                yield line

    loader = DataLoader(Lines(), num_workers=2)
    ```

    Good:
    ```python
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

    class Lines(IterableDataset):
        def __iter__(self):
            worker = get_worker_info()
            for number, line in enumerate(open("corpus.txt")):
                if worker is None or number % worker.num_workers == worker.id:
                    yield line

    loader = DataLoader(Lines(), num_workers=2)
    ```

    Not reported: `get_worker_info()` anywhere that `__iter__` reaches, or a `worker_init_fn`; random or endless
    streams; a source that mllint cannot see, which may shard itself; `num_workers` of 0, 1 or unknown.

    Fix: none.
    """
    for loader in module.calls_with(Trait.HAS_WORKERS):
        dataset = loader.argument(0, "dataset")
        if type(dataset) is not Instance or not dataset.has(Trait.STREAMS) or not _has_several_workers(module, loader):
            continue
        # The analysis iterates the data set once, where the loader is made.
        calls = flow.between(module.record.calls, loader.time, loader.end)
        iteration = next((c.followed for c in calls if c.followed and c.followed.name == "__iter__"), None)
        if iteration is None or not (source := _source(module, dataset, iteration)):
            continue
        is_seen = not module.escapes.first(dataset, during=iteration) and not any(
            escape.reason is Reason.BUDGET for escape in flow.during(module.escapes.all, iteration)
        )
        initialise = loader.kwargs.get("worker_init_fn")
        may_shard = (initialise is not None and initialise.constant is not None) or loader.has_unknown_arguments
        yield Finding(
            loader,
            f"each worker yields all of `{dataset.label}`, so every sample comes once for each worker",
            "take a share by `torch.utils.data.get_worker_info()` in `__iter__`, or use one worker",
            because=[
                Premise(
                    "`__iter__` walks all of this", _is_fixed(source) and not _is_random(module, iteration), at=source
                ),
                Premise(
                    "nothing asks which worker runs", not may_shard and not any(c.has(Trait.BY_WORKER) for c in calls)
                ),
                Premise("all that `__iter__` does is in sight", is_seen or None),
                Premise("this is no test", not purpose.is_test(loader)),
            ],
            harm=(loader, "each of this loader's workers iterates its own copy"),
        )


def _has_several_workers(module: Module, loader: Call) -> bool:
    workers = loader.argument(5, "num_workers")
    if workers is None:
        return False
    if any(part.call is not None and part.call.name.endswith("cpu_count") for part in flow.sources(workers)):
        return True
    counts = (_usual_value(module, option) for option in workers.options)
    return any(type(count) is int and count > 1 for count in counts)


def _usual_value(module: Module, value: Value) -> object:
    """Its constant, or its default as a parameter or a command-line option."""
    maker = value.holder.call
    if value.op is Op.ATTRIBUTE and maker is not None and maker.method.startswith("parse_"):
        for option in module.method_calls("add_argument"):
            names = (str(name.constant).lstrip("-").replace("-", "_") for name in option.args)
            if value.key in (*names, option.constant(None, "dest", None)):
                return option.constant(None, "default", None)
    return value.constant if value.is_constant else value.default_constant


def _source(module: Module, dataset: Value, iteration: Activation) -> Value | None:
    """What the outermost loop goes over, or what is handed on whole."""
    loops = [loop for loop in flow.during(module.record.loops, iteration) if loop.is_written]
    if any(loop.iterable is None for loop in loops[:1]):
        return None
    yielding = (loop for loop in loops if any(type(node) is cst.Yield for node in syntax.walk(loop.node)))
    if loop := next(yielding, None):
        return loop.iterable if _uses_its_items(loop) else None
    if iteration.returned:
        return loops[0].iterable if loops else iteration.result
    handed = [node.item for node in syntax.walk(iteration.function.node.body) if type(node) is cst.From]
    for node in handed[:1]:
        made = (call.result for call in flow.during(module.record.calls, iteration) if call.node is node)
        is_member = type(node) is cst.Attribute and syntax.dotted(node.value) == "self"
        return (
            (dataset.members or {}).get(node.attr.value)
            if type(node) is cst.Attribute and is_member
            else next(made, None)
        )
    return None


def _uses_its_items(loop: Loop) -> bool:
    """As opposed to counting how often a queue or an environment is polled."""
    if type(loop.node) is not cst.For:
        return False
    targets = {node.value for node in syntax.walk(loop.node.target) if type(node) is cst.Name}
    return any(type(node) is cst.Name and node.value in targets for node in syntax.walk(loop.node.body))


def _is_fixed(source: Value) -> bool:
    """A list, a range, an array or a file."""
    if source.op in _WRAPPERS:
        return bool(source.inputs) and all(map(_is_fixed, source.inputs))
    if type(source) is Container:
        return source.kind in ("list", "tuple", "range", "dict") and source.op is not Op.COUNT
    call = source.call
    if call is not None and call.has(Trait.READS_ITS_ARGUMENT):
        return bool(call.args) and _is_fixed(call.args[0])
    return source.is_array or (call is not None and call.has(Trait.LISTS_STORED_DATA))


def _is_random(module: Module, iteration: Activation) -> bool:
    if flow.during(module.operations(*_DRAWS), iteration):
        return True
    return any(purity.is_draw(call) for call in flow.during(module.record.calls, iteration))
