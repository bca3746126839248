"""Findings with their source, their path and help."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import click

from mllint.diagnostics import Diagnostic, Related, Severity
from mllint.report import text
from mllint.report.excerpt import underlined
from mllint.report.terminal import printable
from mllint.source.sources import SourceLines, read_lines

_COLOURS = {Severity.ERROR: "red", Severity.WARNING: "yellow", Severity.NOTE: "cyan"}

LinesOf = Callable[[str], SourceLines]


def render(diagnostics: Sequence[Diagnostic], lines_of: LinesOf | None = None, *, colour: bool = False) -> str:
    lines_of = lines_of or cache(read_lines)
    blocks = ("".join(line + "\n" for line in _block(found, lines_of)) + "\n" for found in diagnostics)
    return "".join(blocks) if colour else click.unstyle("".join(blocks))


def render_with_source(diagnostics: Sequence[Diagnostic], lines_of: LinesOf) -> str:
    """The text format with each source line under it, as flake8's `--show-source` has it."""
    parts = []
    for found in diagnostics:
        parts.append(text.render([found]))
        shown, offset, width = _excerpt(found, lines_of(found.path))
        if shown:
            parts.append(f"{shown}\n{' ' * offset}{'^' * width}\n")
    return "".join(parts)


def _excerpt(place: Diagnostic | Related, lines: SourceLines) -> tuple[str, int, int]:
    line = lines.line(place.cell, place.line)
    end_line, end_column = place.end if isinstance(place, Related) else (place.end_line, place.end_column)
    return underlined(line, place.column, end_column if end_line == place.line else len(line) + 1)


def _block(found: Diagnostic, lines_of: LinesOf) -> Iterator[str]:
    def frame(mark: str) -> str:
        return click.style(mark, fg="blue", bold=True)

    places: list[Diagnostic | Related] = [found, *found.related]
    margin = " " * max(2, *(len(str(place.line)) for place in places))

    def show(place: Diagnostic | Related, mark: str, colour: str, label: str = "") -> Iterator[str]:
        shown, offset, width = _excerpt(place, lines_of(place.path))
        yield f"{margin}{frame('-->')} {text.location(place)}" + (f"  {label}" if label and not shown else "")
        if shown:
            underline = click.style(f"{mark * width} {label}".rstrip(), fg=colour, bold=True)
            yield f"{frame(f'{place.line:>{len(margin)}} |')} {shown}"
            yield f"{margin} {frame('|')} {' ' * offset}{underline}"

    colour = _COLOURS[found.severity]
    heading = click.style(f"{found.severity}[{found.code}]", fg=colour, bold=True)
    yield heading + click.style(f": {printable(found.message)}", bold=True)
    yield from show(found, "^", colour)
    for step in found.related:
        yield from show(step, "-", "blue", printable(step.message))
    advice = found.help or (found.fix.title if found.fix else "")
    if advice:
        safety = f" ({found.fix.safety} fix)" if found.fix else ""
        yield f"{click.style('help', fg='green', bold=True)}: {printable(advice)}{safety}"
