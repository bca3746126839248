"""What code in other files may do with the checked one."""

from __future__ import annotations

import os
import re

from mllint.domain.context import Site
from mllint.queries.module import Module, remembered
from mllint.source import neighbours

_HANDS_NAMES_ON = re.compile(r"\bimport\s*\*")


@remembered
def importers(module: Module) -> list[str] | None:
    """The text of each file that imports this one, or gets its names through others. None if that cannot be told."""
    path = module.tree.path
    if not path.endswith(".py") or not os.path.isfile(path):
        return []
    project = neighbours.around(module.imports.project.locator, path)
    files, texts = project.importers(path), []
    for file in files:
        texts.append(neighbours.text_of(file))
        if os.path.basename(file) == "__init__.py" or _HANDS_NAMES_ON.search(texts[-1]):
            files += [other for other in project.importers(file) if other not in files and other != path]
    return texts if project.is_complete else None


@remembered
def imported(module: Module) -> list[str]:
    """The text of the project's files that this one imports. The analysis does not run their top-level calls."""
    path = module.tree.path
    if not os.path.isfile(path):
        return []
    return list(map(neighbours.text_of, neighbours.around(module.imports.project.locator, path).imported(path)))


def may_be_imported(module: Module) -> bool:
    return importers(module) != []


def is_in_package(module: Module) -> bool:
    return os.path.isfile(os.path.join(os.path.dirname(module.tree.path), "__init__.py"))


def is_spelled(module: Module, pattern: str) -> bool:
    """Whether an importer's text is seen to match a regular expression."""
    return any(re.search(pattern, text) for text in importers(module) or ())


def may_spell(module: Module, pattern: str) -> bool:
    return importers(module) is None or is_spelled(module, pattern)


def may_use(module: Module, name: str, site: Site) -> bool:
    """Whether other code may use a global that `site` is about.

    A file that does not itself run `site` is a library, whose public names also have users beyond the project.
    """
    is_public_in_library = site.context.entry != 0 and not name.startswith("_")
    return is_public_in_library or may_spell(module, rf"\b{re.escape(name)}\b")


def is_set_outside(module: Module, name: str) -> bool:
    """Whether an importer is seen to assign to `something.name`, or into it."""
    return is_spelled(module, rf"\.{re.escape(name)}(\[[^\n]*\]|\.\w+)*\s*([-+*/]?=)(?!=)")
