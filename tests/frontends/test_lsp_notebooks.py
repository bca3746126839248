import pytest
from lsprotocol import types

from tests.frontends.editor import start_editor

pytestmark = pytest.mark.asyncio

SETUP = "%matplotlib inline\n\f\nimport numpy as np\nimport torch\nrows = torch.from_numpy(np.zeros((2, 3)))"
TRAIN = "!nvidia-smi\ntorch.nn.Linear(3, 1)(rows)"


def open_notebook(editor, *cells):
    """Each cell is a URI, a text and a language."""
    document = types.NotebookDocument(editor.uri("nb.ipynb"), "jupyter-notebook", 1, [listed(*cell) for cell in cells])
    items = [editor.item(*cell) for cell in cells]
    editor.client.notebook_document_did_open(types.DidOpenNotebookDocumentParams(document, items))


def listed(uri, text, language):
    kinds = types.NotebookCellKind
    return types.NotebookCell(kinds.Markup if language == "markdown" else kinds.Code, uri)


def change_notebook(editor, **changes):
    event = types.NotebookDocumentChangeEvent(cells=types.NotebookDocumentCellChanges(**changes))
    identifier = types.VersionedNotebookDocumentIdentifier(2, editor.uri("nb.ipynb"))
    editor.client.notebook_document_did_change(types.DidChangeNotebookDocumentParams(identifier, event))


async def test_names_flow_across_cells_and_fixes_reach_the_right_one(tmp_path):
    async with start_editor(tmp_path) as editor:
        assert editor.offer.notebook_document_sync is not None
        cells = [("cell:text", "# A (title", "markdown"), ("cell:sql", "select * from", "sql")]
        open_notebook(editor, *cells, ("cell:setup", SETUP, "python"), ("cell:train", TRAIN, "python"))
        [found] = await editor.diagnostics("cell:train", ["MLL401"])
        await editor.diagnostics("cell:setup", [])
        assert found.range.start == types.Position(1, 0)
        origin = found.related_information[0].location
        assert (origin.uri, origin.range.start.line) == ("cell:setup", 4)
        assert "MLL401" in (await editor.hover("cell:train", found.range.start)).contents.value

        fix, suppress, fix_all = await editor.actions("cell:train", 1)
        assert editor.edited("cell:train", suppress) == TRAIN + "  # noqa: MLL401"
        fixed = [editor.edited(cell, fix) for cell in ("cell:setup", "cell:train")]
        assert fixed == [editor.edited(cell, fix_all) for cell in ("cell:setup", "cell:train")]
        assert "".join(fixed).count(".float()") == 1
        assert "".join(fixed).replace(".float()", "") == SETUP + TRAIN

        # VS Code asks the first cell on save, whatever its language.
        [on_save] = await editor.actions("cell:text", 0, only=["notebook.source.fixAll"])
        assert (on_save.kind, on_save.edit) == ("notebook.source.fixAll.mllint", fix_all.edit)


async def test_a_ranged_edit_after_a_form_feed_lands_on_its_line(tmp_path):
    async with start_editor(tmp_path) as editor:
        open_notebook(editor, ("cell:setup", SETUP, "python"), ("cell:train", TRAIN, "python"))
        await editor.diagnostics("cell:train", ["MLL401"])
        end = types.Position(4, len(SETUP.rpartition("\n")[2]))
        change = types.TextDocumentContentChangePartial(types.Range(end, end), ".float()")
        document = editor.next_version("cell:setup", SETUP + ".float()")
        change_notebook(editor, text_content=[types.NotebookDocumentCellContentChanges(document, [change])])
        await editor.diagnostics("cell:train", [])
        await editor.diagnostics("cell:setup", [])


async def test_cells_come_and_go_and_a_broken_one_hides_nothing(tmp_path):
    async with start_editor(tmp_path) as editor:
        open_notebook(editor, ("cell:setup", SETUP, "python"), ("cell:train", TRAIN, "python"))
        broken = ("cell:broken", "for x in", "python")
        insertion = types.NotebookCellArrayChange(1, 0, [listed(*broken)])
        change_notebook(editor, structure=types.NotebookDocumentCellChangeStructure(insertion, [editor.item(*broken)]))
        await editor.diagnostics("cell:broken", ["MLL902"])
        await editor.diagnostics("cell:train", ["MLL401"])

        removal, closed = types.NotebookCellArrayChange(1, 1), [editor.identifier("cell:broken")]
        change_notebook(editor, structure=types.NotebookDocumentCellChangeStructure(removal, did_close=closed))
        editor.versions["cell:broken"] = editor.versions["cell:train"] = None
        await editor.diagnostics("cell:broken", [])

        notebook = types.NotebookDocumentIdentifier(editor.uri("nb.ipynb"))
        cells = [editor.identifier("cell:setup"), editor.identifier("cell:train")]
        editor.client.notebook_document_did_close(types.DidCloseNotebookDocumentParams(notebook, cells))
        await editor.diagnostics("cell:train", [])
