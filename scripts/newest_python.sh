#!/usr/bin/env bash
# Runs the quick tests, those that depend on the interpreter, on the newest Python. Arguments go to pytest.
# It uses NEWEST_PYTHON if set, else a recent enough Python on the PATH, else conda-forge's newest through micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

recent=15 # the minor version of the newest Python known to pass
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

python=${NEWEST_PYTHON:-}
for minor in $(seq $((recent + 5)) -1 $recent); do
    # A version manager's shim can be on the PATH without its Python.
    if [ -z "$python" ] && "python3.$minor" -c '' 2>/dev/null; then python=python3.$minor; fi
done
if [ -z "$python" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "error: no Python 3.$recent or later: install one or micromamba, or set NEWEST_PYTHON" >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$scratch/python" --override-channels --channel conda-forge "python>=3.$recent"
    python=$scratch/python/bin/python
fi

"$python" --version
"$python" -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet --editable '.[test]'
"$scratch/venv/bin/pytest" -q -n auto tests/source tests/engine tests/cli tests/test_fixtures.py \
    -k 'not (test_fixtures or test_findings_and_fixes_are_the_same) or founding' "$@"
