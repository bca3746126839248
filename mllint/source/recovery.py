"""After libcst refuses a file: get past its known gaps, or say where the code is wrong.

Messages come from libcst rather than `ast`, so they are the same on every Python and newer syntax is never blamed.
"""

import re
import unicodedata
from collections.abc import Iterator

import libcst

from mllint.source import validation
from mllint.source.errors import SourceError
from mllint.source.lexing import STRING_OR_COMMENT, blank_strings_and_comments
from mllint.source.lines import LineTable

_LONE_BACKSLASH = re.compile(r"(?<![^\r\n])[ \t\f]*(\\)(?=[\r\n])")
_CONTINUED = ("\\\n", "\\\r", "\\\r\n")
_COLON = re.compile(r"[ \t]*:")
_STAND_IN = "__mllint_bracketed__"
_UNSUPPORTED = re.compile(r"unsupported syntax on line \d+: ")
_CLASS = re.compile(r"\bclass\s+\w+")
_STAR_AFTER_KEYWORD = re.compile(r"=.*?,\s*\*(?!\*)", re.DOTALL)
_PARSER_NOISE = re.compile(r"^(?:parser|tokenizer) error: | at byte range \d+\.\.\d+")
_PYTHON_2_STATEMENT = re.compile(r"\b(print|exec)\s+$")
_BRACKET = re.compile(r"[][(){}]")


def parse_with_repairs(text: str) -> libcst.Module:
    try:
        with validation.skipped():
            return _parse_around_gaps(_without_lone_backslashes(text))
    except libcst.ParserSyntaxError as error:
        raise (_unsupported if _UNSUPPORTED.match(error.message) else _locate)(text, error) from None
    except libcst.CSTValidationError as error:
        raise SourceError("MLL902", _as_clause(str(error))) from None
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise SourceError("MLL901", f"not checked: the parser failed with {type(error).__name__}: {error}") from None


def _without_lone_backslashes(text: str) -> str:
    code, repaired = blank_strings_and_comments(text), list(text)
    for found in _LONE_BACKSLASH.finditer(code):
        if not code.endswith(_CONTINUED, 0, found.start()):
            repaired[found.start(1)] = " "
    return "".join(repaired)


def _parse_around_gaps(text: str) -> libcst.Module:
    """libcst refuses `(x): int` but takes `(x).name: int`, so a name is added for the parse and taken out after."""
    try:
        return libcst.parse_module(text)
    except libcst.ParserSyntaxError as error:
        if "annotated target" not in error.message:
            raise
    ends = list(_bracketed_target_ends(blank_strings_and_comments(text)))
    pieces = (text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return libcst.parse_module(f".{_STAND_IN}".join(pieces)).visit(_StandInRemover())


class _StandInRemover(libcst.CSTTransformer):
    def leave_Attribute(self, original_node: libcst.Attribute, updated_node: libcst.Attribute) -> libcst.BaseExpression:
        return updated_node.value if updated_node.attr.value == _STAND_IN else updated_node


def _bracketed_target_ends(code: str) -> Iterator[int]:
    for start, end in _outer_brackets(code):
        if code[start] == "(" and _COLON.match(code, end):
            before = code[:start].rstrip(" \t\f")
            if before[-1:] in "\r\n;:" and not before.endswith(_CONTINUED):
                yield end


def _outer_brackets(code: str, offset: int = 0) -> Iterator[tuple[int, int]]:
    depth = start = 0
    for bracket in _BRACKET.finditer(code, offset):
        if not depth:
            start = bracket.start()
        depth += 1 if bracket.group() in "([{" else -1
        if not depth:
            yield start, bracket.end()


def _unsupported(text: str, error: libcst.ParserSyntaxError) -> SourceError:
    """The grammar accepts the code, but libcst has no tree for it."""
    reason, place = _as_clause(_UNSUPPORTED.sub("", error.message)), (max(error.raw_line, 1), 1)
    if "follows keyword" in reason and (offset := _starred_base(blank_strings_and_comments(text))) is not None:
        # libcst names the line after the class's body.
        reason, place = "put the `*` bases before the keywords", LineTable(text).position(offset)
    return SourceError("MLL901", f"not checked: this is valid Python, but libcst cannot parse it: {reason}", *place)


def _starred_base(code: str) -> int | None:
    """The offset of the first `*bases` that follows a keyword in a class's header."""
    for header in _CLASS.finditer(code):
        header_end = header.end()
        for start, end in _outer_brackets(code, header_end):
            if code[header_end:start].strip():
                break
            header_end, arguments = end, list(code[start + 1 : end - 1])
            for inner_start, inner_end in _outer_brackets("".join(arguments)):
                arguments[inner_start:inner_end] = " " * (inner_end - inner_start)
            if code[start] == "(" and (star := _STAR_AFTER_KEYWORD.search("".join(arguments))):
                return start + star.end()
    return None


def _open_brackets(code: str, end: int) -> list[int]:
    opened: list[int] = []
    for bracket in _BRACKET.finditer(code, 0, end):
        if bracket.group() in "([{":
            opened.append(bracket.start())
        elif opened:
            opened.pop()
    return opened


def _locate(text: str, error: libcst.ParserSyntaxError) -> SourceError:
    table = LineTable(text)
    offset = table.offset(max(error.raw_line, 1), error.raw_column + 1)
    message = _as_clause(_PARSER_NOISE.sub("", error.message))
    code = blank_strings_and_comments(text)
    never_closed = [start for start in _open_brackets(code, len(code)) if start < offset]
    # The parser stumbles well after a bracket that was left open, often at the end of the file.
    character = code[offset : offset + 1]
    if not character.isascii() and not character.isidentifier():  # often invisible, or a lookalike pasted from prose
        message = f"unexpected character U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()
    elif never_closed and not _starts_string(text, offset) and character not in (")", "]", "}"):
        offset = never_closed[-1]
        message = f"`{text[offset]}` is never closed"
    elif statement := _PYTHON_2_STATEMENT.search(code, max(offset - 40, 0), offset):
        offset, message = statement.start(), f"`{statement.group(1)}` without parentheses is Python 2"
    return SourceError("MLL902", message, *table.position(offset))


def _starts_string(text: str, offset: int) -> bool:
    """Whether an unterminated string starts here; it would swallow the closing brackets of its line."""
    found = STRING_OR_COMMENT.match(text, offset)
    return found is not None and (len(found.group()) == 1 or found.group()[-1] != found.group()[0])


def _as_clause(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:] if sentence[1:2].islower() else sentence
