"""The command's cheaper nodes change nothing that a user sees. They need a process that has not imported libcst."""

import pickle
import subprocess
import sys

from mllint.engine.linter import Linter
from mllint.engine.settings import Settings
from tests import marks

ACROSS_LINES = """\
import jax

@jax.jit
def sign(x):
    match x.ndim \\
      :
        case 0 if x > 0 \\
          :  # noqa: MLL506
            return x
    if (x > 0
        ):  # noqa: MLL506
        return x
"""


NODES = """
import libcst, pytest
from mllint.source.errors import SourceError
from mllint.source.parsing import parse

equal = parse("a = 1\\n").body[0].body[0].targets[0]
assert equal.whitespace_before_equal is equal.whitespace_after_equal
with pytest.raises(SourceError):
    parse("a = = 1\\n")
assert type(equal.whitespace_after_equal) is libcst.SimpleWhitespace
assert libcst.Name("a").with_changes(value="b").deep_equals(libcst.Name(value="b"))
with pytest.raises(libcst.CSTValidationError):
    libcst.Name("not a name")
with pytest.raises(TypeError):
    libcst.Name()
"""
FIXES = """
import pickle, sys
from mllint.engine.linter import Linter
from mllint.engine.settings import Settings

texts = pickle.load(sys.stdin.buffer)
pickle.dump([Linter(Settings()).fix_text(text, path, unsafe=True) for text, path in texts], sys.stdout.buffer)
"""


def with_sharing(program, given=b""):
    command = [sys.executable, "-c", f"from mllint.source import spacing; spacing.allow_sharing(){program}"]
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout


def test_equal_spaces_are_one_node_and_libcst_works_as_before():
    with_sharing(NODES)


def test_findings_and_fixes_are_the_same():
    files = [file for case in marks.CASES if case.parent == marks.FIXTURES for file in case.glob("bad*.py")]
    texts = [(ACROSS_LINES, "sign.py"), *((file.read_text("utf-8"), str(file)) for file in files)]
    plain = [Linter(Settings()).fix_text(text, path, unsafe=True) for text, path in texts]
    assert pickle.loads(with_sharing(FIXES, pickle.dumps(texts))) == plain
    assert any(result.fixed for result in plain)
