import pytest
from lsprotocol import types

from tests.frontends.editor import FULL_FEATURED, start_editor
from tests.frontends.support import DROPOUT, REBUILT, run, write

pytestmark = pytest.mark.asyncio


def fixed_by_command(folder, text, *flags):
    write(folder, {"copy.py": text})
    run("mllint", "--fix", *flags, "copy.py", cwd=folder)
    return (folder / "copy.py").read_bytes().decode()


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
async def test_a_safe_fix_is_preferred_and_edits_as_the_command_does(tmp_path, line_end):
    text = REBUILT.replace("print(", "print('😀', ").replace("\n", line_end)
    async with start_editor(tmp_path) as editor:
        editor.open("loop.py", text)
        fix, _ = await editor.actions("loop.py", 8, only=["quickfix"])
        assert fix.is_preferred
        assert "unsafe" not in fix.title
        assert [found.code for found in fix.diagnostics] == ["MLL203"]
        assert editor.edited("loop.py", fix) == fixed_by_command(tmp_path, text) != text
        assert await editor.actions("loop.py", 0) == []


async def test_an_unsafe_fix_is_labelled(tmp_path):
    async with start_editor(tmp_path) as editor:
        editor.open("net.py", DROPOUT)
        fix, _ = await editor.actions("net.py", 6)
        assert fix.title.endswith("(unsafe)")
        assert not fix.is_preferred
        assert editor.edited("net.py", fix) == fixed_by_command(tmp_path, DROPOUT, "--unsafe-fixes") != DROPOUT


async def test_fix_all_applies_only_safe_fixes_whatever_the_settings(tmp_path):
    text = REBUILT + DROPOUT + "limit = 1  # noqa: MLL401"
    expected = fixed_by_command(tmp_path, text)
    write(tmp_path, {"mllint.toml": "unsafe-fixes = true\n"})
    async with start_editor(tmp_path) as editor:
        editor.open("both.py", text)
        [action] = await editor.actions("both.py", 0, only=["source.fixAll"])
        assert editor.edited("both.py", action) == expected
        editor.change("both.py", expected)
        await editor.diagnostics("both.py", ["MLL605"])
        assert await editor.actions("both.py", 0, only=["source.fixAll"]) == []


async def test_suppressing_puts_a_comment_where_one_can_stand(tmp_path):
    endings = {
        "0.5)\n": "0.5)  # noqa: MLL605\n",
        "0.5) ": "0.5)  # noqa: MLL605",
        "0.5)\r\n": "0.5)  # noqa: MLL605\r\n",
        "0.5)  # on purpose\n": "0.5)  # on purpose  # noqa: MLL605\n",
        "0.5)  # noqa: E501 (long)\n": "0.5)  # noqa: E501, MLL605 (long)\n",
        "0.5), '# noqa: E501'\n": "0.5), '# noqa: E501'  # noqa: MLL605\n",
        "0.5) \\\n + 1\n": "0.5) \\\n + 1  # noqa: MLL605\n",
        "0.5), '''a\nb'''\n": "0.5), '''a\nb'''  # noqa: MLL605\n",
    }
    start = DROPOUT.removesuffix("0.5)\n")
    async with start_editor(tmp_path) as editor:
        editor.open("net.py", "")
        for before, after in endings.items():
            editor.change("net.py", start + before)
            *_, suppress = await editor.actions("net.py", 6)
            assert editor.edited("net.py", suppress) == start + after
            editor.change("net.py", start + after)
            assert await editor.diagnostics("net.py") == ()


async def test_edits_name_the_version_they_were_made_for(tmp_path):
    workspace = types.WorkspaceClientCapabilities(workspace_edit=types.WorkspaceEditClientCapabilities(True))
    async with start_editor(tmp_path, capabilities=types.ClientCapabilities(workspace, FULL_FEATURED)) as editor:
        editor.open("net.py", DROPOUT)
        editor.change("net.py", "\n" + DROPOUT)
        actions = await editor.actions("net.py", 7)
        assert [action.edit.document_changes[0].text_document.version for action in actions] == [2, 2]


async def test_hover_explains_the_rule_under_the_cursor(tmp_path):
    async with start_editor(tmp_path) as editor:
        editor.open("net.py", DROPOUT)
        hover = await editor.hover("net.py", types.Position(6, 20))
        assert hover.contents.kind == types.MarkupKind.Markdown
        assert hover.contents.value.startswith("**MLL605 dropout-ignores-mode**")
        assert "\n```python\n" in hover.contents.value
        assert await editor.hover("net.py", types.Position(6, 9)) is None


@pytest.mark.parametrize("formats", [None, [types.MarkupKind.PlainText, types.MarkupKind.Markdown]])
async def test_hover_is_plain_text_unless_the_editor_prefers_markdown(tmp_path, formats):
    documents = types.TextDocumentClientCapabilities(hover=types.HoverClientCapabilities(content_format=formats))
    async with start_editor(tmp_path, capabilities=types.ClientCapabilities(text_document=documents)) as editor:
        editor.open("net.py", DROPOUT)
        contents = (await editor.hover("net.py", types.Position(6, 20))).contents
        assert contents.kind == types.MarkupKind.PlainText
        assert contents.value.startswith("MLL605 dropout-ignores-mode (")
        assert "\nBad:\nimport " in contents.value
        assert await editor.actions("net.py", 6) == []  # this editor has no way to apply an edit


async def test_no_action_is_marked_preferred_for_an_editor_without_the_notion(tmp_path):
    literals = types.CodeActionClientCapabilities(None, FULL_FEATURED.code_action.code_action_literal_support)
    documents = types.TextDocumentClientCapabilities(code_action=literals)
    async with start_editor(tmp_path, capabilities=types.ClientCapabilities(text_document=documents)) as editor:
        editor.open("loop.py", REBUILT)
        assert [action.is_preferred for action in await editor.actions("loop.py", 8)] == [None, None, None]


async def test_an_editor_without_action_literals_gets_commands_that_make_the_same_edit(tmp_path):
    capabilities = types.ClientCapabilities(types.WorkspaceClientCapabilities(apply_edit=True))
    async with start_editor(tmp_path, capabilities=capabilities) as editor:
        requested = []

        @editor.client.feature(types.WORKSPACE_APPLY_EDIT)
        def apply(params):
            requested.append(params)
            return types.ApplyWorkspaceEditResult(applied=True)

        editor.open("loop.py", REBUILT)
        fix, *_ = await editor.actions("loop.py", 8)
        assert editor.offer.code_action_provider is True
        assert fix.command in editor.offer.execute_command_provider.commands
        await editor.client.workspace_execute_command_async(types.ExecuteCommandParams(fix.command, fix.arguments))
        assert [editor.edited("loop.py", params) for params in requested] == [fixed_by_command(tmp_path, REBUILT)]
