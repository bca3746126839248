"""Starts a child process that cannot import, and so run, a file of the project being checked."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from contextlib import chdir
from multiprocessing.process import BaseProcess
from typing import Any

FORKS = sys.platform == "linux"


def start_process(target: Callable[..., None], *arguments: Any) -> BaseProcess:
    """Run `target` in a daemon process with this one's import path and working directory. Raises OSError.

    The working directory changes for a moment, so no other thread may be using relative paths.
    """
    context: Any = multiprocessing.get_context("fork" if FORKS else "spawn")
    process: BaseProcess = context.Process(target=_run_in, args=(os.getcwd(), target, *arguments), daemon=True)
    # A spawned Python, and its resource tracker, look for `signal` and the like in the folder where they start.
    # PYTHONSAFEPATH would not prevent it under `python -E`, which is how pipx runs a command.
    with chdir(os.path.dirname(sys.executable)):
        process.start()
    return process


def _run_in(folder: str, target: Callable[..., None], *arguments: Any) -> None:
    os.chdir(folder)
    target(*arguments)
