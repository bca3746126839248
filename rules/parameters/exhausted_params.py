from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import libcst as cst

from mllint.api import (
    Container,
    Finding,
    Module,
    Op,
    Patch,
    Premise,
    Severity,
    Site,
    Value,
    Write,
    codemods,
    flow,
    rule,
    syntax,
)
from mllint.domain.context import Loop
from mllint.domain.events import Use
from mllint.queries import purpose, repetition
from mllint.queries.module import remembered
from mllint.queries.safety import weights


class Exhaustion(NamedTuple):
    use: Use
    generator: Value
    earlier: Site | None
    """The use that emptied it; None when that is this same use, on the step before."""


@rule("MLL104", "exhausted-params", Severity.ERROR)
def check(module: Module) -> Iterator[Finding]:
    """A `parameters()` generator is used after it has run dry.

    `parameters()` gives a generator, as does a `filter` or `chain` of it. The first use empties it. After that a
    penalty over it is 0, and clipping it clips nothing.

    Bad:
    ```python
    import torch
    from torch import nn

    net = nn.Linear(4, 1)
    weights = net.parameters()
    optimizer = torch.optim.SGD(weights, lr=0.1)
    nn.utils.clip_grad_norm_(weights, 1.0)
    ```

    Good:
    ```python
    import torch
    from torch import nn

    net = nn.Linear(4, 1)
    weights = list(net.parameters())
    optimizer = torch.optim.SGD(weights, lr=0.1)
    nn.utils.clip_grad_norm_(weights, 1.0)
    ```

    Not reported: lists; a generator that is made again before each use, or for each item of a collection;
    `next()`, and a loop that breaks off.

    Fix: unsafe; makes the generator a list, unless it is also given to `next`.
    """
    for use, generator, earlier in exhausted(module):
        when = "by now" if earlier else "after the first step"
        emptied = Premise("this use empties it", not _stops_early(module, earlier or use), earlier)
        yield Finding(
            use,
            f"`{use.label}` is a generator of parameters that is empty {when}, so this use finds none",
            f"keep a list instead: `list({generator.label})`",
            because=[Premise("this makes a generator, which can be walked only once", True, generator), emptied],
            fix=partial(_make_list, module, generator),
            cause=generator,
        )


def _is_generator(value: Value) -> bool:
    return type(value) is Container and value.kind == "generator"


def _drained(generator: Value) -> list[Value]:
    """The generators of parameters that consuming this one empties, outermost first."""
    if generator.op is Op.PARAMETERS:
        return [generator]
    if generator.op is Op.COMPREHENSION:
        inner = generator.loop.iterable if generator.loop else None
        return [generator] if inner is not None and _is_generator(inner) and _drained(inner) else []
    if generator.op in (Op.ISLICE, Op.CYCLE):
        return []
    found = [part for source in generator.inputs if _is_generator(source) for part in _drained(source)]
    return [generator, *found] if found else []


def exhausted(module: Module) -> Iterator[Exhaustion]:
    earlier_uses: dict[Value, list[Use]] = {}
    for use in module.record.consumptions:
        for generator in _drained(use.value):
            previous = earlier_uses.setdefault(generator, [])
            earlier = next((first for first in previous if _comes_first(first, use)), None)
            previous.append(use)
            if earlier is not None or _is_repeated(module, use, generator):
                yield Exhaustion(use, generator, earlier)
                break


def _stops_early(module: Module, use: Site) -> bool:
    """Whether the use is a `for` loop that may leave parameters for the next one."""
    loop = next(flow.on_from(module.record.loops, use.time), None)
    is_own = loop is not None and getattr(loop.node, "iter", None) is use.node
    return loop is not None and is_own and (bool(loop.breaks) or not loop.repeats)


@remembered
def _replacements(module: Module) -> dict[Value, list[Write]]:
    """The assignments that overwrite each generator."""
    index: dict[Value, list[Write]] = {}
    for write in module.record.writes:
        if write.previous is not None and _is_generator(write.previous):
            index.setdefault(write.previous, []).append(write)
    return index


def _comes_first(first: Use, second: Use) -> bool:
    if first.node is second.node and first.context is second.context:
        return False
    is_set_up = purpose.in_constructor(first) and first.context.entry != second.context.entry
    return first.precedes(second) or (is_set_up and not purpose.in_constructor(second))


def _is_repeated(module: Module, use: Use, generator: Value) -> bool:
    for loop in use.loops:
        if (
            loop not in generator.context.loops
            and not _has_one_each(use, generator, loop)
            and not repetition.happens_once(use, loop)
        ):
            is_renewed = any(write.is_within(loop) for write in _replacements(module).get(generator, ()))
            if not is_renewed:
                return True
    step = purpose.per_batch_caller(use)
    return step is not None and step not in generator.stack() and not repetition.happens_once(use, step)


def _has_one_each(use: Use, generator: Value, loop: Loop) -> bool:
    """Whether each round of the loop takes another generator out of a collection."""
    is_one_of_many = any(maker not in use.loops for maker in generator.context.loops)
    collection = loop.iterable
    is_listed = collection is not None and flow.depends_on(collection, generator)
    return is_listed or _is_indexed_by(use, loop) or (is_one_of_many and loop is use.loops[-1])


def _is_indexed_by(use: Use, loop: Loop) -> bool:
    """`groups[i]`, where `i` is the loop's variable."""
    if type(use.node) is not cst.Subscript or not isinstance(loop.node, cst.For | cst.CompFor):
        return False
    variables = {node.value for node in syntax.walk(loop.node.target) if type(node) is cst.Name}
    index = (node for element in use.node.slice for node in syntax.walk(element))
    return any(type(node) is cst.Name and node.value in variables for node in index)


def _make_list(module: Module, generator: Value) -> Patch | None:
    if not module.owns(generator) or weights.needs_iterator(module, generator.node):
        return None
    return codemods.as_list(generator.tree, generator.node, title="Make it a list")
