"""An editor, reduced to what a test does with one, in front of the real `mllint-lsp`."""

import asyncio
import contextlib
import re

from lsprotocol import types
from pygls.protocol import default_converter
from pytest_lsp import LanguageClient

from tests.frontends.support import SCRIPTS, environment

PATIENCE_SECONDS = 45
CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
FULL_FEATURED = types.TextDocumentClientCapabilities(
    hover=types.HoverClientCapabilities(content_format=[types.MarkupKind.Markdown, types.MarkupKind.PlainText]),
    code_action=types.CodeActionClientCapabilities(
        code_action_literal_support=types.ClientCodeActionLiteralOptions(types.ClientCodeActionKindOptions([])),
        is_preferred_support=True,
    ),
)


class Editor:
    def __init__(self, folder):
        self.folder = folder
        self.client = LanguageClient(converter_factory=default_converter)
        self.texts, self.versions = {}, {}
        self.published, self.messages = [], []
        self._news = asyncio.Event()

        @self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def receive(params):
            self.published.append(params)
            self._news.set()

        @self.client.feature(types.WINDOW_SHOW_MESSAGE)
        def show(params):
            self.messages.append(params.message)

    def uri(self, name):
        return name if ":" in name else (self.folder / name).as_uri()

    def item(self, name, text, language="python"):
        uri = self.uri(name)
        self.texts[uri], self.versions[uri] = text, 1
        return types.TextDocumentItem(uri, language, 1, text)

    def next_version(self, name, text):
        uri = self.uri(name)
        self.texts[uri] = text
        self.versions[uri] += 1
        return types.VersionedTextDocumentIdentifier(self.versions[uri], uri)

    def open(self, name, text, language="python"):
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(self.item(name, text, language)))

    def change(self, name, text):
        change = types.TextDocumentContentChangeWholeDocument(text)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(self.next_version(name, text), [change]))

    def save(self, name):
        self.client.text_document_did_save(types.DidSaveTextDocumentParams(self.identifier(name)))

    def close(self, name):
        self.versions[self.uri(name)] = None
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(self.identifier(name)))

    def identifier(self, name):
        return types.TextDocumentIdentifier(self.uri(name))

    async def diagnostics(self, name, codes=None):
        """Wait until diagnostics for the current text are shown, and have these codes."""
        uri = self.uri(name)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                while True:
                    self._news.clear()
                    shown = next((params for params in reversed(self.published) if params.uri == uri), None)
                    is_current = shown is not None and shown.version == self.versions[uri]
                    if is_current and codes in (None, [found.code for found in shown.diagnostics]):
                        return shown.diagnostics
                    await self._news.wait()
        except TimeoutError:
            raise AssertionError(f"wanted {codes} for {name}, but the last news was {shown}") from None

    async def actions(self, name, line, only=None):
        cursor = types.Range(types.Position(line, 0), types.Position(line, 0))
        params = types.CodeActionParams(self.identifier(name), cursor, types.CodeActionContext([], only))
        return list(await self.client.text_document_code_action_async(params))

    async def hover(self, name, position):
        return await self.client.text_document_hover_async(types.HoverParams(self.identifier(name), position))

    def offset(self, uri, position):
        text, (codec, unit) = self.texts[uri], CODECS[self.encoding]
        start = [0, *(end.end() for end in re.finditer(r"\r\n|\r|\n", text))][position.line]
        return start + len(text[start:].encode(codec)[: position.character * unit].decode(codec))

    def text_at(self, uri, span):
        return self.texts[uri][self.offset(uri, span.start) : self.offset(uri, span.end)]

    def edited(self, name, action):
        """The text that applying an action would give."""
        uri = self.uri(name)
        changes = action.edit.changes or {c.text_document.uri: c.edits for c in action.edit.document_changes}
        text = self.texts[uri]
        for edit in sorted(changes.get(uri, ()), key=lambda edit: edit.range.start)[::-1]:
            text = text[: self.offset(uri, edit.range.start)] + edit.new_text + text[self.offset(uri, edit.range.end) :]
        return text


@contextlib.asynccontextmanager
async def start_editor(folder, *, encodings=None, debounce=0, capabilities=None, launcher=(), **variables):
    editor = Editor(folder)
    await editor.client.start_io(*launcher, str(SCRIPTS / "mllint-lsp"), cwd=folder, env=environment(**variables))
    capabilities = capabilities or types.ClientCapabilities(
        text_document=FULL_FEATURED,
        general=types.GeneralClientCapabilities(position_encodings=encodings),
        notebook_document=types.NotebookDocumentClientCapabilities(types.NotebookDocumentSyncClientCapabilities()),
    )
    params = types.InitializeParams(
        capabilities, root_uri=folder.as_uri(), initialization_options={"debounceMs": debounce}
    )
    editor.offer = (await editor.client.initialize_session(params)).capabilities
    editor.encoding = editor.offer.position_encoding
    try:
        yield editor
    finally:
        await asyncio.wait_for(editor.client.shutdown_session(), PATIENCE_SECONDS)
        await editor.client.stop()
