"""The calls that use up a JAX random key, and which bits each of them gets."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mllint.api import Call, Container, Module, Op, Role, Value, syntax
from mllint.domain.rows import Action, Trait

ALL = "all"
"""The index of a split's whole result, as `vmap` takes it."""
_DIRECT = "direct"
_DETERMINISTIC = {"train": False, "training": False, "is_training": False, "deterministic": True, "inference": True}
_KEY_ANNOTATIONS = ("PRNGKey", "PRNGKeyArray", "KeyArray")


class Key:
    """A key, and how it was derived. Two keys with one `bits` are equal."""

    def __init__(self, value: Value, bits: int, parent: Key | None = None, maker: Call | None = None) -> None:
        self.value, self.bits, self.parent, self.maker = value, bits, parent, maker
        self.index: object = None
        """Which part of a split it is."""

    @property
    def is_split(self) -> bool:
        return self.maker is not None and self.maker.result.op is Op.RANDOM_SPLIT

    def lineage(self) -> Iterator[Key]:
        key: Key | None = self
        while key is not None:
            yield key
            key = key.parent


class Keys:
    def __init__(self) -> None:
        self._known: dict[Value, Key] = {}
        self._bits: dict[object, int] = {}

    def of(self, value: Value) -> Key:
        steps = []
        value = _given(value)
        while value not in self._known and (step := _derivation(value)) is not None:
            steps.append((value, *step))
            value = _given(step[1])
        key = self._known.get(value) or Key(value, self._number(value.identity))
        self._known[value] = key
        for value, maker, _, index in reversed(steps):
            key = self._known[value] = Key(value, self._number((key.bits, maker.name, index)), key, maker)
            key.index = index
        return key

    def _number(self, description: object) -> int:
        return self._bits.setdefault(description, len(self._bits))


def _given(key: Value) -> Value:
    """The caller's key, behind a transform or behind a default such as `if key is None: key = jax.random.key(0)`."""
    key = key.unwrapped
    seeded = [option for option in key.options if option.call is not None and option.call.name == "jax.random.key"]
    others = [option for option in key.options if option not in seeded]
    return others[0].unwrapped if len(others) == 1 else key


def _derivation(value: Value) -> tuple[Call, Value, object] | None:
    """The split or fold that made a key, its parent, and what tells it from its siblings."""
    is_part = value.op in (Op.ITEM, Op.ELEMENT) and bool(value.inputs)
    made = value.inputs[0].unwrapped if is_part else value
    maker = made.call
    if maker is None or (parent := maker.argument(0, "key")) is None:
        return None
    if made.op is Op.RANDOM_SPLIT:
        is_numbered = type(value.key) is int and value.key >= 0
        return maker, parent, ALL if not is_part else value.key if is_numbered else ("part", value.identity)
    if made.op is Op.RANDOM_FOLD_IN and not is_part and (data := maker.argument(1, "data")) is not None:
        return maker, parent, data.constant if data.is_constant else ("data", data.identity)
    return None


class Draw(NamedTuple):
    call: Call
    key: Key
    way: object
    """How it turns the key into bits: two draws get the same ones only in the same way. None for unseen code."""

    @property
    def shuffles(self) -> bool:
        data = self.call.argument(1, "x", "a")
        return self.call.has(Trait.SHUFFLES) and data is not None and data.library != "python"


def draws_in(module: Module, keys: Keys) -> list[Draw]:
    """Also the keys that were split off and handed to unseen code, since that is what they were made for."""
    draws = [Draw(call, keys.of(key), way) for call, key, way in _consumers(module) if key and key.library != "python"]
    known = {draw.call.written for draw in draws}
    for call in module.record.calls:
        is_other_library = bool(call.name) and not call.name.startswith(("jax.", "builtins.", "functools.", "numpy."))
        if call.written is call and call not in known and (call.opaque or is_other_library):
            draws += [Draw(call, key, None) for key in map(keys.of, call.values) if key.is_split]
    return sorted(draws, key=lambda draw: draw.call.time)


def _consumers(module: Module) -> Iterator[tuple[Call, Value | None, object]]:
    for call in module.events(Action.KEY_DRAW):
        yield call, call.slot("key"), _way_of(call)
    for call in module.record.calls:
        maker, is_layer = call.callee.call, call.callee.role is Role.MODEL
        if call.callee.has(Trait.DRAWS_WHEN_CALLED) if is_layer else maker and maker.has(Trait.DRAWS_WHEN_CALLED):
            if not _is_deterministic(call) and not (is_layer and maker and maker.constant(0, "p", None) == 0):
                yield call, call.argument(None if is_layer else 0, "key"), _DIRECT
        elif call.name and call.result.role is Role.MODEL:
            yield call, call.kwargs.get("key"), "layer"
        elif call.opaque and call.written is call and call.followed is not None:
            yield call, _declared_key(call), call.followed.function.node
    for call in module.method_calls("sample", "sample_and_log_prob", "sample_with_intermediates"):
        if call.followed is None:
            yield call, _seed_of(call), _DIRECT
    for call in module.method_calls("apply", "apply_fn"):
        rngs, method = call.kwargs.get("rngs"), call.kwargs.get("method")
        if type(rngs) is Container and call.receiver is not None and not _is_deterministic(call):
            # linen folds each layer's path into the key.
            way = (call.receiver.identity, method and method.label)
            yield from ((call, key, way) for key in rngs.contents())


def _way_of(call: Call) -> str:
    name = call.name.rpartition(".")[2]
    if name == "choice":
        if call.constant(4, "p", None) is not None:
            return _DIRECT
        return "randint" if call.constant(3, "replace", True) is True else "permutation"
    return name if call.has(Trait.SPLITS_KEY) else _DIRECT


def _seed_of(sample: Call) -> Value | None:
    """A distribution takes its key by name, or first."""
    first, maker = sample.argument(0), sample.receiver and sample.receiver.call
    origin = first.holder.call if first is not None else None
    is_key_first = (origin and origin.name.startswith("jax.random.")) or (maker and "distribution" in maker.name)
    return sample.argument(0 if is_key_first else None, "seed", "key", "rng")


def _declared_key(call: Call) -> Value | None:
    """What an abstract method is given for the parameter that it annotates as a key."""
    assert call.followed is not None
    for parameter in syntax.parameters(call.followed.function.node):
        if parameter.annotation and syntax.code(parameter.annotation.annotation).endswith(_KEY_ANNOTATIONS):
            return call.followed.arguments.get(parameter.name.value)
    return None


def _is_deterministic(call: Call) -> bool:
    return any(name in call.kwargs and call.kwargs[name].constant is off for name, off in _DETERMINISTIC.items())
