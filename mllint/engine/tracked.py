"""Which paths git tracks. `.gitignore` does not apply to those."""

import os

# Set for a hook, they would point git away from the repository that is asked about.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def tracked_paths(repository: str) -> set[str]:
    """The tracked files and the folders that hold them, absolute. Empty without git, or if it fails."""
    import shutil
    import subprocess

    git = shutil.which("git")
    if git is None or not os.path.isabs(git):  # Windows looks in the working directory first
        return set()
    command = [git, "-c", "core.fsmonitor=", "ls-files", "-z"]  # that setting would run a program of the repository's
    environment = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    try:
        listing = subprocess.run(command, cwd=repository, env=environment, input=b"", capture_output=True).stdout
    except OSError:
        return set()
    paths = {repository}
    for name in os.fsdecode(listing).split("\0")[:-1]:
        path = os.path.join(repository, name.replace("/", os.sep))
        while path not in paths:
            paths.add(path)
            path = os.path.dirname(path)
    return paths
