"""The report of `--coverage`."""

import json
from collections.abc import Sequence

from mllint.diagnostics import Coverage, Related
from mllint.report import display_path
from mllint.report.terminal import printable
from mllint.report.text import location

_PARTS = ("model", "loss", "optimizer", "data")


def render_text(coverage: Sequence[Coverage]) -> str:
    lines = []
    for unit in coverage:
        lines.append(f"{location(_shown(unit.place))}: {unit.kind}: {'partly ' * bool(unit.gaps)}understood")
        lines += (f"  {part}: {code}" for part, code in unit.recognised.items())
        for gap in unit.gaps:
            lines.append(f"  {location(_shown(gap.place))}: {gap.reason}: {gap.place.message}; {gap.help}")
    return "".join(printable(line) + "\n" for line in lines)


def render_json(coverage: Sequence[Coverage]) -> str:
    items = [
        {
            "kind": unit.kind,
            **{field: value for field, value in _shown(unit.place)._asdict().items() if field != "message"},
            "understood": not unit.gaps,
            "recognised": {part: unit.recognised.get(part) for part in _PARTS},
            "gaps": [{"reason": gap.reason, **_shown(gap.place)._asdict(), "help": gap.help} for gap in unit.gaps],
        }
        for unit in coverage
    ]
    return json.dumps(items, indent=2) + "\n"


def _shown(place: Related) -> Related:
    return place._replace(path=display_path(place.path))
