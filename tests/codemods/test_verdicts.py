"""Each program's fix is safe, unsafe or absent, as it says. tests/proofs/test_fixes.py runs the same programs."""

import pytest

from tests import fix_programs

PROGRAMS = {program.title: program for program in fix_programs.written()}


@pytest.mark.parametrize("title", PROGRAMS)
def test_verdict(title, tmp_path):
    program = PROGRAMS[title]
    program.write(tmp_path)
    findings = program.findings(tmp_path)
    assert [found.message for found in findings if found.code.startswith("MLL9")] == []
    verdicts = {found.fix.safety.value if found.fix else "none" for found in findings if found.code == program.code}
    assert next((verdict for verdict in ("safe", "unsafe", "none") if verdict in verdicts), None) == program.verdict


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("MLL102 values of a state dict", "for p in net.parameters())"),
        ("MLL104 generator expression", "weights = [p for p in net.parameters() if p.ndim > 1]"),
        ("MLL202 star import", "@jax.jit\ndef _step(v):"),
        ("MLL304 bare tuple", "nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2)])"),
        ("MLL501 upper-case name", "def step(w, rate):\n    return w - rate\n"),
        ("MLL604 under no_grad", "net.eval()\nwith torch.no_grad():"),
    ],
)
def test_the_result_reads_well(title, expected, tmp_path):
    PROGRAMS[title].write(tmp_path)
    assert expected in "".join(PROGRAMS[title].fixed(tmp_path, unsafe=True).files.values())
