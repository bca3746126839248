"""Findings accepted for now. One is known by its file, its rule and the text of its line, so it may move."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from mllint.diagnostics import Diagnostic, Related
from mllint.engine.results import in_order
from mllint.engine.settings import SettingsError
from mllint.engine.writing import write_atomically
from mllint.source.decoding import read_bytes
from mllint.source.errors import SourceError
from mllint.source.lexing import STRING_OR_COMMENT
from mllint.source.sources import SourceLines

FORMAT_VERSION = 1
_DEFINITION = re.compile(r"(?:async\s+)?(?:def|class)\s+(\w+)")


class Entry(NamedTuple):
    path: str
    """Relative to the baseline file, with forward slashes."""
    code: str
    scope: str
    text: str
    via: str = ""
    """The file whose check gave the finding, if that is another. Writing a baseline for it replaces the entry."""


class Baseline:
    def __init__(self, file: str, entries: Iterable[Entry] = ()) -> None:
        self._file = file
        self._by_path: dict[str, list[Entry]] = {}
        for entry in entries:
            self._by_path.setdefault(entry.path, []).append(entry)

    @classmethod
    def read(cls, file: str) -> "Baseline":
        again = f"write it with `mllint --write-baseline {file}`"
        try:
            document = json.loads(read_bytes(file, limited=False))
            if document["version"] != FORMAT_VERSION:
                found = f"has format version {document['version']!r}, but this mllint reads {FORMAT_VERSION}"
                raise SettingsError(f"the baseline {file} {found}: upgrade mllint, or {again}")
            return cls(file, map(_read_entry, document["findings"]))
        except SourceError as error:
            raise SettingsError(f"the baseline {file}: {error.message}; {again}") from None
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise SettingsError(f"the baseline {file} is not valid JSON: {error}") from None
        except (KeyError, TypeError, RecursionError):
            raise SettingsError(f"{file} is not an mllint baseline: {again}") from None

    def new_findings(self, diagnostics: Sequence[Diagnostic], lines: SourceLines) -> list[Diagnostic]:
        """Of one file's diagnostics.

        An entry excuses a rule's findings at one place: first in its own function, then anywhere. One that is left
        over excuses a finding whose path runs through its line, which is where an earlier release may have put it.
        """
        accepted = self._by_path.get(self._name(diagnostics[0].path), []) if diagnostics else []
        if not accepted:
            return list(diagnostics)
        by_place: dict[tuple[object, ...], list[Diagnostic]] = {}
        for found in diagnostics:
            by_place.setdefault((found.code, found.cell, found.line, found.column), []).append(found)

        def own(group: list[Diagnostic]) -> list[Entry]:
            return [self._entry(group[0].code, group[0], lines)]

        def on_path(group: list[Diagnostic]) -> list[Entry]:
            return [
                self._entry(one.code, step, lines) for one in group for step in one.related if step.path == one.path
            ]

        groups = list(by_place.values())
        for identity, entries in ((_exact, own), (_in_any_scope, own), (_in_any_scope, on_path)):
            spare = Counter(map(identity, accepted))
            unmatched = []
            for group in groups:
                if match := next((entry for entry in map(identity, entries(group)) if spare[entry]), None):
                    spare[match] -= 1
                else:
                    unmatched.append(group)
            groups, accepted = unmatched, list(spare.elements())
        return in_order(found for group in groups for found in group)

    def updated(
        self,
        checked: Collection[str],
        diagnostics: Iterable[Diagnostic],
        lines: Callable[[str], SourceLines],
        callers: Mapping[Diagnostic, str],
    ) -> str:
        """The text of a baseline that accepts `diagnostics`, and keeps the entries of files that were not checked."""
        folder, replaced = os.path.dirname(self._file), set(map(self._name, checked))
        entries = [
            self._entry(found.code, found, lines(found.path))._replace(
                via=self._name(callers[found]) if found in callers else ""
            )
            for found in diagnostics
        ]
        fresh = set(map(_exact, entries))
        for name, old in self._by_path.items():
            for entry in old if os.path.isfile(os.path.join(folder, name)) else ():
                source = entry.via or name
                if (
                    source not in replaced
                    and _exact(entry) not in fresh
                    and os.path.isfile(os.path.join(folder, source))
                ):
                    entries.append(entry)
        findings = [
            {key: text for key, text in entry._asdict().items() if text or key != "via"} for entry in sorted(entries)
        ]
        return json.dumps({"version": FORMAT_VERSION, "findings": findings}, indent=2) + "\n"

    def _name(self, path: str) -> str:
        try:
            return os.path.relpath(path, os.path.dirname(self._file)).replace(os.sep, "/")
        except ValueError:  # another drive
            return path

    def _entry(self, code: str, place: Diagnostic | Related, lines: SourceLines) -> Entry:
        line = lines.line(place.cell, place.line)
        text = STRING_OR_COMMENT.sub(lambda found: "" if found[0][0] == "#" else found[0], line)
        return Entry(self._name(place.path), code, _scope(place, lines), " ".join(text.split()))


def _read_entry(item: Mapping[str, object]) -> Entry:
    path, code, scope, text = (str(item[key]) for key in ("path", "code", "scope", "text"))
    return Entry(path, code, scope, text, str(item.get("via", "")))


def write_baseline(
    file: str,
    checked: Collection[str],
    diagnostics: Iterable[Diagnostic],
    lines: Callable[[str], SourceLines],
    callers: Mapping[Diagnostic, str],
) -> None:
    """Refuses to overwrite a file that is not a baseline, such as a source file given by mistake."""
    exists = os.path.isfile(file) and os.path.getsize(file) > 0
    try:
        previous = Baseline.read(file) if exists else Baseline(file)
    except SettingsError:
        raise SettingsError(f"{file} is not a baseline that this mllint can update: delete it first") from None
    if os.path.exists(file) and not os.path.isfile(file):
        raise SettingsError(f"cannot write the baseline {file}: it is not a regular file")
    try:
        os.makedirs(os.path.dirname(file), exist_ok=True)
        write_atomically(os.path.realpath(file), previous.updated(checked, diagnostics, lines, callers).encode())
    except OSError as error:
        raise SettingsError(f"cannot write the baseline {file}: {error.strerror or error}") from None


def _exact(entry: Entry) -> Entry:
    """Ignores what a formatter changes within a line: spaces and the kind of quote."""
    return entry._replace(text=entry.text.replace(" ", "").replace("'", '"'), via="")


def _in_any_scope(entry: Entry) -> Entry:
    return _exact(entry)._replace(scope="")


def _scope(diagnostic: Diagnostic | Related, lines: SourceLines) -> str:
    """The dotted name of the definitions around a line, judged by indentation."""
    names: list[str] = []
    margin = None
    for number in range(diagnostic.line, 0, -1):
        line = lines.line(diagnostic.cell, number)
        code = line.lstrip()
        indent = len(line) - len(code)
        if code[:1] not in ("", "#", ")") and (margin is None or indent < margin):
            margin = indent
            names += _DEFINITION.findall(code)[:1] if _DEFINITION.match(code) else []
            if not margin:
                break
    return ".".join(reversed(names))
