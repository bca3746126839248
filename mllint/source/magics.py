"""Turns IPython input into plain Python, line for line."""

import re

from mllint.source.errors import SourceError
from mllint.source.lexing import COMMENT, STRING, blank_strings_and_comments
from mllint.source.lines import unify_line_ends
from mllint.source.masked import Masked, source_column
from mllint.source.parsing import check_syntax

_PYTHON_CELL_MAGICS = frozenset({"time", "timeit", "capture", "prun", "debug", "memit", "wandb"})
_CELL_MAGIC = re.compile(r"(?:[ \t]*(?:#[^\n]*)?\n)*+[ \t]*%%(\w+)")
_PROMPT = re.compile(r"(?:>>>|\.\.\.|In \[\d+\]:| *\.{3,}:)(?: |$)")
_TIMED = re.compile(r"([ \t]*+)((?:[\w., ]++=[ \t]*)?)(%time[ \t]+)(?=[^-!%\s])")
_BRACKET_OR_EQUALS = re.compile(r"[][(){}]|(?<![-+*/%&|^@<>=!])=(?!=)[ \t]*")
_ASSIGNED_ESCAPE = re.compile(r"!|%\w")
_ESCAPE = re.compile(r"[ \t]*(?:[%!?]|[\w.*]++(?:\[[^]]*\]|\([^)]*\))?[\w.*]*\?\??[ \t]*(?:#.*)?$)")
_AUTOMAGIC = re.compile(
    r"[ \t]*(?:pip3?|conda|mamba|micromamba|uv|cd|ls|ll|cat|cp|mv|rm|mkdir|rmdir|env|run|load|load_ext|autoreload"
    r"|matplotlib|pylab|history|whos?|reset|time|timeit|tensorboard)"
    r"[ \t]+(?!(?:if|in|is|and|or|not)\b)[-\w./~$\"'](?!=)"
)
_PIECE = re.compile(rf"{COMMENT}|{STRING}|\\\n|[][(){{}}\n]", re.DOTALL)


def mask_cell(source: str) -> Masked | None:
    """None for a cell in another language. Raises SourceError, located in the cell, if it is not valid input."""
    text = unify_line_ends(source)
    lines, header = text.split("\n"), 0
    while cell_magic := _CELL_MAGIC.match("\n".join(lines[header:])):
        if cell_magic.group(1) not in _PYTHON_CELL_MAGICS:
            return None
        header += cell_magic.group().count("\n") + 1
    lines[:header] = ["#"] * header
    masked = Masked(lines, frozenset(range(header)), (), header)
    if _PROMPT.match(text):  # `In [1]: f()` would also parse, as an annotation
        masked = _cut_margin(masked)
    try:
        check_syntax("\n".join(masked.lines))
    except SourceError:
        masked = _mask_escapes(_cut_margin(masked))
        try:
            check_syntax("\n".join(masked.lines))
        except SourceError as error:
            error.line = min(error.line, len(lines))
            error.column = source_column(masked, error.line - 1, error.column)
            raise
    return masked


def mask_script(source: str) -> Masked:
    """For a notebook saved as a script, where editors run the magics that were not commented out."""
    return _mask_escapes(Masked(unify_line_ends(source).split("\n")))


def _cut_margin(masked: Masked) -> Masked:
    """IPython drops the first line's indent from every line, and pasted prompts."""
    body = [line for line in masked.lines[masked.header :] if line.strip()]
    first = next((line for line in body if not line.lstrip().startswith("#")), "")
    indent = first[: len(first) - len(first.lstrip())]
    prompted = _PROMPT.match(first, len(indent)) is not None
    lines, cuts = list(masked.lines), list(masked.cuts)
    for number, line in enumerate(lines):
        length = min(len(indent), len(line) - len(line.lstrip()))
        if prompted and (prompt := _PROMPT.match(line, length)):
            length = prompt.end()
        if length:
            lines[number] = line[length:]
            cuts.append((number, 0, length))
    return masked._replace(lines=lines, cuts=tuple(cuts))


def _mask_escapes(masked: Masked) -> Masked:
    """Only the start of a statement can be an escape: `%` or `!=` that continues an expression is Python."""
    text, lines = "\n".join(masked.lines), list(masked.lines)
    opaque, cuts = set(masked.opaque), list(masked.cuts)
    number = offset = 0
    while number < len(lines):
        line = lines[number]
        timed = _TIMED.match(line)
        stand_in = None if timed else _stand_in(line)
        if timed:
            lines[number] = line[: timed.start(3)] + line[timed.end() :]
            cuts.append((number, timed.start(3), len(timed.group(3))))
        if stand_in is None:
            last = number + text.count("\n", offset, _statement_end(text, offset))
        else:
            last = number
            while lines[last].endswith("\\") and last + 1 < len(lines):
                last += 1
            lines[number : last + 1] = [stand_in] + [""] * (last - number)
            opaque.update(range(number, last + 1))
        offset += sum(len(passed) + 1 for passed in masked.lines[number : last + 1])
        number = last + 1
    return Masked(lines, frozenset(opaque), tuple(cuts), masked.header)


def _stand_in(line: str) -> str | None:
    if _ESCAPE.match(line) or _AUTOMAGIC.match(line):
        return line[: len(line) - len(line.lstrip())] + "pass"
    depth = 0
    for token in _BRACKET_OR_EQUALS.finditer(blank_strings_and_comments(line)):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0][0] == "=" and not depth:  # like IPython, look only after the first `=` outside brackets
            return line[: token.end()] + "get_ipython()" if _ASSIGNED_ESCAPE.match(line, token.end()) else None
    return None


def _statement_end(text: str, start: int) -> int:
    depth = 0
    for piece in _PIECE.finditer(text, start):
        token = piece.group()
        if token == "\n" and depth <= 0:
            return piece.start()
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
    return len(text)
