"""Applies suppression comments to findings, whose paths may end in two files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

from mllint.engine.discovery import discover
from mllint.engine.placement import at_place_to_edit
from mllint.engine.run_rules import FAILURE_CODES
from mllint.engine.settings import Settings, SettingsFinder
from mllint.engine.suppression import Suppressions
from mllint.source.document import Document
from mllint.source.errors import SourceError
from mllint.source.reach import Reach
from mllint.source.sources import sources_of_text

if TYPE_CHECKING:
    from mllint.diagnostics import Diagnostic
    from mllint.engine.check import Candidate
    from mllint.source.locate import Locator


def unsuppressed(candidates: Sequence[Candidate], own: Suppressions) -> list[Diagnostic]:
    """A comment counts at the place to edit and at the caller.

    So does one at another end of the path, if it names the rule and has no finding of its own to suppress.
    """
    comments_in = cache(Suppressions)
    left = []
    for candidate in candidates:
        found = candidate.diagnostic
        if found.code in FAILURE_CODES or not own.suppresses(found, candidate.statement):
            left.append(candidate)
    claims = [set().union(*(own.claims_unused(one.diagnostic, end) for end in one.other_ends)) for one in left]
    own.use(set().union(*claims))

    def is_suppressed_where_imported(candidate: Candidate) -> bool:
        if candidate.imported is None:
            return False
        text, statement = candidate.imported
        comments = comments_in(text)
        return comments.skips_file or comments.suppresses(at_place_to_edit(candidate.diagnostic), statement)

    return [
        candidate.diagnostic
        for candidate, claimed in zip(left, claims, strict=True)
        if not (claimed or candidate.withheld or is_suppressed_where_imported(candidate))
    ]


def importers(path: str, settings: Settings, locator: Locator) -> Iterator[tuple[str, Document]]:
    """The project's files that import `path`, directly or not, nearest first. Their findings may land in it."""
    reach = Reach(locator)
    texts = {}
    for file in discover(filter(os.path.isdir, locator.roots(path)), SettingsFinder.always(settings)).files:
        try:
            texts[file] = locator.read(file)
        except SourceError:
            continue
    texts.pop(path, None)
    reached = [path]
    for imported in reached:
        name = os.path.basename(imported.removesuffix(".py").removesuffix(os.sep + "__init__"))
        for file in [file for file, text in texts.items() if name in text] if imported.endswith(".py") else ():
            try:
                document = Document(sources_of_text(texts[file], file))
            except SourceError:
                continue
            if reach.imports_file(file, document.code, imported):
                del texts[file]
                reached.append(file)
                yield file, document
