"""The yardstick, run on a small project with a stand-in for mllint whose findings each test chooses."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from benchmarks.yardstick import __main__ as yardstick
from benchmarks.yardstick import revisions, scoring, sets, trees
from benchmarks.yardstick.git import git
from benchmarks.yardstick.linting import Job, Linter
from benchmarks.yardstick.sets import Bug, Finding, Label, Place, Project

ROOT = Path(__file__).parent.parent
STAND_IN = """
import json, os, sys, time
import mllint_rules
if "--help" in sys.argv:
    sys.exit(print(mllint_rules.HELP))
with open(os.environ["CALLS"], "a") as calls:
    print(*sys.argv[1:], file=calls)
time.sleep(mllint_rules.SLEEP)
print(json.dumps(mllint_rules.FINDINGS))
"""
LABELS = (
    "source\tplace\tcode\tseverity\tlabel\tcluster\trelated\n"
    "team/net\ttrain.py:1\tMLL601\terror\ttrue\tloop\t\n"
    "team/net\ttrain.py:2\tMLL507\terror\tfalse\tkeys\t\n"
    "team/net\tdemo.ipynb#cell2:3\tMLL507\terror\tfalse\tkeys\t\n"
)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder):
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Add")
    return git(folder, "rev-parse", "HEAD").decode().strip()


def item(code, place, severity="error", related=()):
    def located(text):
        return Place.parse(text)._asdict() | {"column": 1, "message": "why"}

    return located(place) | {"code": code, "severity": severity, "related": [located(one) for one in related]}


RELEASED = [item("MLL601", "train.py:1"), item("MLL507", "train.py:2"), item("MLL507", "demo.ipynb#cell2:3")]


class Bench:
    def __init__(self, folder, capsys):
        self.folder, self.capsys = folder, capsys
        self.clone = folder / "clones/team/net"
        write(self.clone, {"train.py": "x = 1\n", "conf/a.yaml": "", "requirements.txt": "", "data.csv": ""})
        self.commit = commit(self.clone)
        write(folder / "set", {"projects.txt": f"team/net {self.commit[:7]}\n", "findings.tsv": LABELS})
        pyproject = (ROOT / "pyproject.toml").read_text()
        write(folder / "tool", {"pyproject.toml": pyproject, "mllint/__init__.py": "", "mllint/__main__.py": STAND_IN})
        self.reports(RELEASED)
        commit(folder / "tool")

    def reports(self, findings, sleep=0, help=""):
        write(self.folder / "tool", {"rules/__init__.py": f"FINDINGS, SLEEP, HELP = {(findings, sleep, help)!r}"})

    def run(self, *flags):
        places = [f"--{name}={self.folder / name}" for name in ("set", "clones", "corpus")]
        code = yardstick.main([*places, *flags])
        return code, " ".join("".join(self.capsys.readouterr()).split())

    @property
    def calls(self):
        return (self.folder / "calls").read_text().splitlines()


@pytest.fixture
def bench(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(yardstick, "REPOSITORY", tmp_path / "tool")
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    return Bench(tmp_path, capsys)


def test_findings_that_came_and_went_are_printed_and_scored(bench):
    bench.reports([*RELEASED[:2], item("MLL702", "train.py:9", "warning")])
    code, out = bench.run("--same")
    assert code == 1
    assert "Went (1) [false: keys] MLL507 error team/net demo.ipynb#cell2:3" in out
    assert "Came (1) MLL702 warning team/net train.py:9 why" in out
    assert "all 1/1 - 1/2 1/1 - 1/1" in out
    assert "50% true (precision), 50% false of 2" in out
    assert bench.run()[0] == 0


def test_a_pure_move_is_the_same_but_a_new_message_is_not(bench):
    bench.reports(RELEASED[::-1])
    assert bench.run("--same")[0] == 0
    bench.reports([RELEASED[0] | {"message": "other"}, *RELEASED[1:]])
    code, out = bench.run("--same")
    assert code == 1
    assert "message was: why" in out


def test_a_finding_that_became_a_note_leaves_the_errors(bench):
    bench.reports([RELEASED[0], item("MLL507", "train.py:2", "note")])
    out = bench.run()[1]
    assert "all 1/1 - 0/2" in out
    assert "and from errors and warnings 0 0 1" in out


def test_a_label_follows_its_finding_to_a_place_that_only_the_base_relates(bench):
    bench.reports([item("MLL601", "train.py:1", related=["model.py:7"])])
    commit(bench.folder / "tool")
    bench.reports([item("MLL601", "model.py:7")])
    assert "all 1/1 - 0/2" in bench.run()[1]


def test_a_whole_run_of_the_base_serves_narrower_ones(bench):
    bench.run()
    bench.reports(RELEASED[:1])
    assert bench.run("--same", "--labelled", "--rules=MLL6")[0] == 0
    [_, narrow] = bench.calls
    assert narrow.endswith("--select=MLL6,MLL903 -- train.py")


def test_preview_reaches_only_a_revision_that_has_it(bench):
    bench.reports(RELEASED, help="--preview")
    bench.run("--preview")
    assert ["--preview" in call for call in bench.calls] == [False, True]


def test_a_timeout_and_a_crash_are_shown(bench):
    bench.reports([item("MLL903", "train.py:1")])
    assert "Crashes (1) MLL903" in bench.run()[1]
    bench.reports(RELEASED, sleep=60)
    code, out = bench.run("--timeout=0.1")
    assert code == 2
    assert "working tree did not finish in 0.1 s" in out


def test_unlabelled_findings_load_once_they_are_labelled(bench):
    bench.reports([*RELEASED, item("MLL702", "训练 a.py:9", related=["b.py:1"]) | {"message": 'a\t"b"'}])
    file = bench.folder / "new.tsv"
    bench.run(f"--unlabelled={file}")
    shutil.copy(file, bench.folder / "set/findings.tsv")
    assert "findings.tsv:2: the cluster is empty" in bench.run()[1]
    (bench.folder / "set/findings.tsv").write_bytes(file.read_bytes().replace(b"error\t\t", b"error\tTRUE\tlog"))
    finding = Finding("team/net", Place("训练 a.py", None, 9), "MLL702", "error", (Place("b.py", None, 1),))
    assert sets.load(bench.folder / "set").labels == [Label(finding, "true", "log")]


def test_bugs_are_scored(bench):
    header = "source\tbuggy_commit\tlinted_paths\tplace\tlast\tcode\tknowable\tcallers\n"
    rows = [f"team/net\t{bench.commit}\t.\ttrain.py:1\t4\t{code}\tyes\t\n" for code in ("MLL601", "MLL102")]
    write(bench.folder / "set", {"bugs.tsv": header + "".join(rows)})
    bench.reports([*RELEASED, item("MLL102", "train.py:4")])
    code, out = bench.run("--bugs", "--same")
    assert code == 1
    assert "knowable 2 of 2 (base: 1) knowable, founding kinds 1 of 1 (base: 0)" in out


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--only=a/b", "no set lists a/b"), ("nowhere", "nowhere"), ("--bugs", "nothing to lint")],
)
def test_bad_input_is_named(bench, flag, cause):
    code, out = bench.run(flag)
    assert code == 2
    assert cause in out


def test_code_comes_from_a_url_or_a_bare_clone_at_its_commit(bench):
    write(bench.clone, {"train.py": "later\n"})
    commit(bench.clone)
    git(bench.folder, "clone", "-q", "--bare", str(bench.clone), "bare/team+net")
    for source, clones in ((bench.clone.as_uri(), None), ("team/net", bench.folder / "bare")):
        tree = trees.tree(Project(source, bench.commit), bench.folder / "corpus", clones)
        assert sorted(file.name for file in tree.rglob("*.*")) == ["a.yaml", "requirements.txt", "train.py"]
        assert (tree / "train.py").read_text() == "x = 1\n"


def test_code_comes_from_a_wheel(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "net-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("net.py", "x = 1\n")
        wheel.writestr("net-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: net\nVersion: 1.0\n")
        wheel.writestr("net-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    assert (trees.tree(Project("net==1.0"), tmp_path, None) / "net.py").read_text() == "x = 1\n"


def test_the_real_linter_runs_with_the_rules_of_the_revision(bench):
    tool = bench.folder / "real"
    for name in ("mllint", "rules"):
        shutil.copytree(ROOT / name, tool / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tool)
    [rule] = [file for file in (tool / "rules").rglob("*.py") if '"MLL606"' in file.read_text()]
    rule.write_text(rule.read_text().replace("MLL606", "MLL699"))
    commit(tool)
    write(bench.clone, {"train.py": "import torch\nx = torch.zeros(3)\nx.to('cuda')\nprint(x)\n"})
    job = Job(Project("team/net", commit(bench.clone)), ("MLL6",))
    linter = Linter(bench.folder / "corpus", bench.folder / "clones", preview=False, timeout=600)
    findings = linter.findings(revisions.install(tool, "HEAD", linter.folder), job)
    assert [(found.code, str(found.place)) for found in findings] == [("MLL699", "train.py:3")], json.dumps(findings)


def finding(place, *related, code="MLL401"):
    return Finding("team/net", Place.parse(place), code, "error", tuple(map(Place.parse, related)))


@pytest.mark.parametrize(
    ("old", "new", "matches"),
    [
        (finding("main.py:1"), finding("model.py:5", "main.py:1"), True),
        (finding("main.py:1", "model.py:5"), finding("model.py:5"), True),
        (finding("main.py:1", "data.py:2"), finding("model.py:5", "data.py:2"), False),
        (finding("main.py:1"), finding("main.py:1", code="MLL402"), False),
        (finding("a.ipynb#cell1:1"), finding("a.ipynb#cell2:1"), False),
    ],
)
def test_a_moved_finding_keeps_its_label(old, new, matches):
    assert bool(scoring.score([Label(old, "true", "one")], [new]).kept) == matches


def test_a_moved_finding_does_not_take_the_label_of_one_that_stayed():
    stayed, other = finding("a.py:1"), finding("a.py:2", "a.py:1")
    assert scoring.score([Label(stayed, "true", "one")], [other, stayed]).unlabelled == [other]


def test_a_bug_is_found_by_its_code_within_its_lines():
    bug = Bug(Project("team/net"), Place("a.py", None, 3), 5, "MLL401", knowable=True)
    assert scoring.is_found(bug, [finding("b.py:1", "a.py:5")])
    misses = [finding("a.py:2"), finding("a.py:6"), finding("b.py:4"), finding("a.py:4", code="MLL402")]
    assert not scoring.is_found(bug, misses)


@pytest.mark.parametrize("folder", sorted(sets.DEFAULT_FOLDER.glob("*/")), ids=lambda folder: folder.name)
def test_the_stored_sets_load(folder):
    stored = sets.load(folder)
    assert stored.projects or stored.bugs
