"""A safe fix leaves what a program prints as it was, unless it crashed; an unsafe one adds no crash."""

import contextlib
import io
import runpy
import sys
from unittest import mock

import pytest

from tests import fix_programs

WRITTEN = {program.title: program for program in fix_programs.written() if program.verdict != "none"}
GENERATED = {program.title: program for program in fix_programs.generated(seed=0, count=160)}


def output(program, folder):
    """What the program prints, or its exception. All programs share one process, to import each framework once."""
    folder.mkdir()
    program.write(folder)
    try:
        with mock.patch.object(sys, "path", [str(folder), *sys.path]), contextlib.redirect_stdout(io.StringIO()) as out:
            runpy.run_path(str(folder / "main.py"), run_name="__main__")
    except Exception as error:
        return error
    finally:
        for name in program.files:
            sys.modules.pop(name.removesuffix(".py"), None)
        if "torch" in sys.modules:
            sys.modules["torch"].set_default_dtype(sys.modules["torch"].float32)
    return out.getvalue()


def check(program, folder):
    """Returns the safety of the fix that the program got, if any."""
    folder.mkdir()
    program.write(folder)
    fixed = program.fixed(folder, unsafe=False)
    is_safe = fixed != program
    fixed = fixed if is_safe else program.fixed(folder, unsafe=True)
    if fixed == program:
        return None
    before, after = output(program, folder / "before"), output(fixed, folder / "after")
    text = "\n".join([*program.files.values(), *fixed.files.values()])
    assert isinstance(after, str), f"{after!r}, and before the fix {before!r}:\n{text}"
    if is_safe:
        assert before == after or (program.code == "MLL401" and isinstance(before, RuntimeError)), text
    elif program.code in ("MLL201", "MLL202", "MLL203") and not program.verdict:
        assert before == after, text  # every change in these is in plain sight, so none may be frozen
    return "safe" if is_safe else "unsafe"


@pytest.mark.parametrize("title", WRITTEN)
def test_written_program(title, tmp_path):
    assert check(WRITTEN[title], tmp_path / "program") == WRITTEN[title].verdict


@pytest.mark.parametrize("code", sorted({program.code for program in GENERATED.values()}))
def test_generated_programs(code, tmp_path):
    programs = [program for program in GENERATED.values() if program.code == code]
    verdicts = [check(program, tmp_path / str(index)) for index, program in enumerate(programs)]
    # Withdrawing every fix would pass the rest.
    assert ("unsafe" if code == "MLL304" else "safe") in verdicts
