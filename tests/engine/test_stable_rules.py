"""A run without `--preview` tells the rules in preview by their text, and does not import them."""

from mllint.engine.registry import _stable_rules, all_rules


def test_exactly_the_rules_in_preview_are_left_out():
    assert _stable_rules() == tuple(rule for rule in all_rules() if not rule.preview)
