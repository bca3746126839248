"""What fixing would change, as a unified diff."""

from collections.abc import Iterator
from difflib import diff_bytes, unified_diff
from io import BytesIO
from os import fsencode, sep

import click

from mllint.report.terminal import printable
from mllint.source.decoding import decode
from mllint.source.lines import split_lines
from mllint.source.sources import sources_of_text

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_ESCAPES = dict(zip('\a\b\t\n\v\f\r"\\', 'abtnvfr"\\', strict=True))


def patch(path: str, before: bytes, after: bytes) -> bytes:
    """Exact to the byte, for `git apply` or `patch -p1`."""
    name = path.replace(sep, "/").lstrip("/")
    old, new = BytesIO(before).readlines(), BytesIO(after).readlines()
    lines = diff_bytes(unified_diff, old, new, _label(f"a/{name}"), _label(f"b/{name}"))
    return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)


def _label(name: str) -> bytes:
    """Quoted as by git with `core.quotePath=false`, so that a name in any script stays readable."""
    escaped = "".join(map(_escaped, name))
    return fsencode((name if escaped == name else f'"{escaped}"') + ("\t" if " " in name else ""))


def _escaped(character: str) -> str:
    if character in _ESCAPES:
        return "\\" + _ESCAPES[character]
    return character if character.isprintable() else "".join(f"\\{byte:03o}" for byte in fsencode(character))


def for_reading(path: str, before: bytes, after: bytes, *, colour: bool) -> str:
    """For a terminal: decoded, escaped, and a notebook cell by cell."""
    lines = (printable(line.replace("\t", "    ")) for line in _changed_lines(path, before, after))
    return "".join((click.style(line, fg=_COLOURS.get(line[:1])) if colour else line) + "\n" for line in lines)


def _changed_lines(path: str, before: bytes, after: bytes) -> Iterator[str]:
    old, new = (sources_of_text(decode(data, path).text, path) for data in (before, after))
    for cell in old:
        name = path if cell is None else f"{path}:cell {cell}"
        old_lines, new_lines = ([line.rstrip("\r\n") for line in split_lines(side[cell])] for side in (old, new))
        yield from unified_diff(old_lines, new_lines, name, name, lineterm="")
