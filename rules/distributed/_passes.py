"""Passes over data loaders that feed training."""

from collections.abc import Iterator
from typing import NamedTuple

from mllint.api import Activation, Call, Container, Loop, Module, Op, Role, Site, Value, flow
from mllint.domain.rows import Action
from mllint.queries import gradients
from mllint.queries.module import remembered

_DEEPEST = 6


class Pass(NamedTuple):
    loader: Value
    start: Site
    """Where the iteration begins: a loop, or a call of `iter`."""
    reader: Site
    """The training loop, or the `next` in it."""
    loop: Loop
    backward: Call


@remembered
def training_passes(module: Module) -> list[Pass]:
    readers: list[tuple[Site, Value, Loop]] = [(lp, lp.iterable, lp) for lp in module.record.loops if lp.iterable]
    readers += [(c, c.args[0], c.loops[-1]) for c in module.calls_to("builtins.next") if c.args and c.loops]
    found = []
    for reader, iterable, loop in readers:
        backwards = flow.between(gradients.backward_calls(module), reader.time, loop.end)
        if backwards and loop.is_written and not reader.context.no_grad:
            starts = dict(_loaders(module, iterable, reader, 0))
            found += [Pass(loader, start, reader, loop, backwards[0]) for loader, start in starts.items()]
    return found


@remembered
def _generators(module: Module) -> dict[Value, Activation]:
    return {a.result: a for a in module.record.activations if a.yielded and a.result is not None}


def _loaders(module: Module, iterable: Value, start: Site, depth: int) -> Iterator[tuple[Value, Site]]:
    for value, _ in iterable.alternatives(start) if depth < _DEEPEST else ():
        if value.role is Role.LOADER:
            yield value, start
        elif generator := _generators(module).get(value):
            for loop in flow.during(module.record.loops, generator):
                if loop.iterable is not None:
                    yield from _loaders(module, loop.iterable, loop, depth + 1)
        elif type(value) is Container and value.kind == "generator" and value.op is not Op.COMPREHENSION:
            for source in value.inputs:
                yield from _loaders(module, source, start if value.op is Op.MERGE else value, depth + 1)


def sampler_of(loader: Value) -> Value | None:
    """What was passed as the sampler or the batch sampler, other than None."""
    call = loader.call
    given = (call.argument(3, "sampler"), call.argument(4, "batch_sampler")) if call else ()
    return next((value for value in given if value is not None and value.constant is not None), None)


def sharding_samplers(loader: Value) -> list[Call]:
    """The making of each distributed sampler that the loader may have, alone or in a library's batch sampler."""
    sampler = sampler_of(loader)
    makers = [option.call for option in sampler.options if option.call] if sampler else []
    inner = (value for maker in makers if maker.name and not maker.opaque for value in maker.values)
    makers += [option.call for value in inner for option in value.options if option.call]
    return [maker for maker in makers if maker.action is Action.SHARD]


def shuffles(sampler: Call) -> bool | None:
    setting = sampler.slot("shuffle")
    if setting is None:
        return None if sampler.has_unknown_arguments else True
    return bool(setting.constant) if setting.is_constant else None


def preparation_of(module: Module, loader: Value) -> Call | None:
    """The call that hands the loader to a library, which shards and reshuffles it."""
    return next((call for call in flow.passed_to(module, loader) if call.action in (Action.PREPARE, Action.FIT)), None)
