"""Whether a file can involve an ML framework, itself or through first-party imports. Decided without parsing.

The scan errs towards yes: it also believes imports that it sees in strings and comments.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mllint.source.ecosystem import TELLTALE_CALLS, is_ml_library
from mllint.source.errors import SourceError
from mllint.source.lines import unify_line_ends
from mllint.source.locate import Locator

_IMPORT = re.compile(r"import(?<!\wimport)(?:\b[ \t\f]*(\((?:[^()#]|#[^\n]*+)*+\)|[^\n#;]*))")
_FROM = re.compile(r"\bfrom\b[ \t\f]*([. \t]*+)([\w. \t]*)$")
_IMPORT_BY_NAME = re.compile(r"""(?:import_module|importorskip|__import__)\(\s*["'](\w+)""")
_NAME = re.compile(r"(?:^|,)[\s(]*([\w.]+)")
_COMMENT = re.compile(r"#[^\n]*")


class Imports(NamedTuple):
    uses_ml: bool = False
    files: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    complete: bool = True
    """False if the file, or a module that it imports relatively, could not be read."""


class Reach:
    def __init__(self, locator: Locator, described: frozenset[str] = frozenset()) -> None:
        """`described` holds the packages that users' own models make ML libraries."""
        self._locator, self._described = locator, described
        self._imports: dict[str, Imports] = {}
        self._verdicts: dict[str, bool] = {}

    def clear(self) -> None:
        self._imports.clear()
        self._verdicts.clear()

    def leads_to_ml(self, files: Iterable[str]) -> bool:
        return any(map(self._leads_to_ml, files))

    def closure(self, path: str, own: Imports) -> Imports:
        """Everything that the verdict on a file rests on."""
        pending, seen = [own], {path}
        for imports in pending:
            if imports.uses_ml:
                break
            unseen = [file for file in imports.files if file not in seen]
            seen.update(unseen)
            pending += map(self._of_file, unseen)
        missing = {probed for imports in pending for probed in imports.missing}
        return Imports(imports.uses_ml, tuple(seen - {path}), tuple(missing), all(i.complete for i in pending))

    def imports_file(self, path: str, code: str, imported: str) -> bool:
        return any(self._locator.find(path, name, level).path == imported for name, level, _ in imported_modules(code))

    def _leads_to_ml(self, start: str) -> bool:
        importer: dict[str, str | None] = {start: None}
        pending = deque([start])
        while pending:
            file = pending.popleft()
            verdict = self._verdicts.get(file)
            if verdict is False:
                continue
            if verdict or self._of_file(file).uses_ml:
                link: str | None = file
                while link is not None:
                    self._verdicts[link], link = True, importer[link]
                return True
            unseen = [imported for imported in self._of_file(file).files if imported not in importer]
            importer.update(dict.fromkeys(unseen, file))
            pending += unseen
        self._verdicts.update(dict.fromkeys(importer, False))
        return False

    def _of_file(self, path: str) -> Imports:
        if path not in self._imports:
            try:
                self._imports[path] = self.scan(path, self._locator.read(path))
            except SourceError:
                self._imports[path] = Imports(complete=False)
        return self._imports[path]

    def scan(self, path: str, code: str) -> Imports:
        if any(idiom in code for idiom in TELLTALE_CALLS):
            return Imports(uses_ml=True)
        wanted: dict[tuple[str, int], bool] = {}
        for module, level, is_module in imported_modules(code):
            package = module.partition(".")[0]
            if not level and (is_ml_library(package) or package in self._described):
                return Imports(uses_ml=True)
            wanted[module, level] = is_module or wanted.get((module, level), False)
        found = {key: self._locator.find(path, *key) for key in wanted}
        return Imports(
            False,
            tuple(dict.fromkeys(hit.path for hit in found.values() if hit.path and hit.path.endswith(".py"))),
            tuple(probed for hit in found.values() for probed in hit.missing),
            all(hit.path or not level or not wanted[module, level] for (module, level), hit in found.items()),
        )


def imported_modules(code: str) -> Iterator[tuple[str, int, bool]]:
    """Each module that may be imported, its leading dots, and whether it is certainly a module."""
    code = unify_line_ends(code).replace("\\\n", " ")
    for statement in _IMPORT.finditer(code):
        names = _NAME.findall(_COMMENT.sub("", statement.group(1)))
        line_start = code.rfind("\n", max(statement.start() - 500, 0), statement.start()) + 1
        origin = _FROM.search(code, max(line_start, statement.start() - 500), statement.start())
        if origin:
            level, module = origin.group(1).count("."), "".join(origin.group(2).split())
            yield module, level, True
            yield from ((f"{module}.{name}".lstrip("."), level, False) for name in names)
            continue
        for name in names:
            parts = name.strip(".").split(".")
            yield from ((".".join(parts[:end]), 0, True) for end in range(1, len(parts) + 1))
    yield from ((name, 0, True) for name in _IMPORT_BY_NAME.findall(code))
