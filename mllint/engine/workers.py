"""Worker processes. Each holds one job at a time, so when one dies the file is known and the rest go on."""

from __future__ import annotations

import gc
import signal
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

from mllint.engine.jobs import Checked, Job, Outcome, Performer
from mllint.engine.processes import FORKS, start_process
from mllint.engine.results import FixedFile, LintResult
from mllint.engine.run_rules import failure
from mllint.engine.settings import SettingsError
from mllint.source import collector, spacing


def share_out(jobs: Sequence[Job], count: int) -> list[deque[Job]]:
    """Runs of neighbouring files, of about equal size. Neighbours import the same files, which a worker parses once."""
    total, done = sum(job.size + 1 for job in jobs), 0
    shares: list[deque[Job]] = [deque() for _ in range(count)]
    for job in jobs:
        shares[(done + job.size // 2) * count // total].append(job)
        done += job.size + 1
    return shares


def run_in_workers(jobs: Sequence[Job], count: int, performer: Performer) -> Generator[tuple[Job, Outcome], None, None]:
    """Each job with its outcome, as they finish. `performer` does what is left if no process can be started."""
    shares = share_out(jobs, count)
    busy: dict[Any, _Worker] = {}

    def start(share: deque[Job]) -> None:
        with suppress(OSError):
            if any(shares):
                worker = _Worker(share, list(busy))
                busy[worker.connection] = worker
                worker.assign(shares)

    try:
        for share in shares:
            start(share)
        while busy:
            for connection in wait(list(busy)):
                worker = busy[connection]
                job = worker.job
                try:
                    outcome = worker.connection.recv()
                except (EOFError, OSError):
                    outcome = _death(job, busy.pop(connection).stop())
                    start(worker.share)
                else:
                    if isinstance(outcome, SettingsError):
                        raise outcome
                    if any(shares):
                        worker.assign(shares)
                    else:
                        busy.pop(connection).stop()
                yield job, outcome
    finally:
        for worker in busy.values():
            worker.stop()
    yield from ((job, performer.perform(job)) for share in shares for job in share)


class _Worker:
    job: Job

    def __init__(self, share: deque[Job], siblings: list[Connection]) -> None:
        self.share = share
        self.connection, far_end = Pipe()
        inherited = [self.connection, *siblings] if FORKS else []
        self._process = start_process(_serve, far_end, inherited)
        far_end.close()

    def assign(self, shares: list[deque[Job]]) -> None:
        """The next of its own share, or else the last of the longest."""
        self.job = self.share.popleft() if self.share else max(shares, key=len).pop()
        with suppress(OSError):  # if it has died, the next read says so
            self.connection.send(self.job)

    def stop(self) -> int | None:
        self._process.kill()  # it holds nothing worth a slow exit
        self._process.join()
        self.connection.close()
        exit_code: int | None = self._process.exitcode
        return exit_code


def _serve(connection: Connection, inherited: list[Connection]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for parent_end in inherited:  # or this process would not notice the death of its parent
        parent_end.close()
    collector.take_over()
    gc.freeze()
    spacing.allow_sharing()
    performer = Performer()
    with suppress(EOFError, OSError):
        while True:
            try:
                connection.send(performer.perform(connection.recv()))
            except SettingsError as error:
                connection.send(error)


def _death(job: Job, exit_code: int | None) -> Outcome:
    killed = exit_code is not None and exit_code < 0
    cause = f"signal {-(exit_code or 0)}" if killed else f"exit code {exit_code}"
    hint = ", perhaps for lack of memory" if exit_code == -9 else ""
    reason = [failure("MLL903", f"the process that was checking this file died with {cause}{hint}", job.path)]
    return FixedFile(b"", b"", [], reason) if job.fix else Checked(LintResult(reason), {job.path: None})
