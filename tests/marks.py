"""The fixtures' marks. `# expect: CODE` must be reported; `# also: CODE` is another place for the same mistake."""

import ast
import re
from pathlib import Path
from typing import NamedTuple

from mllint.engine.registry import all_rules

FIXTURES = Path(__file__).parent.parent / "fixtures"
CASES = sorted({file.parent for file in FIXTURES.rglob("*.py")})
MARK = re.compile(r"[ \t]*# (expect|also): (MLL\d{3})")


class Mark(NamedTuple):
    required: bool
    code: str
    file: str
    lines: range

    def matches(self, finding):
        places = [finding, *(related for related in finding.related if related.path != finding.path)]
        return finding.code == self.code and any(
            Path(p.path).name == self.file and p.line in self.lines for p in places
        )


def settings_for(case):
    """Preview is on for a case that has `preview` in its name or marks a rule in preview.

    A `clean-*` case must be silent with the rules in preview too.
    """
    in_preview = tuple(rule.code for rule in all_rules() if rule.preview and rule.default)
    marked = {code for file in case.rglob("*.py") for _, code in MARK.findall(file.read_text("utf-8"))}
    return {
        "preview": "preview" in case.name or not marked.isdisjoint(in_preview),
        "extend_select": in_preview if case.name.startswith("clean-") else (),
    }


def _statement_lines(tree, line):
    lines = range(line, line + 1)
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt):
            first = min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", []))])
            last = node.body[0].lineno - 1 if hasattr(node, "body") else node.end_lineno
            if first <= line <= last:
                lines = range(first, last + 1)
    return lines


def marks_in(name, text):
    tree = ast.parse(text)
    return [
        Mark(kind == "expect", code, name, _statement_lines(tree, number))
        for number, line in enumerate(text.splitlines(), 1)
        for kind, code in MARK.findall(line)
    ]


def missed(marks, findings):
    return [
        mark
        for mark in marks
        if mark.required
        and not any(
            place.matches(finding)
            for place in (mark, *(other for other in marks if not other.required and other.code == mark.code))
            for finding in findings
        )
    ]


def unexpected(marks, findings):
    return [finding for finding in findings if not any(mark.matches(finding) for mark in marks)]
