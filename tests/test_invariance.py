"""How a program is spelled changes neither its findings nor whether its fixes work.

MLLINT_EXAMPLES=20 runs a longer search: that many disguises of each fixture.
"""

import ast
import os
import re
from collections import Counter
from random import Random

import pytest
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

from mllint.engine.linter import Linter
from mllint.engine.settings import Settings
from tests import disguises
from tests.marks import CASES, settings_for

EXAMPLES = int(os.environ.get("MLLINT_EXAMPLES", "1"))
CHANGES = ["aliases", "names", "indentation", "comments", "line ends"]


def disguise(files, changes, random):
    disguised = {}
    for path, text in files.items():
        partners = [other for name, other in files.items() if imports(text, name) or imports(other, path)]
        shared = frozenset(re.findall(r"\w+", "\n".join(partners)))
        if "aliases" in changes:
            text = disguises.change_aliases(text, random)
        if "names" in changes:
            text = disguises.rename_variables(text, random, shared)
        if "indentation" in changes:
            text = disguises.reindent(text, random)
        if "comments" in changes:
            text = disguises.add_comments(text, random)
        if "line ends" in changes:
            text = disguises.change_line_ends(text, random)
        disguised[path] = text
    return disguised


def imports(text, path):
    return re.search(rf"(import|from) .*\b{os.path.basename(path).removesuffix('.py')}\b", text)


def statement_number(text, line):
    """A place that survives every disguise: how many statements, imports aside, have begun by that line."""
    statements = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.stmt)]
    return sum(node.lineno <= line for node in statements if not isinstance(node, ast.Import | ast.ImportFrom))


def outcome(case, files):
    """Each file's findings with the safety of their fixes, and what is left once they are applied."""
    asked = Settings(**settings_for(case))
    linter, found = Linter(asked._replace(extend_select=(*asked.extend_select, "MLL508")), overlays=files), Counter()
    for path, text in files.items():
        name, findings = os.path.basename(path), linter.lint_text(text, path).diagnostics
        assert not [finding.message for finding in findings if finding.code.startswith("MLL9")]
        found.update((name, f.code, statement_number(text, f.line), f.fix and f.fix.safety) for f in findings)
        for unsafe in {finding.fix.safety == "unsafe" for finding in findings if finding.fix}:
            fixed = linter.fix_text(text, path, unsafe=unsafe)
            assert fixed.text != text or any("(not fixed: " in left.help for left in fixed.diagnostics)
            compile(fixed.text, path, "exec")
            assert linter.fix_text(fixed.text, path, unsafe=unsafe).text == fixed.text
            found.update((name, left.code, "left after fixing", unsafe) for left in fixed.diagnostics)
    return found


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_findings_and_fixes_survive_disguises(case):
    files = {str(path): path.read_text(encoding="utf-8") for path in sorted(case.rglob("*.py"))}
    expected = outcome(case, files)

    # Hypothesis starts from, and shrinks towards, the simplest example: here, the one that leaves no change out.
    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(left_out=st.sets(st.sampled_from(CHANGES), max_size=len(CHANGES) - 1), seed=st.integers(0, 2**32))
    def holds(left_out, seed):
        disguised = disguise(files, set(CHANGES) - left_out, Random(f"{case.name} {seed}"))
        for path, text in disguised.items():
            note(f"{path}:\n{text}")
        assert outcome(case, disguised) == expected

    holds()
