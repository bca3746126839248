"""What the editor has said that it understands."""

from functools import reduce
from typing import Any, NamedTuple

from lsprotocol import types


class Abilities(NamedTuple):
    markdown_hovers: bool
    action_literals: bool
    """Without them, a code action has to be a command."""
    preferred_actions: bool
    applies_edits: bool
    versioned_edits: bool
    """With them, the editor itself refuses an edit to text that has changed since."""


def abilities_of(client: types.ClientCapabilities) -> Abilities:
    def declared(name: str) -> Any:
        return reduce(lambda part, field: part and getattr(part, field), name.split("."), client)

    hover_formats = declared("text_document.hover.content_format") or [types.MarkupKind.PlainText]
    return Abilities(
        markdown_hovers=hover_formats[0] == types.MarkupKind.Markdown,  # they are in order of preference
        action_literals=bool(declared("text_document.code_action.code_action_literal_support")),
        preferred_actions=bool(declared("text_document.code_action.is_preferred_support")),
        applies_edits=bool(declared("workspace.apply_edit")),
        versioned_edits=bool(declared("workspace.workspace_edit.document_changes")),
    )
