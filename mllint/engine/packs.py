"""Finds the installed rule packs and library models without importing them.

`importlib.metadata` would do this, but importing it takes a third of the time of a whole cached run.
"""

import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec

import mllint
from mllint.source.decoding import digest


def _distributions() -> Iterator[str]:
    for folder in sys.path:
        try:
            names = os.listdir(folder or ".")
        except OSError:
            continue
        yield from (os.path.join(folder, name) for name in names if name.endswith((".dist-info", ".egg-info")))


def pack_targets() -> list[str]:
    return entry_points("mllint.rules")


def entry_points(group: str) -> list[str]:
    """The `module` or `module:attribute` of each."""
    targets = set()
    for distribution in _distributions():
        try:
            with open(os.path.join(distribution, "entry_points.txt"), "rb") as file:
                section = file.read().decode("utf-8", "replace").partition(f"[{group}]")[2]
        except OSError:
            continue
        for line in map(str.strip, section.splitlines()):
            if line.startswith("["):
                break
            if "=" in line and not line.startswith(("#", ";")):
                targets.add("".join(line.partition("=")[2].partition("[")[0].split()))
    return sorted(targets)


def installation_digest() -> str:
    """Changes when mllint, a rule pack, a parser or Python does, in editable installs too."""
    targets = pack_targets()
    parsers = sorted(n for n in map(os.path.basename, _distributions()) if n.startswith(("libcst-", "astroid-")))
    facts: list[object] = [mllint.__version__, sys.version, targets, parsers]
    for name in sorted({"mllint", *(target.partition(":")[0].partition(".")[0] for target in targets)}):
        try:
            spec = find_spec(name)
        except (ImportError, ValueError):
            continue
        if spec is not None:
            for location in spec.submodule_search_locations or [spec.origin or ""]:
                facts += _file_stamps(location)
    return digest(ascii(facts).encode())


def _file_stamps(location: str) -> Iterator[tuple[str, int, int]]:
    files = [location] if os.path.isfile(location) else []
    for folder, subfolders, names in os.walk(location):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        files += (os.path.join(folder, name) for name in names)
    for file in sorted(files):
        try:
            status = os.stat(file)
        except OSError:
            continue
        yield file, status.st_mtime_ns, status.st_size
