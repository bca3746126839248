"""Which rules the settings turn on."""

from collections.abc import Iterable, Sequence

from mllint.diagnostics import Severity
from mllint.engine.patterns import covers
from mllint.engine.rule import Rule
from mllint.engine.run_rules import FAILURE_CODES
from mllint.engine.settings import Settings, SettingsError

_NO_MATCH, _BY_DEFAULT = -2, -1


def specificity(selector: str, code: str, name: str) -> int:
    """How closely a code, prefix, name or `ALL` describes a rule; negative if it does not."""
    if selector.lower().replace("_", "-") == name:
        return len(code)
    if selector.upper() == "ALL":
        return 0
    return len(selector) if code.startswith(selector.upper()) else _NO_MATCH


def is_severe_enough(severity: Severity, settings: Settings) -> bool:
    return severity.is_at_least(settings.min_severity)


def is_ignored_in(path: str, code: str, name: str, settings: Settings) -> bool:
    return any(
        any(specificity(selector, code, name) >= 0 for selector in selectors) and covers(pattern, path)
        for pattern, selectors in settings.per_file_ignores
    )


def is_enabled(rule: Rule, settings: Settings, path: str) -> bool:
    def closest(selectors: Iterable[str]) -> int:
        return max((specificity(selector, rule.code, rule.name) for selector in selectors), default=_NO_MATCH)

    held_back = rule.preview and not settings.preview
    if held_back and closest((settings.select or ()) + settings.extend_select) < len(rule.code):
        return False  # only its own code or name asks for a rule in preview
    requested = closest(settings.requested)
    if not is_severe_enough(rule.severity, settings) or closest(settings.refused) >= max(requested, 0):
        return False
    if is_ignored_in(path, rule.code, rule.name, settings):
        return False
    # A file that could not be checked must not look clean just because `select` is narrow.
    by_default = rule.code in FAILURE_CODES or (rule.default and settings.select is None)
    selected = max(closest((settings.select or ()) + settings.extend_select), _BY_DEFAULT if by_default else _NO_MATCH)
    ignored = closest(settings.ignore + settings.extend_ignore)
    return selected > ignored or requested >= max(ignored, 0)


def named_rules(settings: Settings) -> list[str]:
    per_file = [selector for _, selectors in settings.per_file_ignores for selector in selectors]
    return [*(settings.select or ()), *settings.extend_select, *settings.ignore, *settings.extend_ignore, *per_file]


def check_selectors(settings: Settings, rules: Sequence[Rule]) -> None:
    for selector in named_rules(settings):
        if all(specificity(selector, rule.code, rule.name) < 0 for rule in rules):
            from_flag = settings.file is None or selector in settings.requested + settings.refused
            raise SettingsError(("" if from_flag else f"{settings.file}: ") + unknown_rule(selector, rules))


def unknown_rule(selector: str, rules: Sequence[Rule]) -> str:
    from mllint.engine.settings_file import suggestion

    hint = suggestion(selector, [key for rule in rules for key in (rule.code, rule.name)])
    return f"no rule is called `{selector}`{hint or '; `mllint --list-rules` shows them all'}"
