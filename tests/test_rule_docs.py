"""A rule's docstring is its manual, so its examples are run and the pages made from it are kept current."""

import pytest

from mllint.engine.linter import Linter
from mllint.engine.run_rules import FAILURE_CODES
from mllint.engine.settings import Settings
from scripts import rule_docs

RULES = rule_docs.own_rules()
WITH_EXAMPLES = [rule for rule in RULES if rule.code not in FAILURE_CODES]


def each(rules):
    return pytest.mark.parametrize("rule", rules, ids=lambda rule: rule.code)


def lint_example(rule, label, folder):
    program = rule_docs.example(rule, label)
    assert program, f"the docstring needs `{label}:` and a python block"
    settings = Settings(extend_select=(rule.code,), preview=rule.preview)
    return Linter(settings).lint_text(program, str(folder / "example.py")).diagnostics


@each(RULES)
def test_docstring_has_every_section(rule):
    assert rule_docs.summary(rule).endswith(".")
    assert rule_docs.paragraph(rule, "Not reported")
    assert rule_docs.fix_safeties(rule), "`Fix:` must say safe, unsafe or none"


@each(WITH_EXAMPLES)
def test_bad_example_is_reported_with_a_fix_as_documented(rule, tmp_path):
    own = [found for found in lint_example(rule, "Bad", tmp_path) if found.code == rule.code]
    assert own
    assert {found.fix.safety for found in own if found.fix} <= set(rule_docs.fix_safeties(rule))


@each(WITH_EXAMPLES)
def test_good_example_is_silent(rule, tmp_path):
    assert lint_example(rule, "Good", tmp_path) == []


def test_pages_are_current():
    written = {file.name: file.read_text("utf-8") for file in rule_docs.FOLDER.glob("*.md")}
    assert written == rule_docs.pages(), "run `python scripts/rule_docs.py`"
