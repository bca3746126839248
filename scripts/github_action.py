"""The body of action.yml: installs this checkout in an environment of its own, and runs it on the workspace."""

import os
import shlex
import subprocess
import sys
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


def words(name: str) -> list[str]:
    """An input, split as a shell would split it, with nothing expanded or run."""
    try:
        return shlex.split(os.environ[f"INPUT_{name.upper().replace('-', '_')}"])
    except ValueError as error:
        print(f"::error::mllint cannot read the input `{name}`: {error}")
        sys.exit(2)


def main() -> int:
    paths, flags, packs = words("paths"), words("args"), words("rule-packs")
    home = Path(os.environ["RUNNER_TEMP"], "mllint")
    os.environ.setdefault("MLLINT_CACHE_DIR", str(home / "cache"))
    # This and -I keep the workspace off the import path, where a project's own `pip.py` or `signal.py` would be run.
    os.environ.pop("PYTHONPATH", None)
    python = str(home / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
    venv.create(home, clear=True, symlinks=os.name != "nt")
    install = [sys.executable, "-I", "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    if subprocess.call([*install, CHECKOUT, *packs]):
        print("::error::mllint could not be installed. pip gives the reason above.")
        return 2

    mllint = [python, "-I", "-m", "mllint", "--format=github", *flags]
    verdict = subprocess.call([*mllint, "--", *paths])
    if (report := os.environ["INPUT_SARIF_FILE"]) and verdict in (0, 1):
        # The first run has filled the cache, and has said all that there is to say.
        sarif = ["--format=sarif", f"--output-file={report}", "--exit-zero", "--quiet"]
        return subprocess.call([*mllint, *sarif, "--", *paths], stdout=subprocess.DEVNULL) or verdict
    return verdict


if __name__ == "__main__":
    sys.exit(main())
