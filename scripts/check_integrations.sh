#!/usr/bin/env bash
# Type-checks, tests and packages the VS Code extension, and checks action.yml.
# Needs Node 20 or later, and either actionlint or micromamba to install it.
set -euo pipefail
cd "$(dirname "$0")/.."

(
    cd editors/vscode
    npm install --no-audit --no-fund
    npm run check
    npm test
    npm run package
)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
if ! command -v actionlint >/dev/null; then
    micromamba create --quiet --yes --prefix "$scratch/tools" --channel conda-forge actionlint shellcheck
    PATH=$scratch/tools/bin:$PATH
fi

# actionlint reads only workflows. This one uses the action, which checks its metadata, and repeats its inputs and steps.
git init --quiet "$scratch"
mkdir -p "$scratch/.github/workflows"
cp action.yml "$scratch"
{
    printf 'on:\n  workflow_dispatch:\n'
    sed -n '/^inputs:/,/^$/s/^./    &/p' action.yml
    printf 'jobs:\n  action:\n    runs-on: ubuntu-latest\n'
    sed -n '/^  steps:/,$s/^./  &/p' action.yml
    printf '      - uses: ./\n'
} >"$scratch/.github/workflows/action.yml"
(cd "$scratch" && actionlint)
