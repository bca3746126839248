"""SARIF 2.1.0, with what GitHub code scanning needs."""

import inspect
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import mllint
from mllint.diagnostics import Diagnostic, Edit, Fix, Related, Safety
from mllint.engine.registry import find_rule
from mllint.report import ci
from mllint.report.terminal import printable

Json = dict[str, object]

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_GITHUB_DESCRIPTION_LIMIT = 1024


def render(diagnostics: Sequence[Diagnostic]) -> str:
    examples = {found.code: found for found in diagnostics}
    codes = sorted(examples)
    run = {
        "tool": {
            "driver": {"name": "mllint", "version": mllint.__version__, "rules": [_rule(examples[c]) for c in codes]}
        },
        "columnKind": "unicodeCodePoints",
        "newlineSequences": ["\r\n", "\r", "\n"],
        "results": [_result(found, codes.index(found.code), name) for found, name in ci.fingerprinted(diagnostics)],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(example: Diagnostic) -> Json:
    rule = find_rule(example.code)
    doc = inspect.cleandoc(rule.doc if rule else "") or example.name
    summary, *rest = (" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", doc))
    return {
        "id": example.code,
        "name": example.name,
        "shortDescription": {"text": summary[:_GITHUB_DESCRIPTION_LIMIT]},
        "fullDescription": {"text": " ".join([summary, *rest[:1]])[:_GITHUB_DESCRIPTION_LIMIT]},
        "help": {"text": doc, "markdown": doc},
        "defaultConfiguration": {"level": (rule or example).severity.value},
    }


def _result(found: Diagnostic, rule_index: int, fingerprint: str) -> Json:
    result: Json = {
        "ruleId": found.code,
        "ruleIndex": rule_index,
        "level": found.severity.value,
        "message": _message(ci.message(found) + (f"\nhelp: {printable(found.help)}" if found.help else "")),
        "locations": [_location(found)],
        "partialFingerprints": {"mllintFinding/v1": fingerprint},
    }
    if found.related:
        result["relatedLocations"] = [
            {"id": number, "message": _message(ci.message(place)), **_location(place)}
            for number, place in enumerate(found.related, 1)
        ]
        steps = [{"location": {"message": _message(ci.message(step)), **_location(step)}} for step in found.related]
        result["codeFlows"] = [{"threadFlows": [{"locations": steps}]}]
    if found.fix is not None and found.cell is None:
        result["fixes"] = [_fix(found.fix, found.path)]
    return result


def _message(text: str) -> Json:
    """SARIF reads `{0}` as a placeholder and `[text](1)` as a link."""
    text = text.replace("{", "{{").replace("}", "}}")
    return {"text": re.sub(r"[][]", r"\\\g<0>", text) if "](" in text else text}


def _location(place: Diagnostic | Related) -> Json:
    return {"physicalLocation": {"artifactLocation": _artifact(place.path), "region": _region(ci.region(place))}}


def _artifact(path: str) -> Json:
    return {"uri": Path(path).as_uri() if os.path.isabs(path) else quote(os.fsencode(ci.slashed(path)))}


def _region(span: ci.Region | Edit) -> Json:
    return {"startLine": span.line, "startColumn": span.column, "endLine": span.end_line, "endColumn": span.end_column}


def _fix(fix: Fix, path: str) -> Json:
    replacements = [{"deletedRegion": _region(edit), "insertedContent": {"text": edit.content}} for edit in fix.edits]
    return {
        "description": _message(printable(fix.title) + ("" if fix.safety is Safety.SAFE else " (unsafe)")),
        "artifactChanges": [{"artifactLocation": _artifact(path), "replacements": replacements}],
        "properties": {"safety": fix.safety.value},
    }
