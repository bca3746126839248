"""Reads and checks settings, from a TOML file or from flags."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from mllint.diagnostics import Severity
from mllint.engine.settings import Pattern, Settings, SettingsError
from mllint.source.decoding import decode_data, read_bytes
from mllint.source.errors import SourceError
from mllint.source.lines import unify_line_ends

_OUR_TABLE = re.compile(r"""^[ \t]*(?:\[+[ \t]*)?(?:["']?tool["']?[ \t]*\.[ \t]*)?["']?mllint["']?[ \t]*[].=]""", re.M)


def suggestion(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    spellings = {name.lower(): name for name in known}
    nearest = get_close_matches(word.lower(), spellings, n=1, cutoff=0.5)
    return f"; did you mean `{spellings[nearest[0]]}`?" if nearest else ""


def read_settings(file: str) -> Settings | None:
    """None for a `pyproject.toml` that has no table of ours."""
    table = _read_table(file)
    if table is None:
        return None
    if not isinstance(table, dict):
        raise SettingsError(f"{file}: [tool.mllint] must be a table")
    return Settings(file, **parse_options(table, os.path.dirname(file), lambda key: f"{file}: `{key}`"))


def _read_table(file: str) -> object:
    is_shared = os.path.basename(file) == "pyproject.toml"
    try:
        data = read_bytes(file)
        if is_shared and b"mllint" not in data.replace(b"\0", b""):
            return None
        text = unify_line_ends(decode_data(data).text)
    except SourceError as error:
        raise SettingsError(f"{file}: {error.message}") from None

    import tomli

    try:
        document = tomli.loads(text)
    except (ValueError, RecursionError) as error:
        if is_shared and not _OUR_TABLE.search(text):  # another tool's mistake, or a template
            return None
        raise SettingsError(f"{file} is not valid TOML: {error}") from None
    tool = document.get("tool")
    if isinstance(tool, dict) and "mllint" in tool:
        return tool["mllint"]
    return None if is_shared else document


def parse_options(options: Mapping[str, Any], base: str, describe: Callable[[str], str]) -> dict[str, Any]:
    """Fields of Settings from keys as users write them. Relative paths start at `base`."""
    fields = {}
    for written, value in options.items():
        key = written.replace("_", "-")
        if key not in _PARSERS:
            hint = suggestion(key, _PARSERS) or f"; the settings are {', '.join(_PARSERS)}"
            raise SettingsError(f"{describe(written)} is not a setting{hint}")
        try:
            fields[key.replace("-", "_")] = _PARSERS[key](value, base)
        except SettingsError as error:
            raise SettingsError(f"{describe(key)} {error}") from None
    return fields


def _strings(value: object, separator: str) -> tuple[str, ...]:
    items = re.split(separator, value) if isinstance(value, str) else value
    if not isinstance(items, list | tuple | set | frozenset) or not all(isinstance(item, str) for item in items):
        raise SettingsError(f"must be a list of strings, not {value!r}")
    return tuple(item.strip() for item in items if item.strip())


def _selectors(value: object, base: str = "") -> tuple[str, ...]:
    return _strings(",".join(_strings(value, ",")), r"[,\s]+")


def _patterns(value: object, base: str) -> tuple[Pattern, ...]:
    return tuple(_pattern(glob, base) for glob in _strings(value, r"[,\n]"))


def _pattern(glob: str, base: str) -> Pattern:
    """Also takes what people paste from a shell: `./data`, `../data`, an absolute path, Windows separators."""
    glob = re.sub(r"\\(?![][?!# ])", "/", glob)
    if glob.startswith(base.replace(os.sep, "/").rstrip("/") + "/"):
        glob = glob[len(base.rstrip(os.sep)) :]
    while glob.startswith(("./", "../", "/../")):
        step, _, rest = glob.lstrip("/").partition("/")
        base, glob = os.path.normpath(os.path.join(base, step)), "/" + rest
    return Pattern(base, glob)


def _per_file_ignores(value: object, base: str) -> tuple[tuple[Pattern, tuple[str, ...]], ...]:
    if isinstance(value, str):
        value = _flake8_mapping(value)
    if not isinstance(value, Mapping):
        raise SettingsError(f"must be a table of patterns and rules, not {value!r}")
    return tuple((_pattern(glob, base), _selectors(rules)) for glob, rules in value.items())


def _flake8_mapping(text: str) -> dict[str, list[str]]:
    """Reads `tests/*:MLL1,MLL2 demo.py:MLL401`."""
    mapping: dict[str, list[str]] = {}
    rules = None
    for word in re.findall(r"[^,\s]+", re.sub(r"\s*:\s*", ":", text)):
        glob, colon, rule = word.rpartition(":")
        if colon:
            rules = mapping.setdefault(glob, [])
        if rules is None or not rule or (colon and not glob):
            raise SettingsError(f"must look like `PATTERN:RULE,RULE PATTERN:RULE`, not `{text}`")
        rules.append(rule)
    return mapping


def _severity(value: object, base: str) -> Severity:
    try:
        return Severity(str(value).strip().lower())
    except ValueError:
        raise SettingsError(f"must be error, warning or note, not {value!r}") from None


def _boolean(value: object, base: str) -> bool:
    if not isinstance(value, bool):
        raise SettingsError(f"must be true or false, not {value!r}")
    return value


def _path(value: object, base: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise SettingsError(f"must be a path, not {value!r}")
    return os.path.normpath(os.path.join(base, os.path.expanduser(os.fspath(value).replace("\\", "/"))))


def _paths(value: object, base: str) -> tuple[str, ...]:
    return tuple(_path(item, base) for item in _strings(value, ","))


_PARSERS: dict[str, Callable[[object, str], object]] = {
    "select": _selectors,
    "extend-select": _selectors,
    "ignore": _selectors,
    "extend-ignore": _selectors,
    "per-file-ignores": _per_file_ignores,
    "min-severity": _severity,
    "fail-on": _severity,
    "preview": _boolean,
    "exclude": _patterns,
    "extend-exclude": _patterns,
    "force-exclude": _boolean,
    "respect-gitignore": _boolean,
    "src": _paths,
    "libraries": _paths,
    "disable-noqa": _boolean,
    "unsafe-fixes": _boolean,
    "baseline": _path,
}
