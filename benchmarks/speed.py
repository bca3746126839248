"""Time mllint beside its peers and print the ratios: `python -m benchmarks.speed`."""

import argparse
import compileall
import os
import platform
import tempfile
from importlib import import_module
from pathlib import Path

import mllint
from benchmarks import corpus
from benchmarks.sections import SECTIONS, Setup

ENVIRONMENTS = Path(__file__).parent / ".envs"


def _compile_mllint() -> None:
    """As pip did for the peers. An editable install has no bytecode where `PYTHONDONTWRITEBYTECODE` is set."""
    for package in ("mllint", "mllint_rules"):
        for folder in import_module(package).__path__:
            compileall.compile_dir(folder, quiet=1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    option = parser.add_argument
    option("--section", action="append", choices=SECTIONS, help="run only this section; can be repeated")
    option("--rounds", type=int, default=3, help="runs of each command; the median counts (default: 3)")
    option("--corpus", type=Path, default=corpus.DEFAULT_FOLDER, help="the unpacked wheels, a folder each")
    option("--peers-env", type=Path, default=ENVIRONMENTS / "peers", help="a virtual environment with flake8 and ruff")
    option("--torchfix-env", type=Path, default=ENVIRONMENTS / "torchfix", help="a virtual environment with TorchFix")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    _compile_mllint()
    print(
        f"mllint {mllint.__version__}, Python {platform.python_version()}, "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    )
    for name in options.section or SECTIONS:
        print(f"\n{name}: {SECTIONS[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            SECTIONS[name](
                Setup(options.corpus, options.peers_env, options.torchfix_env, options.rounds, Path(scratch))
            )


if __name__ == "__main__":
    main()
