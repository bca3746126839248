"""Every rule: those of each pack behind the `mllint.rules` entry point, and the run's own."""

import os
import re
from collections.abc import Iterator
from functools import cache, reduce
from importlib import import_module
from types import ModuleType

from mllint.engine.packs import pack_targets
from mllint.engine.rule import Rule
from mllint.engine.run_rules import RUN_RULES
from mllint.engine.settings import SettingsError


@cache
def all_rules() -> tuple[Rule, ...]:
    """Sorted by code. Raises SettingsError if a pack does not load, or two rules share a code or a name."""
    known = {key: rule for rule in RUN_RULES for key in (rule.code, rule.name)}
    for target in pack_targets():
        for rule in _load_pack(target):
            if not re.fullmatch(r"[A-Z]+[0-9]+", rule.code):
                raise SettingsError(f"rule pack `{target}`: the code `{rule.code}` must be capitals, then digits")
            for key in (rule.code, rule.name):
                if known.setdefault(key, rule) is not rule:
                    raise SettingsError(f"rule pack `{target}`: another rule is already called `{key}`")
    return tuple(sorted({rule.code: rule for rule in known.values()}.values(), key=lambda rule: rule.code))


def find_rule(code_or_name: str) -> Rule | None:
    wanted = code_or_name.strip().lower()
    return next((rule for rule in all_rules() if wanted in (rule.code.lower(), rule.name.lower())), None)


def _load_pack(target: str) -> list[Rule]:
    module, _, attribute = target.partition(":")
    if module != "mllint_rules":
        import_module("mllint.compat")  # it restores attributes that have been renamed
    try:
        return list(_rules_in(reduce(getattr, attribute.split(".") if attribute else [], import_module(module))))
    except Exception as error:
        raise SettingsError(f"rule pack `{target}` does not load: {type(error).__name__}: {error}") from error


def _rules_in(holder: object) -> Iterator[Rule]:
    if isinstance(holder, Rule):
        yield holder
    elif isinstance(holder, list | tuple):
        yield from (item for item in holder if isinstance(item, Rule))
    elif isinstance(holder, ModuleType):
        yield from (value for value in list(vars(holder).values()) if isinstance(value, Rule))
        for name in _submodule_names(holder):
            yield from _rules_in(import_module(f"{holder.__name__}.{name}"))


def _submodule_names(package: ModuleType) -> list[str]:
    from pkgutil import iter_modules

    folders = [folder for folder in getattr(package, "__path__", ()) if os.path.isdir(folder)]
    return sorted(found.name for found in iter_modules(folders) if not found.name.startswith("__"))
