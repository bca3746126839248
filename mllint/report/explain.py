"""Rules, described for `--explain` and `--list-rules`."""

from collections.abc import Sequence
from inspect import cleandoc

from mllint.engine.rule import Rule


def explain(rule: Rule) -> str:
    """Markdown."""
    return f"# {rule.code} {rule.name} ({standing(rule)})\n\n{cleandoc(rule.doc)}\n"


def list_rules(rules: Sequence[Rule]) -> str:
    name_width = max(len(rule.name) for rule in rules)
    standing_width = max(len(standing(rule)) for rule in rules)
    return "".join(
        f"{rule.code}  {rule.name:<{name_width}}  {standing(rule):<{standing_width}}  {_summary(rule)}\n"
        for rule in rules
    )


def standing(rule: Rule) -> str:
    return ", ".join([rule.severity, *["opt-in"] * (not rule.default), *["preview"] * rule.preview])


def _summary(rule: Rule) -> str:
    return " ".join(cleandoc(rule.doc).partition("\n\n")[0].split())
