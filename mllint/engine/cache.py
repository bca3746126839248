"""Remembers each file's findings with everything they depend on, as JSON: one cache file per source folder.

Any entry that cannot be read or confirmed is a miss. Files are replaced atomically and every entry proves itself, so
concurrent runs can at worst lose one another's entries.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from mllint.diagnostics import Coverage, Diagnostic, Edit, Fix, Gap, Related, Safety, Severity
from mllint.engine.models import model_files, own_catalogue
from mllint.engine.packs import installation_digest
from mllint.engine.results import LintResult
from mllint.engine.settings import Settings
from mllint.source.decoding import digest, read_bytes
from mllint.source.errors import SourceError
from mllint.source.locate import Locator
from mllint.source.reach import Reach

FOLDER_NAME = ".mllint_cache"
# A crash may not recur, and any new file that imports this one may give an unused suppression its use.
_UNSETTLED = ("MLL903", "MLL904")
_MARKERS = {
    ".gitignore": b"# Created by mllint.\n*\n",
    "CACHEDIR.TAG": b"Signature: 8a477f597d28d172789f06886806bc55\n# Created by mllint.\n",
}


def _file_digest(path: str) -> str:
    try:
        return digest(read_bytes(path))
    except SourceError:
        return ""


class Cache:
    """Without a `folder`, entries are kept beside the settings file, or else in the working directory."""

    def __init__(self, folder: str | None = None) -> None:
        self._folder = folder
        self._installation = installation_digest()
        self._shards: dict[str, dict[str, Any]] = {}
        self._changed: set[str] = set()
        self.refresh()

    def refresh(self) -> None:
        """Look at the disk afresh from now on."""
        self._digest = cache(_file_digest)
        self._exists = cache(os.path.exists)
        self._locator = cache(Locator)
        self._reach = cache(self._make_reach)
        self._settings_key = cache(self._make_settings_key)

    def get(self, path: str, settings: Settings) -> LintResult | None:
        entry: Any = self._shard(self._shard_file(path, settings)).get(os.path.basename(path))
        try:
            if entry is None or not self._is_current(entry, path, settings):
                return None
            diagnostics = [_revive(*fields) for fields in entry["diagnostics"]]
            dependencies, missing = frozenset(entry["digests"]) - {path}, frozenset(entry["missing"])
            coverage = tuple(_revive_coverage(*fields) for fields in entry["coverage"])
            return LintResult(diagnostics, dependencies, missing, tuple(entry["leads"]), entry["leads_to_ml"], coverage)
        except (AttributeError, KeyError, TypeError, ValueError):
            return None

    def put(self, path: str, settings: Settings, result: LintResult, digests: Mapping[str, str | None]) -> None:
        """`digests` describe the bytes that were really checked, which the disk may no longer hold."""
        if not digests[path] or None in digests.values() or any(d.code in _UNSETTLED for d in result.diagnostics):
            return
        shard_file = self._shard_file(path, settings)
        self._changed.add(shard_file)
        self._shard(shard_file)[os.path.basename(path)] = {
            "key": self._key(list(digests), settings),
            "digests": dict(digests),
            "missing": sorted(result.missing),
            "coverage": result.coverage,
            "leads": result.leads,
            "leads_to_ml": result.leads_to_ml,
            "diagnostics": [(found, [vars(step) for step in found.related]) for found in result.diagnostics],
        }

    def save(self) -> None:
        while self._changed:
            with suppress(OSError):
                self._write(self._changed.pop())

    def _is_current(self, entry: Any, path: str, settings: Settings) -> bool:
        return (
            path in entry["digests"]
            and entry["key"] == self._key(list(entry["digests"]), settings)
            and all(self._digest(file) == seen for file, seen in entry["digests"].items())
            and not any(map(self._exists, entry["missing"]))
            and all(map(self._exists, entry["leads"]))
            and self._reach(settings).leads_to_ml(entry["leads"]) == entry["leads_to_ml"]
        )

    def _key(self, files: list[str], settings: Settings) -> str:
        roots = [self._locator(settings.src).roots(file) for file in files]
        return digest(ascii((self._settings_key(settings), roots)).encode())

    def _make_settings_key(self, settings: Settings) -> str:
        relevant = settings._replace(
            exclude=None, extend_exclude=(), force_exclude=False, respect_gitignore=True, unsafe_fixes=False
        )._replace(fail_on=Severity.NOTE)
        baseline = settings.baseline and self._digest(settings.baseline)
        models = [self._digest(file) for file in model_files(settings)]
        return digest(ascii((self._installation, relevant, baseline, models)).encode())

    def _make_reach(self, settings: Settings) -> Reach:
        catalogue = own_catalogue(settings)
        return Reach(self._locator(settings.src), catalogue.own_packages if catalogue else frozenset())

    def _shard_file(self, path: str, settings: Settings) -> str:
        home = os.path.dirname(settings.file) if settings.file else os.getcwd()
        name = digest(os.fsencode(os.path.dirname(path))) + ".jsonl"
        return os.path.join(self._folder or os.path.join(home, FOLDER_NAME), name)

    def _shard(self, shard_file: str) -> dict[str, Any]:
        if shard_file not in self._shards:
            entries = None
            with suppress(SourceError, ValueError, RecursionError):
                checksum, _, body = read_bytes(shard_file, limited=False).partition(b"\n")
                if json.loads(checksum) == digest(body):
                    entries = json.loads(body)
            self._shards[shard_file] = entries if isinstance(entries, dict) else {}
        return self._shards[shard_file]

    def _write(self, shard_file: str) -> None:
        from mllint.engine.writing import write_atomically

        folder = os.path.dirname(shard_file)
        if not os.path.isdir(folder):
            os.makedirs(folder, exist_ok=True)
            for name, content in _MARKERS.items():
                write_atomically(os.path.join(folder, name), content)
        body = json.dumps(self._shards[shard_file], separators=(",", ":")).encode()
        write_atomically(shard_file, json.dumps(digest(body)).encode() + b"\n" + body)


def _revive(fields: Any, step_attributes: Any) -> Diagnostic:
    raw: Any = Diagnostic(*fields)
    return Diagnostic(*fields)._replace(
        severity=Severity(raw.severity),
        related=tuple(Related(*step).having(**more) for step, more in zip(raw.related, step_attributes, strict=True)),
        fix=raw.fix and Fix(Safety(raw.fix[0]), raw.fix[1], tuple(Edit(*edit) for edit in raw.fix[2])),
    )


def _revive_coverage(kind: str, place: Any, recognised: Any, gaps: Any) -> Coverage:
    revived = tuple(Gap(reason, Related(*where), advice) for reason, where, advice in gaps)
    return Coverage(kind, Related(*place), dict(recognised), revived)
