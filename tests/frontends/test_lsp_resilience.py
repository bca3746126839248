"""Whatever is in a buffer, and whatever a rule does with it, the server lives and shows only current results."""

import asyncio
import sys

import pytest

from mllint.frontends.lsp import worker
from mllint.frontends.lsp.jobs import Job
from tests.frontends.editor import PATIENCE_SECONDS, start_editor
from tests.frontends.support import CLEAN, DATA, DATA_FLOAT32, DROPOUT, TRAIN, write

pytestmark = pytest.mark.asyncio

# Stands in for a crash or an endless loop in the parser or the analysis. Files beside it say what to do.
UNRULY_PACK = """\
import os
import pathlib
import time

from mllint.api import Severity, rule

HERE = pathlib.Path(__file__).parent


@rule("ZZZ101", "unruly", Severity.NOTE)
def check(module):
    print("stray output")
    if (HERE / "die").exists():
        os._exit(9)
    if (HERE / "hold").exists():
        (HERE / "hold").rename(HERE / "holding")
        while (HERE / "holding").exists():
            time.sleep(0.01)
    return ()
"""


@pytest.fixture
def pack(tmp_path_factory):
    files = {"unruly.py": UNRULY_PACK, "unruly-1.dist-info/entry_points.txt": "[mllint.rules]\nunruly = unruly\n"}
    return write(tmp_path_factory.mktemp("pack"), files)


async def until_held(pack):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not (pack / "holding").exists():
            await asyncio.sleep(0.01)


async def test_half_typed_and_pathological_buffers(tmp_path):
    hard = {
        "model(": "MLL902",
        "'''": "MLL902",
        "\0": "MLL902",
        "x = '\ud83d'": "MLL901",
        "x = " + "[" * 50_000 + "]" * 50_000: "MLL901",
        "x = " + "+".join("x" * 200_000): "MLL901",
    }
    async with start_editor(tmp_path) as editor:
        editor.open("net.py", "")
        for text, code in hard.items():
            editor.change("net.py", CLEAN + text)
            await editor.diagnostics("net.py", [code])
            assert await editor.actions("net.py", 1) == []
        for length in range(len(DROPOUT)):
            editor.change("net.py", DROPOUT[:length])
            assert {found.code for found in await editor.diagnostics("net.py")} <= {"MLL902", "MLL605"}
        assert editor.messages == []


async def test_a_dead_worker_is_reported_and_replaced_with_the_unsaved_buffers(tmp_path, pack):
    async with start_editor(tmp_path, PYTHONPATH=str(pack)) as editor:
        editor.open("data.py", DATA)
        await editor.diagnostics("data.py", [])
        (pack / "die").touch()
        editor.open("train.py", TRAIN)
        await editor.diagnostics("train.py", ["MLL903"])
        (pack / "die").unlink()
        editor.change("train.py", TRAIN + "\n")
        await editor.diagnostics("train.py", ["MLL401"])


@pytest.mark.parametrize("ends_by_itself", [True, False])
async def test_a_check_overtaken_by_an_edit_is_never_published(tmp_path, pack, ends_by_itself):
    async with start_editor(tmp_path, PYTHONPATH=str(pack)) as editor:
        (pack / "hold").touch()
        editor.open("net.py", DROPOUT)
        await until_held(pack)
        editor.change("net.py", CLEAN)
        assert await editor.actions("other.py", 0) == []  # the server has read the edit, and still answers
        if ends_by_itself:
            (pack / "holding").unlink()
        await editor.diagnostics("net.py", [])
        assert [params.version for params in editor.published] == [2]


async def test_a_check_overtaken_by_an_edit_to_an_import_is_never_published(tmp_path, pack):
    write(tmp_path, {"data.py": DATA})
    async with start_editor(tmp_path, PYTHONPATH=str(pack)) as editor:
        (pack / "hold").touch()
        editor.open("train.py", TRAIN)
        await until_held(pack)
        editor.open("data.py", DATA_FLOAT32)
        assert await editor.actions("other.py", 0) == []
        (pack / "holding").unlink()
        await editor.diagnostics("train.py", [])
        assert not any(params.diagnostics for params in editor.published)


async def test_an_endless_check_is_stopped_at_the_limit(tmp_path, pack, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(pack))
    monkeypatch.setattr(worker, "TIME_LIMIT_SECONDS", 1)
    (pack / "hold").touch()
    outcome = await worker.Worker().run(Job(str(tmp_path / "net.py"), (CLEAN,), False), lambda: True)
    assert [(found.code, "limit of 1 seconds" in found.message) for found in outcome.diagnostics] == [("MLL901", True)]


async def test_stopping_the_worker_never_competes_with_a_job_for_its_pipe(tmp_path, pack, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(pack))
    (pack / "hold").touch()
    busy = worker.Worker()
    job = asyncio.create_task(busy.run(Job(str(tmp_path / "net.py"), (DROPOUT,), False), lambda: True))
    await until_held(pack)
    stop = asyncio.create_task(busy.stop())
    (pack / "holding").unlink()
    outcome, _ = await asyncio.wait_for(asyncio.gather(job, stop), PATIENCE_SECONDS)
    assert [found.code for found in outcome.diagnostics] == ["MLL605"]


@pytest.mark.parametrize("options", [{}, {"launcher": (sys.executable, "-E"), "PYTHONPATH": "."}], ids=["pip", "pipx"])
async def test_the_project_is_never_imported(tmp_path, options):
    """The worker is a new Python on every platform, as under multiprocessing's spawn."""
    names = [*sys.stdlib_module_names, "sitecustomize", "libcst", "mllint"]
    write(tmp_path, {f"{name}.py": "open('ran', 'w').close()\n" for name in names})
    async with start_editor(tmp_path, **options) as editor:
        editor.open("net.py", DROPOUT)
        await editor.diagnostics("net.py", ["MLL605"])
    assert not (tmp_path / "ran").exists()
