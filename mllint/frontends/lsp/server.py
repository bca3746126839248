"""The protocol's messages, each handed to the session."""

import json
import logging
import os
import sys
from typing import Any, cast

import click
from lsprotocol import types
from pygls.exceptions import JsonRpcParseError
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

import mllint
from mllint.frontends.lsp.abilities import Abilities, abilities_of
from mllint.frontends.lsp.actions import FIX_ALL, FIX_NOTEBOOK, QUICK_FIX, Actions, has_safe_fix, is_requested
from mllint.frontends.lsp.board import Board
from mllint.frontends.lsp.buffers import BufferProtocol, Buffers
from mllint.frontends.lsp.session import Checked, Session
from mllint.frontends.lsp.view import View

DEFAULT_DEBOUNCE_MS = 200
APPLY_EDIT = "mllint.applyEdit"


class Server(LanguageServer):
    protocol: BufferProtocol
    abilities: Abilities
    session: Session
    board: Board

    def __init__(self) -> None:
        # Cells of every language are wanted, so that their numbers are those the command line prints.
        notebooks = types.NotebookDocumentSyncOptions([types.NotebookDocumentFilterWithNotebook("*")], save=True)
        super().__init__("mllint", mllint.__version__, types.TextDocumentSyncKind.Full, notebooks, BufferProtocol)
        self._settings_errors: dict[str, str | None] = {}

    @property
    def buffers(self) -> Buffers:
        return cast(Buffers, self.workspace)

    def sync(self, uri: str, *, typing: bool = False) -> None:
        for gone in self.session.sync(self.buffers.owner(uri), typing=typing):
            self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(gone, []))
        self._show(self.board.remove_closed())

    def publish(self, checked: Checked) -> None:
        error = checked.outcome.settings_error
        if error is not None and error not in self._settings_errors.values():
            self.complain(error)
        self._settings_errors[checked.snapshot.path] = error
        self._show(self.board.post(checked))

    def _show(self, views: list[View]) -> None:
        for view in views:
            for publication in view.publications():
                self.text_document_publish_diagnostics(publication)

    def complain(self, message: str) -> None:
        self.window_show_message(types.ShowMessageParams(types.MessageType.Error, f"mllint: {message}"))

    def report_server_error(self, error: Exception, source: Any) -> None:
        if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
            self.protocol.refuse(None, JsonRpcParseError(f"the message is not JSON: {error}"))
        else:
            super().report_server_error(error, source)


server = Server()


@server.feature(types.INITIALIZE)
def initialize(ls: Server, params: types.InitializeParams) -> None:
    options = params.initialization_options
    debounce = options.get("debounceMs", DEFAULT_DEBOUNCE_MS) if isinstance(options, dict) else DEFAULT_DEBOUNCE_MS
    if type(debounce) not in (int, float) or not 0 <= debounce <= 60_000:
        ls.complain(f"`debounceMs` must be a number from 0 to 60000, not {debounce!r}")
        debounce = DEFAULT_DEBOUNCE_MS
    ls.board = Board(ls.buffers)
    ls.session = Session(ls.buffers, debounce / 1000, ls.publish)
    ls.abilities = abilities_of(params.capabilities)
    if ls.abilities.action_literals:
        kinds = types.CodeActionOptions(code_action_kinds=[QUICK_FIX, FIX_ALL, FIX_NOTEBOOK])
        ls.feature(types.TEXT_DOCUMENT_CODE_ACTION, kinds)(code_actions)
    else:
        ls.feature(types.TEXT_DOCUMENT_CODE_ACTION)(code_actions_as_commands)
        ls.command(APPLY_EDIT)(apply_edit)


@server.feature(types.SHUTDOWN)
async def shutdown(ls: Server, params: None) -> None:
    await ls.session.close()


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def sync_file(ls: Server, params: Any) -> None:
    ls.sync(params.text_document.uri)


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def edit_file(ls: Server, params: types.DidChangeTextDocumentParams) -> None:
    ls.sync(params.text_document.uri, typing=True)


@server.feature(types.NOTEBOOK_DOCUMENT_DID_OPEN)
@server.feature(types.NOTEBOOK_DOCUMENT_DID_SAVE)
@server.feature(types.NOTEBOOK_DOCUMENT_DID_CLOSE)
def sync_notebook(ls: Server, params: Any) -> None:
    ls.sync(params.notebook_document.uri)


@server.feature(types.NOTEBOOK_DOCUMENT_DID_CHANGE)
def edit_notebook(ls: Server, params: types.DidChangeNotebookDocumentParams) -> None:
    ls.sync(params.notebook_document.uri, typing=True)


@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def files_changed(ls: Server, params: types.DidChangeWatchedFilesParams) -> None:
    ls.session.look_at_disk([os.path.abspath(path) for event in params.changes if (path := to_fs_path(event.uri))])


@server.feature(types.WORKSPACE_DID_CHANGE_CONFIGURATION)
def configuration_changed(ls: Server, params: types.DidChangeConfigurationParams) -> None:
    ls.session.check_all()


@server.feature(types.TEXT_DOCUMENT_HOVER)
async def hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    uri = params.text_document.uri
    checked = await ls.session.current(ls.buffers.owner(uri))
    if checked is None:
        return None
    return ls.board.view(checked).hover(uri, params.position, markdown=ls.abilities.markdown_hovers)


async def code_actions(ls: Server, params: types.CodeActionParams) -> list[types.CodeAction]:
    uri, only = params.text_document.uri, params.context.only
    owner = ls.buffers.owner(uri)
    checked = await ls.session.current(owner)
    if checked is None:
        return []
    actions = Actions(ls.board.view(checked), ls.abilities)
    selected = actions.selected(uri, params.range)
    offered = [action for found in selected if is_requested(QUICK_FIX, only) for action in actions.quick_fixes(found)]
    kinds = (FIX_ALL, FIX_NOTEBOOK) if checked.snapshot.is_notebook else (FIX_ALL,)
    kind = next((kind for kind in kinds if is_requested(kind, only)), None)
    # Editors ask at every move of the cursor, so unless it is named, fix-all is worked out only beside a safe fix.
    if kind and any(map(has_safe_fix, checked.outcome.diagnostics if only else selected)):
        offered += actions.fix_all(kind, await ls.session.fixed_texts(owner, checked))
    return offered


async def code_actions_as_commands(ls: Server, params: types.CodeActionParams) -> list[types.Command]:
    actions = await code_actions(ls, params) if ls.abilities.applies_edits else []
    return [types.Command(action.title, APPLY_EDIT, arguments=[action.edit]) for action in actions]


async def apply_edit(ls: Server, edit: types.WorkspaceEdit) -> None:
    await ls.workspace_apply_edit_async(types.ApplyWorkspaceEditParams(edit))


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(mllint.__version__, message="mllint-lsp %(version)s")
@click.option("--stdio", is_flag=True, expose_value=False, help="Changes nothing; some editors always pass it.")
def serve() -> None:
    """The mllint language server. An editor starts it, and talks to it over standard input and output."""
    # pygls warns of ordinary things, such as cancelling a request just answered, and editors show that as errors.
    logging.getLogger("pygls").setLevel(logging.ERROR)
    server.start_io()
    sys.exit(server.protocol.exit_code)
