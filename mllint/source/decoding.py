"""From a file to its text, as Python itself would read it. Line ends are kept; a byte-order mark is not."""

import codecs
import json
import os
import re
import stat
import tokenize
from importlib.util import source_hash
from itertools import islice
from typing import NamedTuple

from mllint.source.errors import SourceError
from mllint.source.limits import MAX_CODE_CHARACTERS, MAX_NOTEBOOK_BYTES, too_long
from mllint.source.lines import LineTable

_NUL_AND_NON_ASCII = bytes([0, *range(128, 256)])
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class Decoded(NamedTuple):
    text: str
    encoding: str
    mark: bytes
    """The byte-order mark, if any."""


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def read_bytes(path: str, *, limited: bool = True) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # opening a named pipe would wait for ever
            raise SourceError("MLL901", "cannot read the file: it is not a regular file")
        if limited:
            check_size(status.st_size, path)
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise SourceError("MLL901", f"cannot read the file: {error.strerror or error}") from None
    except ValueError as error:
        raise SourceError("MLL901", f"cannot read the file: {error}") from None


def digest(data: bytes) -> str:
    """The hash that Python uses to tell whether a `.pyc` is current; unlike hashlib it costs nothing to import."""
    return source_hash(data).hex()


def check_size(size: int, path: str) -> None:
    if not is_notebook(path):
        if size > 4 * MAX_CODE_CHARACTERS:
            raise too_long()
    elif size > MAX_NOTEBOOK_BYTES:
        limit = MAX_NOTEBOOK_BYTES // 1_000_000
        raise SourceError("MLL901", f"not checked: the notebook is larger than the limit of {limit} MB")


def decode(data: bytes, path: str) -> Decoded:
    return decode_data(data) if is_notebook(path) else _decode_python(data)


def decode_data(data: bytes) -> Decoded:
    """A notebook or settings file, decoded as `json.loads` would. A fix needs the text, and the way back to bytes."""
    encoding: str = json.detect_encoding(data)
    mark = data[: len("".encode(encoding))]
    if encoding in ("utf-16", "utf-32"):  # these would be written back in this machine's byte order
        encoding += "-le" if mark.startswith(codecs.BOM_UTF16_LE) else "-be"
    return _decode_as(data, encoding.removesuffix("-sig"), mark, "save the file as UTF-8")


def _decode_python(data: bytes) -> Decoded:
    form = json.detect_encoding(data)
    if form == "utf-8-sig":
        return decode_data(data)
    if form != "utf-8":
        name = form[:6].upper()
        raise SourceError("MLL901", f"the file is saved as {name}, which Python cannot run: save it as UTF-8")
    # `tokenize` refuses a Latin-1 name beside the `# coding:` comment, which Python itself accepts.
    head = [line[0].translate(None, _NUL_AND_NON_ASCII) for line in islice(_LINE.finditer(data), 2)]
    try:
        encoding = tokenize.detect_encoding(iter(head).__next__)[0]
        return _decode_as(data, encoding, b"", "save the file as UTF-8, or name its encoding in a `# coding:` comment")
    except (SyntaxError, LookupError, UnicodeError):
        line = 1 if b"coding" in head[0] else 2
        comment = head[line - 1].decode().strip()
        raise SourceError("MLL901", f"unknown encoding in `{comment}`", line) from None


def _decode_as(data: bytes, encoding: str, mark: bytes, remedy: str) -> Decoded:
    body = data[len(mark) :]
    try:
        return Decoded(body.decode(encoding), encoding, mark)
    except UnicodeDecodeError as error:
        before = body[: error.start].decode(encoding, "replace")
        message = f"byte 0x{body[error.start]:02x} is not valid {encoding.upper()}: {remedy}"
        raise SourceError("MLL901", message, *LineTable(before).position(len(before))) from None
