"""Applies every fix to the programs in fixtures/ and runs the result."""

import re
import runpy
import sys
from unittest import mock

import mllint
from tests.marks import settings_for
from tests.proofs.harness import FIXTURES


def fixed_fixtures(*, objax):
    """Maps the name of each fixture that gets a fix to its bad files' fixed texts. Objax needs its own environment."""
    found = {}
    for entry in sorted(FIXTURES.glob("*/bad.py")):
        before = {path: path.read_text(encoding="utf-8") for path in sorted(entry.parent.glob("bad*.py"))}
        if any(re.search(r"^(import|from) objax\b", text, re.MULTILINE) for text in before.values()) != objax:
            continue
        settings = {**settings_for(entry.parent), "unsafe_fixes": True, "isolated": True}
        after = {path: mllint.fix_source(text, path, **settings).text for path, text in before.items()}
        if after != before:
            found[entry.parent.name] = {path.name: text for path, text in after.items()}
    return found


def run_fixture(files, folder):
    """Writes `files` into `folder`, runs bad.py there as a script and returns its globals."""
    import jax

    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    script = str(folder / "bad.py")
    try:
        with mock.patch.object(sys, "argv", [script]), mock.patch.object(sys, "path", [str(folder), *sys.path]):
            return runpy.run_path(script, run_name="__main__")
    finally:
        # Fixtures share one process, to import each framework once, so undo what one could leave for the next.
        jax.config.update("jax_enable_x64", False)
        for name in files:
            sys.modules.pop(name.removesuffix(".py"), None)
