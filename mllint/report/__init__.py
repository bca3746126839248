"""Output formats. Each is the module of its name, with `render(diagnostics) -> str`, and is imported when chosen."""

import os
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module

from mllint.diagnostics import Diagnostic

FORMATS = ("text", "full", "json", "sarif", "github", "gitlab", "junit")


def renderer(name: str) -> Callable[[Sequence[Diagnostic]], str]:
    render: Callable[[Sequence[Diagnostic]], str] = import_module(f"{__name__}.{name}").render
    return render


def display_path(path: str) -> str:
    """Relative to the working directory if it lies inside, else absolute."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def for_display(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return [
        diagnostic._replace(
            path=display_path(diagnostic.path),
            related=tuple(related.moved(path=display_path(related.path)) for related in diagnostic.related),
        )
        for diagnostic in diagnostics
    ]
