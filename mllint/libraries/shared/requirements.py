"""Where a project says which versions it needs."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mllint.source.project import Imports

_FILES = ("requirements.txt", "pyproject.toml", "setup.py", "setup.cfg", "environment.yml", "Pipfile")
BOUND = re.compile(r"([<>=~^]*)\s*(\d+)(?:\.(\d+))?[\d.*]*")


def declarations(path: str, imports: Imports) -> list[str]:
    """The text of each such file, without comments."""
    contents = (found[1] for name in _FILES if (found := imports.data_file(path, name)))
    return [re.sub(r"#.*", "", content.decode("latin-1").replace("\0", "")) for content in contents]
