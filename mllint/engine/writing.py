"""From fixed text back to bytes, and onto the disk, losing nothing."""

from __future__ import annotations

import codecs
import os
import signal
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from mllint.source.decoding import Decoded, decode, read_bytes
from mllint.source.errors import SourceError

if TYPE_CHECKING:
    from mllint.engine.fixing import Splice

_INTERRUPTS = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name))


def encode_fixed(data: bytes, decoded: Decoded, text: str, passes: Sequence[Sequence[Splice]], path: str) -> bytes:
    """The bytes of `text`, equal to `data` outside the edits. Raises SourceError if there are no such bytes."""
    body, encoding = data[len(decoded.mark) :], decoded.encoding
    try:
        if decoded.text.encode(encoding, "replace") == body:
            body = text.encode(encoding)
        else:  # some encodings, such as cp932, spell one character in two ways
            for splices in passes:
                body = _splice_bytes(body, encoding, splices)
    except UnicodeError:
        raise _not_fixed(f"the fix cannot be written in {encoding}") from None
    if decode(decoded.mark + body, path).text != text:
        raise _not_fixed("the fix would change how the file is decoded")
    return decoded.mark + body


def _splice_bytes(body: bytes, encoding: str, splices: Sequence[Splice]) -> bytes:
    decoder, offsets = codecs.getincrementaldecoder(encoding)(), [0]
    for index in range(len(body)):
        offsets += [index + 1] * len(decoder.decode(body[index : index + 1], final=index + 1 == len(body)))
    for splice in reversed(splices):
        body = body[: offsets[splice.start]] + splice.content.encode(encoding) + body[offsets[splice.end] :]
    return body


def replace_file(path: str, expected: bytes, data: bytes) -> None:
    """Write a fixed file, through any symlink, if it still holds `expected`. Raises SourceError."""
    target = os.path.realpath(path)
    try:
        if not os.stat(target).st_mode & 0o222 or not os.access(target, os.W_OK):
            raise _not_fixed("the file is read-only")
        write_atomically(target, data, expected=expected, durable=True)
    except OSError as error:
        raise _not_fixed(f"cannot write the file: {error.strerror or error}") from None


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Ctrl-C, `kill` and a closed terminal take effect after the block."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    # A handler that was not set from Python could not be put back.
    handlers = {number: handler for number in _INTERRUPTS if (handler := signal.getsignal(number)) is not None}
    try:
        for number in handlers:
            signal.signal(number, lambda number, frame: received.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in received:
            signal.raise_signal(number)


@interrupts_deferred()
def write_atomically(path: str, data: bytes, *, expected: bytes | None = None, durable: bool = False) -> None:
    """A reader or a crash finds the old bytes or the new ones, never a part. An interrupt leaves no litter."""
    temporary = os.path.join(os.path.dirname(path), f".mllint-{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                _copy_permissions(os.stat(path), temporary)
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if expected is not None and read_bytes(path) != expected:
            raise _not_fixed("the file changed while it was being checked; run again")
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


def _copy_permissions(status: os.stat_result, path: str) -> None:
    if hasattr(os, "chown"):
        for owner in (-1, status.st_uid):  # anyone may keep the group; only root may keep another's ownership
            with suppress(OSError):
                os.chown(path, owner, status.st_gid)
    os.chmod(path, stat.S_IMODE(status.st_mode))


def _not_fixed(reason: str) -> SourceError:
    return SourceError("MLL901", f"not fixed: {reason}")
