"""Write docs/rules from the rules' docstrings: `python scripts/rule_docs.py`."""

import inspect
import re
from itertools import groupby
from pathlib import Path

from mllint.engine.registry import all_rules
from mllint.engine.rule import Rule
from mllint.report.explain import standing

FOLDER = Path(__file__).parent.parent / "docs" / "rules"
NOTICE = "<!-- Written by scripts/rule_docs.py from the rules' docstrings. Edit those. -->"
FAMILIES = {
    "MLL1": "Parameters in a loss",
    "MLL2": "Transforms and recompilation",
    "MLL3": "Allocation and ownership",
    "MLL4": "Precision",
    "MLL5": "Globals and purity",
    "MLL6": "The training loop",
    "MLL7": "Numerics",
    "MLL80": "Distributed training",
    "MLL82": "Hugging Face",
    "MLL83": "Data",
    "MLL9": "The run itself",
}
INTRODUCTION = """\
# Rules

`mllint --explain CODE` prints a rule's page in the terminal. A rule is on by default unless it is marked opt-in or
preview. A rule stays in preview until its precision on unseen code is known: `--preview` turns on all such rules, and
`--extend-select CODE` one.

| Severity | Meaning |
|---|---|
| error | The program crashes, or silently computes or learns the wrong thing. |
| warning | A real cost, such as recompiling or leaking memory, or NaN on some inputs. |
| note | A small cost or a latent hazard. |

A **safe** fix leaves the computed values as they were, or mends code that could only crash; `--fix` applies it. An
**unsafe** fix can change what is computed, and also needs `--unsafe-fixes`. A fix is offered only where the conditions
on the rule's page hold."""


def own_rules() -> list[Rule]:
    """Without those of any rule pack that is installed beside mllint."""
    return [rule for rule in all_rules() if rule.check.__module__.partition(".")[0] in ("mllint", "mllint_rules")]


def paragraph(rule: Rule, label: str) -> str:
    """The text that follows `label:` in the docstring, on one line; empty if there is none."""
    found = re.search(rf"^{label}:(.*?)(?:\n\n|\Z)", inspect.cleandoc(rule.doc), re.MULTILINE | re.DOTALL)
    return " ".join(found[1].split()) if found else ""


def example(rule: Rule, label: str) -> str | None:
    """The program that follows `Bad:` or `Good:`."""
    found = re.search(rf"^{label}:\s*```python\n(.*?)^```", inspect.cleandoc(rule.doc), re.MULTILINE | re.DOTALL)
    return found[1] if found else None


def fix_safeties(rule: Rule) -> list[str]:
    text = paragraph(rule, "Fix").lower()
    if text.startswith("none"):
        return ["none"]
    return [safety for safety in ("safe", "unsafe") if re.search(rf"\b{safety}\b", text)]


def summary(rule: Rule) -> str:
    return " ".join(inspect.cleandoc(rule.doc).partition("\n\n")[0].split())


def rule_page(rule: Rule) -> str:
    def heading(label: re.Match[str]) -> str:
        return f"## {label[1]}\n\n{label[2].upper()}"

    body = re.sub(r"^(Bad|Good|Not reported|Fix):\s*(\S)", heading, inspect.cleandoc(rule.doc), flags=re.MULTILINE)
    enabled = "on by default" if rule.default else f"opt-in, with `--extend-select {rule.code}`"
    if rule.preview and rule.default:
        enabled = f"in preview, with `--preview` or `--extend-select {rule.code}`"
    return f"{NOTICE}\n\n# {rule.code} {rule.name}\n\nSeverity: {rule.severity}; {enabled}.\n\n{body}\n"


def family_of(rule: Rule) -> str:
    return next(prefix for prefix in FAMILIES if rule.code.startswith(prefix))


def index_page(rules: list[Rule]) -> str:
    lines = [NOTICE, "", INTRODUCTION]
    for prefix, family in groupby(rules, key=family_of):
        lines += ["", f"## {prefix}: {FAMILIES[prefix]}", ""]
        lines += ["| Code | Name | Severity | Fix | Reports |", "|---|---|---|---|---|"]
        for rule in family:
            fix, reports = " or ".join(fix_safeties(rule)), summary(rule).replace("|", "\\|")
            lines.append(f"| [{rule.code}]({rule.code}.md) | {rule.name} | {standing(rule)} | {fix} | {reports} |")
    return "\n".join(lines) + "\n"


def pages() -> dict[str, str]:
    rules = own_rules()
    return {"README.md": index_page(rules), **{f"{rule.code}.md": rule_page(rule) for rule in rules}}


def main() -> None:
    wanted = pages()
    FOLDER.mkdir(parents=True, exist_ok=True)
    for file in FOLDER.glob("*.md"):
        if file.name not in wanted and file.read_text("utf-8").startswith(NOTICE):
            file.unlink()
    for name, text in wanted.items():
        (FOLDER / name).write_text(text, "utf-8", newline="\n")
    print(f"wrote {len(wanted)} pages to {FOLDER}")


if __name__ == "__main__":
    main()
