import os
import signal
import subprocess

import pytest

from mllint import fix_source, lint_paths
from mllint.diagnostics import Diagnostic, Edit, Fix, Safety, Severity
from mllint.engine import writing
from mllint.engine.fixing import settle
from mllint.source.errors import SourceError
from tests.engine.support import DROPOUT, FLOAT64, FLOAT64_FIXED, REBUILDS, codes, notebook, run, write


def finding(*edits):
    return Diagnostic("T1", "t", Severity.NOTE, "", "", "a.py", 1, 1, 1, 2, fix=Fix(Safety.SAFE, "", edits))


def settle_with(text, findings_by_text):
    return settle({None: text}, lambda sources: findings_by_text.get(sources[None], []), False)


def test_a_shared_edit_is_made_once():
    shared = Edit(1, 1, 1, 1, "import m\n")
    both = [finding(shared, Edit(2, 1, 2, 2, "m.a")), finding(shared, Edit(3, 1, 3, 2, "m.b"))]
    settled = settle_with("#\na\nb\n", {"#\na\nb\n": both})
    assert (settled.sources[None], len(settled.fixed), len(settled.passes)) == ("import m\n#\nm.a\nm.b\n", 2, 1)


def test_an_overlapping_fix_waits_for_the_next_pass():
    findings = {
        "f(a)": [finding(Edit(1, 1, 1, 5, "gg(a)")), finding(Edit(1, 3, 1, 4, "b"))],
        "gg(a)": [finding(Edit(1, 4, 1, 5, "b"))],
    }
    assert settle_with("f(a)", findings).sources[None] == "gg(b)"


def test_two_fixes_cannot_claim_one_new_name():
    both = [finding(Edit(1, 1, 1, 1, "new = 1\n")), finding(Edit(3, 1, 3, 1, "new = 2\n"))]
    assert settle_with("a\nb\nc\n", {"a\nb\nc\n": both}).sources[None] == "new = 1\na\nb\nc\n"


def test_a_fix_that_breaks_the_syntax_is_reported_and_the_others_apply():
    bad = finding(Edit(1, 1, 1, 2, "("))
    settled = settle_with("a\nb\n", {"a\nb\n": [bad, finding(Edit(2, 1, 2, 2, "c"))], "a\nc\n": [bad]})
    assert (settled.sources[None], codes(settled.diagnostics)) == ("a\nc\n", ["T1", "MLL903"])


def test_fixes_that_never_end_change_nothing():
    settled = settle({None: "a"}, lambda sources: [finding(Edit(1, 1, 1, 1, "a"))], False)
    assert (settled.sources[None], settled.fixed, codes(settled.diagnostics)) == ("a", [], ["T1", "MLL903"])


ODD = "try: pass\nexcept E : pass\n\fx = 1\n"
FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "no final newline": lambda text: text.rstrip().encode(),
    "mixed line ends": lambda text: b"# a\r\n# b\r" + text.encode(),
    "what libcst would lose": lambda text: (ODD + text + "# C:\\data\\\n").encode(),
    "latin-1": lambda text: b"# coding: latin-1\n# caf\xe9\n" + text.encode(),
    "cp932": lambda text: b"# coding: cp932\n# \xfa\x54\n" + text.encode() + b"# \xfa\x54\x81\xca\n",
}


@pytest.mark.parametrize("saved", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("program", [FLOAT64, REBUILDS], ids=["in a line", "new line"])
def test_bytes_outside_the_edits_stay(project, saved, program):
    write({"a.py": saved(program)})
    result = run("--fix")
    assert (result.exit_code, result.stdout, result.stderr) == (0, "", "Fixed 1 finding in 1 file.\n")
    assert (project / "a.py").read_bytes() == saved(fix_source(program).text)


def test_unsafe_fixes_are_asked_for(project):
    write({"a.py": DROPOUT})
    assert run("--fix").exit_code == 1
    assert (project / "a.py").read_text() == DROPOUT
    assert run("--fix", "--unsafe-fixes").exit_code == 0
    assert "training=self.training" in (project / "a.py").read_text()


def test_mode_and_symlink_are_kept(project):
    write({"real/a.py": FLOAT64})
    os.chmod("real/a.py", 0o751)
    os.symlink("real/a.py", "link.py")
    assert run("--fix", "link.py").exit_code == 0
    assert (project / "link.py").is_symlink()
    assert (project / "real/a.py").read_text() == FLOAT64_FIXED
    assert (os.stat("real/a.py").st_mode & 0o777, os.listdir("real")) == (0o751, ["a.py"])


def test_a_read_only_file_is_reported_and_left(project):
    write({"a.py": FLOAT64, "b.py": FLOAT64})
    os.chmod("a.py", 0o444)
    result = run("--fix")
    assert result.exit_code == 1
    assert "a.py:1:1: MLL901 not fixed: the file is read-only" in result.stdout
    assert "MLL401" in result.stdout
    assert [(project / name).read_text() for name in ("a.py", "b.py")] == [FLOAT64, FLOAT64_FIXED]


def test_a_file_that_changed_since_it_was_read_is_left(project):
    write({"a.py": "edited meanwhile"})
    with pytest.raises(SourceError, match="changed while"):
        writing.replace_file("a.py", b"as read", b"fixed")
    assert ((project / "a.py").read_text(), os.listdir()) == ("edited meanwhile", ["a.py"])


def test_a_full_disk_loses_nothing(project, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    write({"a.py": FLOAT64})
    monkeypatch.setattr(os, "fsync", fail)
    assert "not fixed: cannot write the file: No space left" in run("--fix", "--no-cache").stdout
    assert ((project / "a.py").read_text(), os.listdir()) == (FLOAT64, ["a.py"])


def test_ctrl_c_in_the_middle_of_a_write(project, monkeypatch):
    write({"a.py": FLOAT64, "b.py": FLOAT64})
    monkeypatch.setattr(os, "fsync", lambda descriptor: signal.raise_signal(signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        result = run("--fix", "--no-cache")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert (result.exit_code, result.stderr) == (130, "Fixed 1 finding in 1 file.\nmllint: interrupted\n")
    assert {name: (project / name).read_text() for name in os.listdir()} == {"a.py": FLOAT64_FIXED, "b.py": FLOAT64}


def test_the_diff_is_a_patch_that_does_what_fix_does(project):
    files = {
        "a b.py": FORMS["crlf"](REBUILDS),
        "c.py": FLOAT64.rstrip().encode(),
        "n.ipynb": notebook(FLOAT64).encode(),
    }
    write(files)
    result = run("--diff")
    assert (result.exit_code, result.stderr) == (1, "Would fix 3 findings in 3 files.\n")
    assert {name: (project / name).read_bytes() for name in files} == files
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=result.stdout_bytes, check=True)
    patched = {name: (project / name).read_bytes() for name in files}
    write(files)
    assert run("--fix").exit_code == 0
    assert {name: (project / name).read_bytes() for name in files} == patched


@pytest.mark.parametrize(
    ("given", "expected", "exit_code"),
    [(FLOAT64.encode(), FLOAT64_FIXED.encode(), 0), (DROPOUT.encode(), DROPOUT.encode(), 1), (b"\xff(", b"\xff(", 1)],
    ids=["fixable", "unsafe", "undecodable"],
)
def test_standard_input_always_comes_back(given, expected, exit_code):
    result = run("--fix", "-", stdin=given)
    assert (result.stdout_bytes, result.exit_code) == (expected, exit_code)
    assert ("stdin:" in result.stderr) == bool(exit_code)


def test_a_cast_for_a_fault_in_an_imported_file_does_not_crash():
    model = "from torch import nn\n\ndef predict(x):\n    return nn.Linear(3, 1)(x)\n"
    write({"model.py": model, "a.py": FLOAT64.replace("net = nn.Linear(3, 1)", "from model import predict as net")})
    assert [found.code for found in lint_paths(["a.py", "model.py"])] == ["MLL401"]
