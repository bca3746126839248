"""Download and unpack the released packages that mllint is measured on: `python -m benchmarks.corpus`."""

import argparse
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

DEFAULT_FOLDER = Path(__file__).parent / ".corpus"
VERSIONS = {
    "equinox": "0.13.8",
    "flax": "0.12.8",
    "gpytorch": "1.15.2",
    "objax": "1.8.0",
    "optax": "0.2.9",
    "pyod": "3.6.10",
    "stable_baselines3": "2.9.2",
    "tensorflow_recommenders": "0.7.7",
    "timm": "1.0.32",
    "transformers": "5.27.1",
}


class DownloadError(OSError):
    pass


@contextmanager
def building(target: Path) -> Iterator[Path]:
    """A scratch folder that becomes `target` at the end, so interrupted work is never taken for whole."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as holder:
        scratch = Path(holder, target.name)
        scratch.mkdir()
        yield scratch
        try:
            scratch.rename(target)
        except OSError:
            if not target.is_dir():  # else another run finished first
                raise


def unpack_wheel(requirement: str, target: Path) -> Path:
    """`target`, holding the unpacked wheel of `name==version`, downloaded if it is not there yet."""
    if target.is_dir():
        return target
    with tempfile.TemporaryDirectory() as wheels, building(target) as scratch:
        # Wheels only: pip would run a source distribution's build script.
        download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", wheels, "--", requirement]
        if subprocess.run([sys.executable, "-m", "pip", *download]).returncode:
            raise DownloadError(f"pip could not download {requirement}")
        [wheel] = Path(wheels).glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(scratch)
    return target


def fetch(name: str, folder: Path) -> Path:
    """The folder that holds the pinned version of `name`."""
    try:
        return unpack_wheel(f"{name}=={VERSIONS[name]}", folder / name)
    except DownloadError as error:
        sys.exit(f"error: {error}")


def count_lines(files: Iterable[Path]) -> int:
    return sum(len(file.read_bytes().splitlines()) for file in files)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corpus", description=__doc__)
    parser.add_argument("--corpus", type=Path, default=DEFAULT_FOLDER, help="where to unpack (default: %(default)s)")
    folder = parser.parse_args().corpus
    for name, version in VERSIONS.items():
        files = list(fetch(name, folder).rglob("*.py"))
        print(f"{name} {version}: {len(files)} files, {count_lines(files):,} lines in {folder / name}")


if __name__ == "__main__":
    main()
