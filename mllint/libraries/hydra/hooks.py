"""Hydra: the configuration that `main` composes when nothing overrides it, and the objects that `_target_` names."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any

from mllint.domain.events import Call
from mllint.domain.ops import Op
from mllint.domain.values import Container, Partial, Value
from mllint.interpreter import dispatch, modules
from mllint.libraries.hooks import handles, handles_calls_of
from mllint.libraries.shared import configuration

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_PACKAGE_DIRECTIVE = re.compile(rb"^#\s*@package\s+(\S+)", re.MULTILINE)
_DEEPEST_DEFAULTS = 5


@handles_calls_of("hydra.main")
def _decorate(run: Run, call: Call, decorator: Value) -> Value | None:
    options = decorator.call
    if options is None or not call.args:
        return None
    folder, name = options.constant(0, "config_path", "."), options.constant(1, "config_name", None)
    data = _compose(run, folder, name, [], 0) if type(folder) is str and type(name) is str else None
    if data is None:
        return call.args[0]
    main = Partial(run, call.node, Op.PARTIAL, call.values)
    main.function, main.kwargs = call.args[0], {}
    main.args = [configuration.as_value(run, call.node, data, interpolates=True)]
    return main


def _compose(run: Run, folder: str, name: str, package: list[str], depth: int) -> dict[Any, Any] | None:
    """A file with its defaults list merged in, placed under its package. None if any part cannot be read."""
    loaded = configuration.load(run, os.path.join(folder, name.removesuffix(".yaml") + ".yaml"))
    if loaded is None or type(own := loaded[0] or {}) is not dict or depth > _DEEPEST_DEFAULTS:
        return None
    if (directive := _PACKAGE_DIRECTIVE.search(loaded[1])) and directive[1] != b"_group_":
        package = [part for part in directive[1].decode("latin-1").split(".") if part != "_global_"]
    defaults = own.pop("defaults", [])
    if type(defaults) is not list:
        return None
    for key in reversed(package):
        own = {key: own}
    composed: dict[Any, Any] = {}
    for default in defaults if "_self_" in defaults else [*defaults, "_self_"]:
        part = own if default == "_self_" else _default(run, folder, default, package, depth)
        if part is None:
            return None
        composed = _merged(composed, part)
    return composed


def _default(run: Run, folder: str, default: Any, package: list[str], depth: int) -> dict[Any, Any] | None:
    if type(default) is str:
        return _compose(run, folder, default, package, depth + 1)
    if type(default) is not dict or len(default) != 1:
        return None
    [(group, choice)] = default.items()
    if choice is None or "hydra" in str(group) or str(group).startswith("optional "):
        return {}
    if type(choice) is not str or not re.fullmatch(r"\w+(/\w+)*", str(group)):
        return None
    return _compose(run, os.path.join(folder, group), choice, [*package, *group.split("/")], depth + 1)


def _merged(base: dict[Any, Any], other: dict[Any, Any], depth: int = 0) -> dict[Any, Any]:
    both = (key for key in other if type(base.get(key)) is dict and type(other[key]) is dict and depth < 12)
    return base | other | {key: _merged(base[key], other[key], depth + 1) for key in both}


@handles("hydra.utils.instantiate")
def _instantiate(run: Run, call: Call) -> Value:
    node = call.argument(0, "config")
    overrides = {key: value for key, value in call.kwargs.items() if key != "config"}
    built = node and _build(run, call, node, call.args[1:], overrides)
    return built or dispatch.opaque(run, call)


def _build(run: Run, call: Call, node: Value, args: list[Value], overrides: dict[str, Value]) -> Value | None:
    if type(node) is not Container or "_target_" not in (node.entries or {}):
        return None
    options = {**(node.entries or {}), **(node.members or {}), **overrides}
    if type(target := options["_target_"].constant) is not str or "_args_" in options:
        return None
    is_recursive = "_recursive_" not in options or options["_recursive_"].constant is True
    kwargs = {
        key: (is_recursive and key not in overrides and _build(run, call, value, [], {})) or value
        for key, value in options.items()
        if type(key) is str and not (key.startswith("_") and key.endswith("_"))
    }
    callee = modules.locate(run, target, call.node)
    if "_partial_" not in options or options["_partial_"].constant is not True:
        return dispatch.relay(run, call, callee, args, kwargs)
    pending = Partial(run, call.node, Op.PARTIAL, tuple(kwargs.values()))
    pending.function, pending.args, pending.kwargs = callee, args, kwargs
    return pending
