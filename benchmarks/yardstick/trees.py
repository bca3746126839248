"""Each project's source on disk, from a local clone, a git URL or a wheel."""

import re
import sys
from pathlib import Path, PurePosixPath

from benchmarks import corpus
from benchmarks.yardstick import YardstickError
from benchmarks.yardstick.git import export, git
from benchmarks.yardstick.sets import Project

_SUFFIXES = {".py", ".pyi", ".ipynb", ".yaml", ".yml", ".toml", ".cfg"}
_GITHUB_NAME = re.compile(r"[\w-]+/[\w.-]+")


def tree_name(project: Project) -> str:
    parts = [project.source, project.commit[:10], *(path for path in project.paths if path != ".")]
    return "@".join(_flat(part) for part in parts if part)


def tree(project: Project, folder: Path, clones: Path | None) -> Path:
    """The project's files under `folder`, exported if they are not there yet."""
    target = folder / "trees" / tree_name(project)
    if target.is_dir():
        return target
    if not project.commit:
        return corpus.unpack_wheel(project.source, target)
    repository = _local_clone(project.source, clones) if clones else _clone(project.source, folder / "clones")
    with corpus.building(target) as scratch:
        for path in export(repository, project.commit, project.paths, scratch, _is_read_by_mllint):
            print(f"warning: the clone of {project.source} lacks {path}", file=sys.stderr)
    return target


def _flat(name: str) -> str:
    return re.sub(r"[^\w.=-]+", "+", name)


def _is_read_by_mllint(path: PurePosixPath) -> bool:
    return path.suffix in _SUFFIXES or (path.suffix in (".txt", ".in") and "requirements" in str(path))


def _local_clone(source: str, clones: Path) -> Path:
    owner_and_name = source.removesuffix(".git").replace(":", "/").split("/")[-2:]
    for name in ("+".join(owner_and_name), "/".join(owner_and_name)):
        for folder in (clones / name, clones / f"{name}.git", *sorted((clones / name).glob("*/"))):
            if (folder / ".git").exists() or (folder / "HEAD").is_file():
                return folder
    raise YardstickError(f"{clones} holds no clone of {source}")


def _clone(source: str, clones: Path) -> Path:
    target = clones / _flat(source)
    if not target.is_dir():
        url = f"https://github.com/{source}" if _GITHUB_NAME.fullmatch(source) else source
        with corpus.building(target) as scratch:
            git(scratch, "clone", "--quiet", "--bare", "--", url, ".", GIT_TERMINAL_PROMPT="0")
    return target
