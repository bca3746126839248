"""The library models that users add: by the `libraries` setting, and by the `mllint.libraries` entry point."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from mllint.engine.packs import entry_points
from mllint.engine.settings import Settings, SettingsError

if TYPE_CHECKING:
    from mllint.libraries.catalogue import Catalogue

_FILE_NAME = "model.toml"


def model_files(settings: Settings) -> list[str]:
    """In order of precedence."""
    return [*settings.libraries, *map(_file_of, entry_points("mllint.libraries"))]


def _file_of(target: str) -> str:
    """The entry point names the package that holds the file. It is found, not imported."""
    package, *inner = target.partition(":")[0].split(".")
    spec = find_spec(package) if package.isidentifier() else None
    if spec is None or not spec.submodule_search_locations:
        raise SettingsError(f"library model `{target}`: the entry point must name a package that holds {_FILE_NAME}")
    return os.path.join(next(iter(spec.submodule_search_locations)), *inner, _FILE_NAME)


def own_catalogue(settings: Settings) -> Catalogue | None:
    """None when there are only the built-in models. Raises SettingsError for a wrong file."""
    paths = model_files(settings)
    if not paths:
        return None
    from mllint.libraries.catalogue import Catalogue
    from mllint.libraries.model_file import ModelError

    try:
        return Catalogue(paths)
    except ModelError as error:
        raise SettingsError(f"library model {error}") from None
