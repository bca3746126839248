"""Findings accepted for now. One is known by its file, its rule and the text of its line, so it may move."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from mllint.diagnostics import Diagnostic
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
            return cls(file, [Entry(*(str(item[key]) for key in Entry._fields)) for item in document["findings"]])
        except SourceError as error:
            raise SettingsError(f"the baseline {file}: {error.message}; {again}") from None
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise SettingsError(f"the baseline {file} is not valid JSON: {error}") from None
        except (KeyError, TypeError, RecursionError):
            raise SettingsError(f"{file} is not an mllint baseline: {again}") from None

    def new_findings(self, diagnostics: Sequence[Diagnostic], lines: SourceLines) -> list[Diagnostic]:
        """Of one file's diagnostics. An entry excuses one finding: first in its own function, then anywhere."""
        accepted = self._by_path.get(self._name(diagnostics[0].path), []) if diagnostics else []
        if not accepted:
            return list(diagnostics)
        found = [(diagnostic, self._entry(diagnostic, lines)) for diagnostic in diagnostics]
        for identity in (_exact, _in_any_scope):
            spare = Counter(map(identity, accepted))
            unmatched = []
            for diagnostic, entry in found:
                if spare[identity(entry)]:
                    spare[identity(entry)] -= 1
                else:
                    unmatched.append((diagnostic, entry))
            found, accepted = unmatched, list(spare.elements())
        return [diagnostic for diagnostic, _ in found]

    def updated(
        self, checked: Collection[str], diagnostics: Iterable[Diagnostic], lines: Callable[[str], SourceLines]
    ) -> str:
        """The text of a baseline that accepts `diagnostics`, and keeps the entries of files that were not checked."""
        folder, replaced = os.path.dirname(self._file), set(map(self._name, checked))
        entries = [self._entry(diagnostic, lines(diagnostic.path)) for diagnostic in diagnostics]
        for name, kept in self._by_path.items():
            if name not in replaced and os.path.isfile(os.path.join(folder, name)):
                entries += kept
        findings = [entry._asdict() for entry in sorted(entries)]
        return json.dumps({"version": FORMAT_VERSION, "findings": findings}, indent=2) + "\n"

    def _name(self, path: str) -> str:
        try:
            return os.path.relpath(path, os.path.dirname(self._file)).replace(os.sep, "/")
        except ValueError:  # another drive
            return path

    def _entry(self, diagnostic: Diagnostic, lines: SourceLines) -> Entry:
        line = lines.line(diagnostic.cell, diagnostic.line)
        code = STRING_OR_COMMENT.sub(lambda found: "" if found[0][0] == "#" else found[0], line)
        return Entry(self._name(diagnostic.path), diagnostic.code, _scope(diagnostic, lines), " ".join(code.split()))


def write_baseline(
    file: str, checked: Collection[str], diagnostics: Iterable[Diagnostic], lines: Callable[[str], SourceLines]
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
        write_atomically(os.path.realpath(file), previous.updated(checked, diagnostics, lines).encode())
    except OSError as error:
        raise SettingsError(f"cannot write the baseline {file}: {error.strerror or error}") from None


def _exact(entry: Entry) -> Entry:
    """Ignores what a formatter changes within a line: spaces and the kind of quote."""
    return entry._replace(text=entry.text.replace(" ", "").replace("'", '"'))


def _in_any_scope(entry: Entry) -> Entry:
    return _exact(entry)._replace(scope="")


def _scope(diagnostic: Diagnostic, lines: SourceLines) -> str:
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
