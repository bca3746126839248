import pytest
from lsprotocol import types
from pytest_lsp import client_capabilities

from tests.engine.test_placement import LOOP, STEP
from tests.frontends.editor import start_editor
from tests.frontends.support import CLEAN, DATA, DATA_FLOAT32, DROPOUT, REBUILT, TRAIN, run, write

pytestmark = pytest.mark.asyncio


async def test_open_change_save_and_close_use_the_buffer(tmp_path):
    write(tmp_path, {"net.py": CLEAN})
    async with start_editor(tmp_path) as editor:
        editor.open("net.py", DROPOUT)
        [found] = await editor.diagnostics("net.py", ["MLL605"])
        assert (found.source, found.severity) == ("mllint", types.DiagnosticSeverity.Error)
        assert editor.text_at(editor.uri("net.py"), found.range) == "F.dropout(x, 0.5)"

        editor.change("net.py", REBUILT)
        [found] = await editor.diagnostics("net.py", ["MLL203"])
        assert found.severity == types.DiagnosticSeverity.Information

        editor.published.clear()
        editor.save("net.py")
        await editor.diagnostics("net.py", ["MLL203"])

        editor.close("net.py")
        await editor.diagnostics("net.py", [])


@pytest.mark.parametrize(("offered", "character"), [(None, 13), (["utf-8", "utf-16"], 16), (["utf-32"], 12)])
async def test_positions_use_the_negotiated_encoding(tmp_path, offered, character):
    data = DATA.replace("return torch", "'😀'; return torch")
    write(tmp_path, {"data.py": data})
    async with start_editor(tmp_path, encodings=offered) as editor:
        editor.open("train.py", "\f\n" + TRAIN.replace("\n", "\r\n"))
        [found] = await editor.diagnostics("train.py", ["MLL401"])
        assert editor.encoding == (offered or ["utf-16"])[0]
        assert found.range.start == types.Position(4, character)
        assert editor.text_at(editor.uri("train.py"), found.range) == "net(load())"

        origin = found.related_information[0].location
        editor.texts[origin.uri] = data
        assert origin.uri == editor.uri("data.py")
        assert data[editor.offset(origin.uri, origin.range.start) :].startswith("np.zeros")


@pytest.mark.parametrize("name", ["neovim", "visual-studio-code", "emacs"])
async def test_real_editors_capabilities_are_accepted(tmp_path, name):
    async with start_editor(tmp_path, capabilities=client_capabilities(name)) as editor:
        editor.open("a folder é/net.py", DROPOUT)
        await editor.diagnostics("a folder é/net.py", ["MLL605"])
        fix, _ = await editor.actions("a folder é/net.py", 6)
        assert "training=self.training" in editor.edited("a folder é/net.py", fix)


async def test_importers_follow_an_unsaved_buffer_until_it_is_closed(tmp_path):
    write(tmp_path, {"data.py": DATA})
    async with start_editor(tmp_path) as editor:
        editor.open("train.py", TRAIN)
        editor.open("data.py", DATA)
        await editor.diagnostics("train.py", ["MLL401"])
        editor.change("data.py", DATA_FLOAT32)
        await editor.diagnostics("train.py", [])
        editor.close("data.py")
        await editor.diagnostics("train.py", ["MLL401"])


async def test_importers_follow_the_disk_without_being_told(tmp_path):
    async with start_editor(tmp_path) as editor:
        editor.open("train.py", TRAIN)
        await editor.diagnostics("train.py", [])
        for text, codes in [(DATA, ["MLL401"]), (DATA_FLOAT32, []), (DATA, ["MLL401"])]:
            write(tmp_path, {"data.py": text})
            await editor.diagnostics("train.py", codes)
        (tmp_path / "data.py").unlink()
        event = types.FileEvent(editor.uri("data.py"), types.FileChangeType.Deleted)
        editor.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))
        await editor.diagnostics("train.py", [])


async def test_settings_are_reloaded_and_their_mistakes_named(tmp_path):
    async with start_editor(tmp_path) as editor:
        editor.open("models/net.py", DROPOUT)
        await editor.diagnostics("models/net.py", ["MLL605"])
        write(tmp_path, {"pyproject.toml": "[tool.mllint]\nignore = ['MLL605']\n"})
        await editor.diagnostics("models/net.py", [])

        write(tmp_path, {"pyproject.toml": "[tool.mllint]\nignor = ['MLL605']\n"})
        [found] = await editor.diagnostics("models/net.py", ["MLL901"])
        assert "did you mean `ignore`" in found.message
        editor.change("models/net.py", DROPOUT + "\n")
        await editor.diagnostics("models/net.py", ["MLL901"])
        assert len(editor.messages) == 1

        write(tmp_path, {"pyproject.toml": "[tool.mllint]\nexclude = ['models']\n"})
        await editor.diagnostics("models/net.py", [])
        (tmp_path / "pyproject.toml").unlink()
        await editor.diagnostics("models/net.py", ["MLL605"])


async def test_a_rewritten_baseline_is_reloaded(tmp_path):
    write(tmp_path, {"net.py": CLEAN})
    run("mllint", "--write-baseline", "known.json", cwd=tmp_path)
    write(tmp_path, {"net.py": DROPOUT, "mllint.toml": "baseline = 'known.json'\n"})
    async with start_editor(tmp_path) as editor:
        editor.open("net.py", DROPOUT)
        await editor.diagnostics("net.py", ["MLL605"])
        run("mllint", "--write-baseline", "known.json", cwd=tmp_path)
        await editor.diagnostics("net.py", [])


async def test_a_burst_of_edits_is_checked_once(tmp_path):
    async with start_editor(tmp_path, debounce=60_000) as editor:
        editor.open("net.py", CLEAN)
        await editor.diagnostics("net.py", [])
        editor.published.clear()
        for length in range(10, len(DROPOUT), 10):
            editor.change("net.py", DROPOUT[:length])
        editor.change("net.py", DROPOUT)
        assert await editor.actions("net.py", 6)  # a request does not wait out the debounce
        assert [params.version for params in editor.published] == [editor.versions[editor.uri("net.py")]]


async def test_only_python_is_checked_wherever_it_lives(tmp_path):
    write(tmp_path, {"data.py": DATA})
    async with start_editor(tmp_path) as editor:
        editor.open("notes.md", "# not ( Python", language="markdown")
        editor.open("untitled:Untitled-1", DROPOUT)
        editor.open(".virtual_documents/train.ipynb", "%matplotlib inline\n" + TRAIN)
        await editor.diagnostics("untitled:Untitled-1", ["MLL605"])
        await editor.diagnostics(".virtual_documents/train.ipynb", ["MLL401"])
        assert editor.uri("notes.md") not in {params.uri for params in editor.published}
        assert await editor.hover("never-opened.py", types.Position(0, 0)) is None


async def test_a_bad_option_is_named_and_the_default_used(tmp_path):
    async with start_editor(tmp_path, debounce="soon") as editor:
        editor.open("net.py", CLEAN)
        editor.change("net.py", DROPOUT)
        await editor.diagnostics("net.py", ["MLL605"])
        assert ["debounceMs" in message for message in editor.messages] == [True]


async def test_a_finding_is_shown_at_the_line_to_edit_while_a_caller_is_open(tmp_path):
    write(tmp_path, {"steps.py": STEP})
    async with start_editor(tmp_path) as editor:
        editor.versions[editor.uri("steps.py")] = None
        editor.open("a.py", LOOP)
        [found] = await editor.diagnostics("steps.py", ["MLL202"])
        assert found.range.start == types.Position(3, 11)
        assert editor.uri("a.py") in [step.location.uri for step in found.related_information]
        await editor.diagnostics("a.py", [])
        editor.close("a.py")
        await editor.diagnostics("steps.py", [])

        del editor.versions[editor.uri("steps.py")]
        for name, text in {"a.py": LOOP, "b.py": LOOP, "steps.py": STEP}.items():
            editor.open(name, text)
        await editor.diagnostics("b.py", [])
        [found] = await editor.diagnostics("steps.py", ["MLL202"])
        assert found.severity == types.DiagnosticSeverity.Warning
        [suppress] = [action for action in await editor.actions("steps.py", 3) if "Suppress" in action.title]
        editor.change("steps.py", editor.edited("steps.py", suppress))
        await editor.diagnostics("steps.py", [])
