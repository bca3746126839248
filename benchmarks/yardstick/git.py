"""The few things that the yardstick asks of git."""

import io
import os
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from benchmarks.yardstick import YardstickError


def git(folder: Path, *arguments: str, stdin: bytes = b"", **environment: str) -> bytes:
    command = ["git", "-C", str(folder), *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, env=os.environ | environment)
    if done.returncode:
        raise YardstickError(f"`git {' '.join(arguments)}` failed in {folder}: {os.fsdecode(done.stderr).strip()}")
    return done.stdout


def export(
    repository: Path, tree: str, paths: Sequence[str], target: Path, wanted: Callable[[PurePosixPath], bool]
) -> list[str]:
    """Writes the wanted regular files of `tree` under `target`. Returns those whose content the repository lacks."""
    blobs = {}
    for entry in git(repository, "ls-tree", "-r", "-z", tree, "--", *paths).split(b"\0")[:-1]:
        header, _, name = entry.partition(b"\t")
        mode, _, blob = header.split()
        path = PurePosixPath(os.fsdecode(name))
        if mode.startswith(b"100") and not path.is_absolute() and ".." not in path.parts and wanted(path):
            blobs[path] = blob
    # Not `git archive`: it obeys `export-ignore`, and fails whole when one large file is absent.
    request = b"".join(blob + b"\n" for blob in blobs.values())
    contents = io.BytesIO(git(repository, "cat-file", "--batch", stdin=request))
    absent = []
    for path in blobs:
        size = contents.readline().split()[-1]
        if size == b"missing":
            absent.append(str(path))
            continue
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        (target / path).write_bytes(contents.read(int(size) + 1)[:-1])
    return absent
