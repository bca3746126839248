"""Runs jobs in another process, which can crash or be killed without taking the server down."""

import asyncio
import contextlib
import pickle
import sys
import time
from collections.abc import Callable

from mllint.engine.run_rules import failure
from mllint.frontends.lsp.jobs import HEADER_BYTES, Job, Outcome, frame

TIME_LIMIT_SECONDS = 60
# A new process has to import and parse everything again, so a short job that is no longer wanted may finish.
_PATIENCE_SECONDS = 3
# -P keeps the working directory off the import path, where the project's own `random.py` would be run.
# So does -E for a server that has it, as under pipx: PYTHONPATH often holds the working directory.
_FLAGS = ("-P", "-E") if sys.flags.ignore_environment else ("-P",)
_COMMAND = (sys.executable, *_FLAGS, "-c", "from mllint.frontends.lsp.jobs import answer_jobs; answer_jobs()")


class Worker:
    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._overlays: dict[str, str] = {}
        self._changed: set[str] = set()

    def set_overlay(self, path: str, text: str | None) -> None:
        """Give the unsaved text of a file, or None when the disk counts again."""
        if text is None:
            self._overlays.pop(path, None)
        else:
            self._overlays[path] = text
        self.forget(path)

    def forget(self, path: str) -> None:
        self._changed.add(path)

    async def run(self, job: Job, is_wanted: Callable[[], bool]) -> Outcome | None:
        """None if the job was dropped as unwanted. Cancelling this costs a restart; let `is_wanted` say so instead."""
        async with self._turn:
            if not is_wanted():
                return None
            exchange = asyncio.ensure_future(self._exchange(job))
            deadline = time.monotonic() + TIME_LIMIT_SECONDS
            try:
                while not exchange.done() and is_wanted() and time.monotonic() < deadline:
                    await asyncio.wait([exchange], timeout=_PATIENCE_SECONDS)
            finally:
                finished = exchange.done()
                if not finished:
                    exchange.cancel()
                    await asyncio.wait([exchange])
                    await self._kill()
            if finished:
                return exchange.result()
            reason = f"checking it takes longer than the editor's limit of {TIME_LIMIT_SECONDS} seconds"
            return Outcome((failure("MLL901", reason, job.path),)) if is_wanted() else None

    async def stop(self) -> None:
        async with self._turn:
            await self._kill()

    async def _kill(self) -> None:
        """Only when no job reads the pipe: of two readers of one stream, one can miss its end and wait for ever."""
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.communicate()

    async def _exchange(self, job: Job) -> Outcome:
        try:
            if self._process is None or self._process.returncode is not None:
                pipe = asyncio.subprocess.PIPE
                self._process = await asyncio.create_subprocess_exec(*_COMMAND, stdin=pipe, stdout=pipe)
                self._changed = set(self._overlays)
            jobs, answers = self._process.stdin, self._process.stdout
            assert jobs is not None and answers is not None
            changed, self._changed = self._changed, set()
            jobs.write(frame(({path: self._overlays.get(path) for path in changed}, job)))
            await jobs.drain()
            size = int.from_bytes(await answers.readexactly(HEADER_BYTES))
            outcome: Outcome = pickle.loads(await answers.readexactly(size))
        except (OSError, EOFError):
            await self._kill()
            return Outcome((failure("MLL903", "the process that was checking this file died", job.path),))
        return outcome
