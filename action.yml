name: mllint
description: Find footguns in PyTorch, JAX and TensorFlow training code, and annotate the pull request

inputs:
  paths:
    description: Files and folders to check, separated by spaces or lines. Quote one that has a space.
    default: "."
  args:
    description: Any flags of the mllint command, quoted as in a shell.
    default: ""
  sarif-file:
    description: Also write a SARIF report to this file.
    default: ""
  rule-packs:
    description: Rule packs to install beside mllint, as pip requirements.
    default: ""
  python-version:
    description: The Python that runs mllint, 3.11 or later. Later steps keep their own.
    default: "3.11"

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false
    - name: Install and run mllint
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_SARIF_FILE: ${{ inputs.sarif-file }}
        INPUT_RULE_PACKS: ${{ inputs.rule-packs }}
      run: |
        "$PYTHON" -I "$GITHUB_ACTION_PATH/scripts/github_action.py"
