"""The text that the editor has open."""

import os
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from lsprotocol import types
from pygls.uris import to_fs_path
from pygls.workspace import TextDocument, Workspace

from mllint.frontends.lsp.jobs import Job
from mllint.frontends.lsp.positions import Positions
from mllint.frontends.lsp.protocol import StrictProtocol
from mllint.source.decoding import is_notebook


class Buffer(NamedTuple):
    uri: str
    version: int | None
    text: str | None
    """None unless it is Python."""


class Snapshot(NamedTuple):
    """A file or a notebook at one moment."""

    path: str
    buffers: tuple[Buffer, ...]
    is_notebook: bool

    def buffer(self, cell: int | None) -> Buffer:
        """What concerns a whole notebook is shown in its first Python cell."""
        if cell is not None:
            return self.buffers[cell - 1]
        return next((buffer for buffer in self.buffers if buffer.text is not None), self.buffers[0])

    def job(self, *, fix: bool = False) -> Job:
        return Job(self.path, tuple(buffer.text for buffer in self.buffers), self.is_notebook, fix)


class Buffers(Workspace):
    @property
    def encoding(self) -> str:
        return types.PositionEncodingKind(self.position_encoding).value

    def update_text_document(
        self, text_doc: types.VersionedTextDocumentIdentifier, change: types.TextDocumentContentChangeEvent
    ) -> None:
        """We ask for whole texts, but editors send a notebook's edits as ranges regardless."""
        document = self.opened(text_doc.uri)
        if document is None:
            return
        if isinstance(change, types.TextDocumentContentChangePartial):
            old = Positions(document.source, self.encoding)
            start, end = old.offset_of(change.range.start), old.offset_of(change.range.end)
            change = types.TextDocumentContentChangeWholeDocument(old.text[:start] + change.text + old.text[end:])
        super().update_text_document(text_doc, change)

    def opened(self, uri: str) -> TextDocument | None:
        document: TextDocument | None = self.text_documents.get(unquote(uri))
        return document

    def owner(self, uri: str) -> str:
        """The URI of what is checked as one: a cell's notebook, or the file itself."""
        notebook = self.get_notebook_document(cell_uri=uri)
        return uri if notebook is None else notebook.uri

    def snapshot(self, uri: str) -> Snapshot | None:
        """None if the document is not open, or is not for us."""
        notebook = self.get_notebook_document(notebook_uri=uri)
        if notebook is not None:
            cells = tuple(self._buffer(c.document, c.kind == types.NotebookCellKind.Code) for c in notebook.cells)
            return Snapshot(self._path(uri), cells, is_notebook=True)
        buffer, path = self._buffer(uri), self._path(uri)
        if buffer.text is None:
            return None
        # JupyterLab and jupytext show a notebook as Python text under its own name.
        return Snapshot(path, (buffer,), is_notebook(path) or uri.startswith("vscode-notebook-cell:"))

    def _buffer(self, uri: str, is_code: bool = True) -> Buffer:
        document = self.opened(uri)
        if document is None:
            return Buffer(uri, None, None)
        language = document.language_id
        is_python = "python" in language.lower() if language else document.path.endswith((".py", ".pyw"))
        return Buffer(document.uri, document.version, document.source if is_code and is_python else None)

    def _path(self, uri: str) -> str:
        path = to_fs_path(uri) or os.path.join(self.root_path or "", "untitled.py")
        # JupyterLab mirrors the project in this folder; imports and settings are found beside the real notebook.
        return os.path.abspath(path).replace(f"{os.sep}.virtual_documents{os.sep}", os.sep)


class BufferProtocol(StrictProtocol):
    @cached_property
    def workspace(self) -> Buffers:
        negotiated = super().workspace
        return Buffers(negotiated.root_uri, types.TextDocumentSyncKind.Full, None, negotiated.position_encoding)
