"""Suppression comments, and the report of those that suppress nothing."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from mllint.diagnostics import Diagnostic, Edit, Fix, Safety
from mllint.engine.run_rules import unused_suppression
from mllint.engine.selection import specificity
from mllint.source.lexing import comments
from mllint.source.lines import LineTable

_CODE = r"[A-Z]+[0-9]+\b|MLL\b"
_DIRECTIVE = re.compile(
    rf"#[ \t]*(?:noqa\b(?:[ \t]*:[ \t]*(?P<codes>(?:{_CODE})(?:[, \t]+(?:{_CODE}))*),?)?"
    r"|mllint[ \t]*:[ \t]*(?:(?P<skip>skip[-_]file\b)|ignore(?:[ \t]*\[(?P<rules>[^]]*)\]|(?![-\w]|[ \t]*\[))))",
    re.IGNORECASE,
)
_FLAKE8_FILE_DIRECTIVE = re.compile(
    rf"#[ \t]*flake8[ \t]*[:=][ \t]*noqa\b(?:[ \t]*:[ \t]*(?P<codes>(?:{_CODE})(?:[, \t]+(?:{_CODE}))*))?",
    re.IGNORECASE,
)


class _Directive(NamedTuple):
    line: int
    match: re.Match[str]
    selectors: tuple[str, ...] | None
    """None suppresses every rule."""

    @property
    def list_group(self) -> str:
        return "rules" if self.match["codes"] is None else "codes"


class Suppressions:
    """The directives in one text. Positions are those of that text."""

    def __init__(self, code: str) -> None:
        self.skips_file = False
        self._by_line: dict[int, list[_Directive]] = {}
        self._used: set[tuple[int, str]] = set()
        self._whole_file: list[str] = []
        if not _DIRECTIVE.search(code) and not _FLAKE8_FILE_DIRECTIVE.search(code):
            return
        self._table = LineTable(code)
        for comment in comments(code):
            self._read_file_directive(comment)
            for match in _DIRECTIVE.finditer(code, comment.start(), comment.end()):
                self.skips_file |= match["skip"] is not None
                listed = match["rules"] if match["codes"] is None else match["codes"]
                selectors = None if listed is None else tuple(re.findall(r"[^,\s\"']+", listed))
                line = self._table.position(match.start())[0]
                self._by_line.setdefault(line, []).append(_Directive(line, match, selectors))

    def _read_file_directive(self, comment: re.Match[str]) -> None:
        """As in flake8, it counts only on a line of its own."""
        match = _FLAKE8_FILE_DIRECTIVE.match(comment[0])
        if match and self._table.line(self._table.position(comment.start())[0]).lstrip() == comment[0]:
            self.skips_file |= match["codes"] is None
            self._whole_file += re.findall(r"\w+", match["codes"] or "")

    def suppresses(self, diagnostic: Diagnostic, statement: tuple[int, int] | None = None) -> bool:
        """Whether a comment on any line of the statement covers the diagnostic. Those that do count as used."""
        first, last = statement or (diagnostic.line, diagnostic.line)
        suppressed = any(specificity(selector, diagnostic.code, diagnostic.name) >= 0 for selector in self._whole_file)
        for line in {diagnostic.line, *range(first, last + 1)} if self._by_line else ():
            for directive in self._by_line.get(line, ()):
                for selector in ("ALL",) if directive.selectors is None else directive.selectors:
                    if specificity(selector, diagnostic.code, diagnostic.name) >= 0:
                        self._used.add((directive.match.start(), selector))
                        suppressed = True
        return suppressed

    def claims_unused(self, diagnostic: Diagnostic, statement: tuple[int, int]) -> set[tuple[int, str]]:
        """The selectors on a statement that name the diagnostic's rule and have suppressed nothing; see `use`."""
        directives = (found for line in range(statement[0], statement[1] + 1) for found in self._by_line.get(line, ()))
        named = ((found.match.start(), selector) for found in directives for selector in found.selectors or ())
        return {key for key in named if specificity(key[1], diagnostic.code, diagnostic.name) >= 0} - self._used

    def use(self, selectors: set[tuple[int, str]]) -> None:
        self._used |= selectors

    def unused(self, path: str, has_run: Callable[[str], bool]) -> Iterator[Diagnostic]:
        """`has_run` says whether everything that a selector names was checked."""
        rule = unused_suppression
        for directives in self._by_line.values():
            for directive in directives:
                start, listed = directive.match.start(), directive.selectors or ()
                idle = [selector for selector in listed if (start, selector) not in self._used and has_run(selector)]
                if not idle or any(selector.lower() in (rule.code.lower(), rule.name) for selector in listed):
                    continue
                edit = self._removal(directive, [selector for selector in listed if selector not in idle])
                names = ", ".join(f"`{selector}`" for selector in idle)
                yield Diagnostic(
                    rule.code,
                    rule.name,
                    rule.severity,
                    f"{names} {'is' if len(idle) == 1 else 'are'} suppressed here, but not reported",
                    f"remove {names} from the comment",
                    path,
                    *self._table.position(start),
                    *self._table.position(directive.match.end()),
                    fix=Fix(Safety.SAFE, "Remove the unused suppression", (edit,)),
                )

    def _removal(self, directive: _Directive, kept: list[str]) -> Edit:
        number, match = directive.line, directive.match
        line, origin = self._table.line(number), self._table.starts[number - 1]
        if kept:
            start, end = match.span(directive.list_group)
            separator = "," if re.search(r",\S", match[directive.list_group]) else ", "
            return Edit(number, start - origin + 1, number, end - origin + 1, separator.join(kept))
        start, end = match.start() - origin, match.end() - origin
        rest = line[end:].lstrip(" \t-:")
        if rest:  # keep a reason, or another tool's directive
            return Edit(number, start + 1, number, len(line) - len(rest) + 1, "" if rest[0] == "#" else "# ")
        if not line[:start].strip() and number < len(self._table):
            return Edit(number, 1, number + 1, 1, "")
        return Edit(number, len(line[:start].rstrip()) + 1, number, len(line) + 1, "")
