"""A project's YAML files, as values. They are read with the safe loader, which builds only plain data."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any

import libcst as cst

from mllint.domain.ops import Op
from mllint.domain.values import Value
from mllint.interpreter import containers, names

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_MOST_VALUES = 2000
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")


def load(run: Run, relative: object) -> tuple[Any, bytes] | None:
    """The data and the bytes of a file that the running code names. None unless it is found and is plain YAML."""
    is_yaml = type(relative) is str and relative.endswith((".yaml", ".yml")) and not os.path.isabs(relative)
    found = run.imports.data_file(run.context.frame.tree.path, str(relative)) if is_yaml else None
    if found is None:
        return None
    import yaml

    try:
        return yaml.safe_load(found[1]), found[1]
    except (yaml.YAMLError, ValueError, RecursionError):
        return None


def opened_path(stream: Value | None) -> object:
    """The constant in `open(path)`, also behind `with` and `.read()`."""
    while stream is not None and (stream.op is Op.ENTER or (stream.call is not None and stream.call.method == "read")):
        stream = stream.inputs[0]
    if stream is not None and stream.call is not None and stream.call.name == "builtins.open":
        stream = stream.call.argument(0, "file")
    return None if stream is None else stream.constant


def as_value(run: Run, node: cst.CSTNode, root: Any, *, interpolates: bool) -> Value:
    """With `interpolates`, as OmegaConf reads it: `${a.b}` refers to another value, and keys are attributes too."""
    left = _MOST_VALUES

    def convert(data: Any, depth: int) -> Value:
        nonlocal left
        left -= 1
        if left < 0 or depth > 12:  # anchors can make a small file endless
            return Value(run, node, Op.UNKNOWN)
        if type(data) is list:
            return containers.make(run, node, "list", [convert(item, depth + 1) for item in data[:left]])
        if type(data) is dict:
            table = containers.make_dict(run, node, {key: convert(item, depth + 1) for key, item in data.items()})
            table.members = dict(table.entries or {}) if interpolates else None
            return table
        if interpolates and type(data) is str and ("${" in data or data == "???"):
            target = _referred(root, data)
            return Value(run, node, Op.UNKNOWN) if target is None else convert(target, depth + 1)
        is_plain = data is None or type(data) in (bool, int, float, str)
        return names.literal(run, node, data) if is_plain else Value(run, node, Op.UNKNOWN)

    return convert(root, 0)


def _referred(root: Any, text: str) -> Any:
    reference = _REFERENCE.fullmatch(text)
    for key in reference[1].split(".") if reference else [None]:
        root = root.get(key) if type(root) is dict else None
    return root
