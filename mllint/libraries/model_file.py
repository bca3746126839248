"""Reads a library's `model.toml` into rows."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from itertools import product
from typing import Any, TypeVar

import tomli

from mllint.domain.kinds import ARRAY_LIBRARIES, Kind, Loss, Rebuild, Role, Transform
from mllint.domain.ops import Op
from mllint.domain.rows import RECEIVER, SLOTS, Action, Argument, Row, Trait

Choice = TypeVar("Choice", bound=Enum)
Table = dict[str, Any]

_BRACES = re.compile(r"\{([^{}]*)\}")
_ARGUMENT = re.compile(r"(\d+|[A-Za-z_]\w*)(\|[A-Za-z_]\w*)*")
_DESCRIPTION = re.compile(rf"float|int|bool|str|({'|'.join(sorted(ARRAY_LIBRARIES))})\[\w*\]|\w+(\.\w+)+")
_SECTIONS = {
    "pure": list,
    "former": list,
    "aliases": dict,
    "signatures": dict,
    "arrays": dict,
    "imports": dict,
    "class": dict,
    "function": dict,
    "constant": dict,
    "method": dict,
    "receiver": dict,
}


class ModelError(Exception):
    """A model file is wrong. The message names the file and the row."""


def expand(key: str) -> Iterator[str]:
    """`a.{b,c}` stands for `a.b` and `a.c`."""
    pieces = _BRACES.split(key)
    choices = ([part.strip() for part in piece.split(",")] if i % 2 else [piece] for i, piece in enumerate(pieces))
    return map("".join, product(*choices))


class ModelFile:
    """A row is checked and built when it is first asked for, since a file's code uses few of a library's names."""

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            with open(path, encoding="utf-8-sig") as file:
                document = tomli.loads(file.read())
        except (OSError, ValueError) as error:
            raise ModelError(f"{path}: {getattr(error, 'strerror', error)}") from error
        for section, content in document.items():
            if section not in _SECTIONS:
                raise ModelError(f"{path}: unknown section `{section}`; use one of {', '.join(_SECTIONS)}")
            if type(content) is not _SECTIONS[section]:
                raise ModelError(f"{path}: `{section}` must be a {_NOUNS[_SECTIONS[section]]}")
        self.pure: tuple[str, ...] = tuple(f"{namespace}." for namespace in document.get("pure", ()))
        self.aliases: dict[str, str] = self._expanded(document.get("aliases", {}), "aliases", str)
        self.former = frozenset(name for key in document.get("former", ()) for name in expand(str(key)))
        """Names that only other releases of the library have."""
        self.signatures: dict[str, str] = self._expanded(document.get("signatures", {}), "signatures", str)
        self.imports: dict[str, str] = self._expanded(document.get("imports", {}), "imports", str)
        """The customary statement that imports a module, where a plain `import package` is not it."""
        self.arrays = {
            namespace: library
            for library, keys in self._expanded(document.get("arrays", {}), "arrays", list).items()
            for key in keys
            for namespace in expand(str(key))
        }
        self.methods: dict[str, Table] = self._expanded(document.get("method", {}), "method", dict)
        self.receivers: dict[str, str] = self._expanded(document.get("receiver", {}), "receiver", str)
        self.entries: dict[str, tuple[str, Table]] = {
            name: (section, table)
            for section in ("class", "constant", "function")
            for name, table in self._expanded(document.get(section, {}), section, dict).items()
        }

        self.alias_patterns = [key for key in self.aliases if "*" in key or "[" in key]
        self.entry_patterns = [key for key in self.entries if "*" in key or "[" in key]
        self.packages = frozenset(
            name.partition(".")[0] for name in (*self.pure, *self.aliases, *self.arrays, *self.entries)
        )

    def _expanded(self, section: Table, title: str, kind: type) -> Table:
        for key, content in section.items():
            if type(content) is not kind:
                raise ModelError(f"{self.path}: {title} `{key}`: must be a {_NOUNS[kind]}")
        return {name: content for key, content in section.items() for name in expand(key)}

    def row(self, name: str, look_up: Callable[[str], Row | None]) -> Row:
        """`look_up` finds a base class."""
        section, table = self.entries[name]
        try:
            return _class_row(name, dict(table), look_up) if section == "class" else _row(name, dict(table))
        except ValueError as error:
            raise ModelError(f"{self.path}: {section} `{name}`: {error}") from error

    def method_row(self, name: str) -> Row:
        try:
            return _row(name, dict(self.methods[name]))
        except ValueError as error:
            raise ModelError(f"{self.path}: method `{name}`: {error}") from error


_NOUNS: dict[type, str] = {str: "string", bool: "boolean", int: "whole number", list: "list", dict: "table"}


def _take(table: Table, key: str, kind: type, default: Any = None) -> Any:
    if key in table and type(table[key]) is not kind:
        raise ValueError(f"`{key}` must be a {_NOUNS[kind]}")
    return table.pop(key, default)


def _choice(kind: type[Choice], key: str, word: object) -> Choice:
    member = kind.__members__.get(str(word).upper())
    if member is None:
        from difflib import get_close_matches

        words = [name.lower() for name in kind.__members__]
        raise ValueError(f"`{word}` is no {key}; use one of {', '.join(get_close_matches(str(word), words, 20, 0))}")
    return member


def _argument(table: Table, key: str) -> Argument | None:
    text = _take(table, key, str)
    if text is None or text == "self":
        return text and RECEIVER
    if not _ARGUMENT.fullmatch(text):
        raise ValueError(f'`{key}` must name an argument, as in "0|loss", or be "self"')
    first, *rest = parts = text.split("|")
    return Argument(int(first), tuple(rest)) if first.isdigit() else Argument(None, tuple(parts))


def _returns(table: Table) -> Argument | str | None:
    text = table.get("returns")
    if type(text) is str and (text == "arguments" or _DESCRIPTION.fullmatch(text)):
        return str(table.pop("returns"))
    return _argument(table, "returns")


def _finish(table: Table) -> None:
    if table:
        raise ValueError(f"unknown key `{next(iter(table))}`")


def _fields(table: Table, defaults: Mapping[str, Any]) -> Table:
    found = {key: _take(table, key, str if was is None else type(was), was) for key, was in defaults.items()}
    _finish(table)
    return found


def _transform(name: str, table: Table) -> Transform:
    library = _take(table, "library", str, name.partition(".")[0])
    rebuild = _choice(Rebuild, "rebuild", table.pop("rebuild", "free"))
    return Transform(library, rebuild, **_fields(table, Transform._field_defaults))


def _loss(table: Table) -> Loss:
    loss = Loss(**_fields(table, Loss._field_defaults))
    if loss.wants not in (None, "logits", "log-probabilities", "probabilities"):
        raise ValueError("`wants` must be logits, log-probabilities or probabilities")
    return loss


def _row(name: str, table: Table) -> Row:
    traits = {_choice(Trait, "trait", word) for word in _take(table, "traits", list, ())}
    if _take(table, "by_rank", bool):
        traits.add(Trait.BY_RANK)
    action = _choice(Action, "event", table.pop("event")) if "event" in table else None
    slots = {slot: where for slot in (SLOTS.get(action, ()) if action else ()) if (where := _argument(table, slot))}
    value, transform, loss = _take(table, "value", str), _take(table, "transform", dict), _take(table, "loss", dict)
    if value is not None and not _DESCRIPTION.fullmatch(value):
        raise ValueError('`value` must be a Python type, an array such as "numpy[float64]", or a class')
    row = Row(
        name,
        frozenset(traits),
        action,
        slots,
        consumes=_argument(table, "consumes"),
        calls=_argument(table, "calls"),
        activation=_argument(table, "activation"),
        logits=_argument(table, "logits"),
        probabilities=_argument(table, "probabilities"),
        updated=_argument(table, "updated"),
        returns=_returns(table),
        value=value,
        transform=None if transform is None else _transform(name, dict(transform)),
        loss=None if loss is None else _loss(dict(loss)),
    )
    _finish(table)
    return row


def _class_row(name: str, table: Table, look_up: Callable[[str], Row | None]) -> Row:
    """A key that holds a table is a member, and any other describes the class or its constructor."""
    base = Row("")
    if (base_name := _take(table, "base", str)) is not None:
        base = look_up(base_name) or base
        if not base.is_class:
            raise ValueError(f"no model has the base class `{base_name}`")
    is_loss = table.get("role") == "loss" or (base.kind is not None and base.kind.role is Role.LOSS)
    members = dict(base.members)
    for key in [key for key in table if type(table[key]) is dict and not (key == "loss" and is_loss)]:
        content = table.pop(key)
        try:
            members.update((member, _row(f"{name}.{member}", dict(content))) for member in expand(key))
        except ValueError as error:
            raise ValueError(f"member `{key}`: {error}") from error
    kind = _kind(name, table, base.kind)
    array, stateful_with = _take(table, "array", str), _take(table, "stateful_with", str, base.stateful_with)
    if array is not None and array not in ARRAY_LIBRARIES:
        raise ValueError(f"`array` must be one of {', '.join(sorted(ARRAY_LIBRARIES))}")
    mode_with = _argument(table, "mode_with") or base.mode_with
    row = _row(name, table)
    return row._replace(
        traits=row.traits | base.traits,
        loss=row.loss or base.loss,
        is_class=True,
        kind=kind,
        array=array,
        stateful_with=stateful_with,
        mode_with=mode_with,
        members=members,
        ancestors=(base.name, *base.ancestors) if base.is_class else (),
    )


def _kind(name: str, table: Table, inherited: Kind | None) -> Kind | None:
    kind = inherited
    if "role" in table:
        role = _choice(Role, "role", table.pop("role"))
        kind = kind._replace(role=role) if kind else Kind(role, name.partition(".")[0])
    return kind and Kind(
        kind.role,
        _take(table, "library", str, kind.library),
        _take(table, "has_weights", bool, kind.has_weights),
        _take(table, "has_mode", bool, kind.has_mode),
        _choice(Op, "operation", table.pop("operation", kind.operation)),
        _take(table, "inputs", int, kind.inputs),
        _take(table, "spatial_axes", int, kind.spatial_axes),
    )
