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
from mllint.source.decoding import read_bytes

_BUILT_IN = "mllint_rules"
_HEAD = re.compile(rb"\n@rule\(.*?\ndef ", re.DOTALL)


@cache
def all_rules(*, preview: bool = True) -> tuple[Rule, ...]:
    """Sorted by code. Raises SettingsError if a pack does not load, or two rules share a code or a name.

    Without `preview`, the built-in rules that are in preview may be left out, which spares importing them.
    """
    if not preview:
        return _stable_rules() if pack_targets() == [_BUILT_IN] else all_rules()
    known = {key: rule for rule in RUN_RULES for key in (rule.code, rule.name)}
    for target in pack_targets():
        for rule in _load_pack(target):
            if not re.fullmatch(r"[A-Z]+[0-9]+", rule.code):
                raise SettingsError(f"rule pack `{target}`: the code `{rule.code}` must be capitals, then digits")
            for key in (rule.code, rule.name):
                if known.setdefault(key, rule) is not rule:
                    raise SettingsError(f"rule pack `{target}`: another rule is already called `{key}`")
    return tuple(sorted({rule.code: rule for rule in known.values()}.values(), key=lambda rule: rule.code))


def _stable_rules() -> tuple[Rule, ...]:
    modules = (import_module(name) for name in _stable_modules(_BUILT_IN, import_module(_BUILT_IN).__path__[0]))
    found = {rule.code: rule for module in modules for rule in _rules_in(module)}
    return tuple(sorted((*RUN_RULES, *found.values()), key=lambda rule: rule.code))


def _stable_modules(package: str, folder: str) -> Iterator[str]:
    for name in sorted(name for name in os.listdir(folder) if not name.startswith(("_", "."))):
        path = os.path.join(folder, name)
        if os.path.isdir(path):
            yield from _stable_modules(f"{package}.{name}", path)
        elif name.endswith(".py") and any(b"preview=True" not in head for head in _HEAD.findall(read_bytes(path))):
            yield f"{package}.{name.removesuffix('.py')}"


def find_rule(code_or_name: str) -> Rule | None:
    wanted = code_or_name.strip().lower()
    return next((rule for rule in all_rules() if wanted in (rule.code.lower(), rule.name.lower())), None)


def _load_pack(target: str) -> list[Rule]:
    module, _, attribute = target.partition(":")
    if module != _BUILT_IN:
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
