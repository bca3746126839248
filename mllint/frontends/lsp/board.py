"""What the editor shows for each file: its own findings, and those that other open documents cause in it."""

from pygls.uris import from_fs_path

from mllint.engine.placement import merged
from mllint.frontends.lsp.buffers import Buffer, Buffers, Snapshot
from mllint.frontends.lsp.jobs import Outcome
from mllint.frontends.lsp.session import Checked
from mllint.frontends.lsp.view import View
from mllint.source.decoding import decode, read_bytes
from mllint.source.errors import SourceError


class Board:
    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._latest: dict[str, Checked] = {}
        """By path."""

    def post(self, checked: Checked) -> list[View]:
        """Take a new result. Returns every view that it changes."""
        path = checked.snapshot.path
        affected = _targets(self._latest.get(path)) | _targets(checked)
        self._latest[path] = checked
        return [self.view(checked), *self._views(affected)]

    def remove_closed(self) -> list[View]:
        closed = [path for path, checked in self._latest.items() if not self._is_open(checked.snapshot)]
        affected = set().union(*(_targets(self._latest.pop(path)) for path in closed))
        still_reached = set().union(*map(_targets, self._latest.values()))
        return self._views(affected | still_reached.intersection(closed))

    def view(self, checked: Checked) -> View:
        path, outcome = checked.snapshot.path, checked.outcome
        callers = [other.outcome for other in self._latest.values() if path in _targets(other)]
        arriving = (found for other in callers for found in other.elsewhere if found.related[0].path == path)
        outcome = outcome._replace(
            diagnostics=tuple(merged([*outcome.diagnostics, *arriving])[0]),
            docs=sum((other.docs for other in callers), outcome.docs),
        )
        snapshots = {path: other.snapshot for path, other in self._latest.items()}
        return View(checked._replace(outcome=outcome), self._buffers, snapshots)

    def _views(self, paths: set[str]) -> list[View]:
        return [self.view(self._latest.get(path) or _unopened(path)) for path in sorted(paths)]

    def _is_open(self, snapshot: Snapshot) -> bool:
        return any(self._buffers.opened(buffer.uri) for buffer in snapshot.buffers)


def _targets(checked: Checked | None) -> set[str]:
    return {found.related[0].path for found in checked.outcome.elsewhere} if checked else set()


def _unopened(path: str) -> Checked:
    try:
        text = decode(read_bytes(path), path).text
    except SourceError:
        text = ""
    return Checked(Snapshot(path, (Buffer(from_fs_path(path) or path, None, text),), is_notebook=False), Outcome())
