"""The measurements. Each prints its times, then its ratios beside their targets."""

import asyncio
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

from benchmarks import corpus, editor
from benchmarks import growth as shapes
from benchmarks.measure import Command, compare, run
from mllint.engine.run_rules import FAILURE_CODES

SCRIPTS = Path(sysconfig.get_path("scripts"))
MLLINT = SCRIPTS / "mllint"
COLD: Command = [MLLINT, "--no-cache", "-j1"]
PARSE = "import libcst, pathlib\nfor file in pathlib.Path().rglob('*.py'): libcst.parse_module(file.read_bytes())"
# Real training code of about 300 and about 500 lines.
HOOK_FILE = "stable_baselines3/ppo/ppo.py"
EDITOR_FILE = "stable_baselines3/sac/policies.py"
PARTS = 10


class Setup(NamedTuple):
    corpus: Path
    peers_env: Path
    torchfix_env: Path
    rounds: int
    scratch: Path

    def copy(self, name: str, folder: str = "project") -> Path:
        """A copy outside any repository, whose settings and .gitignore would otherwise apply."""
        ignored = shutil.ignore_patterns(".*_cache", "__pycache__")
        return Path(shutil.copytree(corpus.fetch(name, self.corpus), self.scratch / folder, ignore=ignored))


def cold(setup: Setup) -> None:
    """Cold, one process, CPU time"""
    torchfix = _environment(setup.torchfix_env, "torchfix==0.7.0")
    for name in ("stable_baselines3", "gpytorch", "timm"):
        print(f" {name}")
        commands = _beside_flake8(setup)
        if name != "timm":  # TorchFix would take many minutes
            commands["TorchFix"] = [torchfix / "torchfix", "--select=ALL", "-j1", "."]
        commands["ruff"] = [_peers(setup) / "ruff", "check", "--isolated", "--no-cache", "."]
        if name == "stable_baselines3":
            commands["libcst parse"] = [sys.executable, "-c", PARSE]
        seconds = _cpu_seconds(commands, setup.copy(name, name), setup.rounds)
        _ratio("flake8 / mllint", seconds["flake8"] / seconds["mllint"], at_least=1.3)
        if "TorchFix" in seconds:
            _ratio("TorchFix / mllint", seconds["TorchFix"] / seconds["mllint"], at_least=12)
        for other in filter(seconds.__contains__, ("ruff", "libcst parse")):
            _ratio(f"mllint / {other}", seconds["mllint"] / seconds[other])


def large(setup: Setup) -> None:
    """All of transformers, cold, one process, CPU time and memory, one round"""
    costs = compare(_beside_flake8(setup), setup.copy("transformers"), rounds=1)
    for label, cost in costs.items():
        _row(label, f"{cost.cpu:.1f} s")
    _ratio("flake8 / mllint", costs["flake8"].cpu / costs["mllint"].cpu, at_least=1)
    peak = costs["mllint"].peak_mb
    _row("mllint's memory", f"{peak:.0f} MB", _verdict("under 500 MB", peak < 500))
    _row("internal errors", "none")  # `compare` stops at one


def cache(setup: Setup) -> None:
    """An unchanged project, CPU time, on stable-baselines3"""
    project = setup.copy("stable_baselines3")
    cached: Command = [MLLINT, "-j1", "."]
    run(cached, project)
    seconds = _cpu_seconds({"cold": [*COLD, "."], "cached": cached}, project, setup.rounds)
    _ratio("cached / cold", seconds["cached"] / seconds["cold"], at_most=0.1)
    imports = subprocess.run([sys.executable, "-X", "importtime", *cached], cwd=project, capture_output=True).stderr
    imported = re.search(rb"\| +libcst$", imports, re.MULTILINE)
    _row("cached run imports libcst", "yes" if imported else "no", _verdict("no", not imported))


def hook(setup: Setup) -> None:
    """One file of about 300 lines, cold, CPU time"""
    file = setup.copy("stable_baselines3") / HOOK_FILE
    alone = setup.scratch / "alone"
    alone.mkdir()
    commands: dict[str, Command] = {
        "import libcst": [sys.executable, "-c", "import libcst"],
        "the file alone": [MLLINT, "--no-cache", "--force-exclude", shutil.copy(file, alone)],
        "in its project": [MLLINT, "--no-cache", "--force-exclude", file],
    }
    _row(HOOK_FILE, f"{corpus.count_lines([file])} lines")
    seconds = _cpu_seconds(commands, alone, setup.rounds * 3)
    _ratio("the file alone / import libcst", seconds["the file alone"] / seconds["import libcst"], at_most=2)
    _ratio("in its project / import libcst", seconds["in its project"] / seconds["import libcst"], at_most=2)


def workers(setup: Setup) -> None:
    """One worker and two, cold, wall time and memory, on timm"""
    commands: dict[str, Command] = {jobs: [MLLINT, "--no-cache", jobs, "."] for jobs in ("-j1", "-j2")}
    costs = compare(commands, setup.copy("timm"), setup.rounds)
    for jobs, cost in costs.items():
        _row(jobs, f"{cost.wall:.3f} s")
        _row(f"{jobs}, largest process", f"{cost.peak_mb:.0f} MB", _verdict("under 300 MB", cost.peak_mb < 300))
    _ratio("-j1 / -j2", costs["-j1"].wall / costs["-j2"].wall, at_least=1.6)


def scaling(setup: Setup) -> None:
    """Ten times the files, and one file ten times as long, cold, CPU time"""
    copies = [setup.copy("stable_baselines3", f"copies/{number}") for number in range(10)]
    text = (copies[0] / EDITOR_FILE).read_text("utf-8")
    # Four repeats stand clear of start-up's noise. Each gets its own names, or it would only shadow the one before.
    defined = "|".join(re.findall(r"^(?:class|def) (\w+)", text, re.MULTILINE))
    repeats = [re.sub(rf"\b({defined})\b", rf"\g<1>{number}", text) for number in range(40)]
    for name, parts in {"start": ["import torch\n"], "short": repeats[:4], "long": repeats}.items():
        (setup.scratch / f"{name}.py").write_text("\n".join(parts), "utf-8")
    commands: dict[str, Command] = {
        "start-up": [*COLD, "start.py"],
        "1x files": [*COLD, copies[0]],
        "10x files": [*COLD, "copies"],
        "1x length": [*COLD, "short.py"],
        "10x length": [*COLD, "long.py"],
    }
    seconds = _cpu_seconds(commands, setup.scratch, setup.rounds)
    for size in ("files", "length"):
        once, tenfold = seconds[f"1x {size}"], seconds[f"10x {size}"]
        _ratio(f"10x / 1x {size}", tenfold / once, at_most=10)
        if once > (start := seconds["start-up"]):
            _ratio(f"10x / 1x {size}, less start-up", (tenfold - start) / (once - start), at_most=12)


def growth(setup: Setup) -> None:
    """Ten times the input, for each family of rules and way to grow, CPU time without start-up"""
    for name, family in shapes.FAMILIES.items():
        for shape in shapes.SHAPES:
            folder = setup.scratch / name / shape.__name__
            files = [shapes.write(family, shape, count, folder / str(count)) for count in (PARTS, 10 * PARTS)]
            for preview in (False, True):
                label = f"{name}, {shape.__name__}{', preview' * preview}"
                shapes.check(files[0], preview=preview)  # loads what the check needs
                rounds = [[shapes.check(file, preview=preview) for file in files] for _ in range(setup.rounds)]
                for _, codes in rounds[0]:
                    if not any(code.startswith(family.prefix) for code in codes) or codes.intersection(FAILURE_CODES):
                        sys.exit(f"error: {label} should get {family.prefix}xx and no failure, but got {sorted(codes)}")
                once, tenfold = (min(seconds for seconds, _ in runs) for runs in zip(*rounds, strict=True))
                _ratio(label, tenfold / once, at_most=12)


def server(setup: Setup) -> None:
    """From an edit to its diagnostics in a file of about 500 lines, wall time, no debounce"""
    file = setup.copy("stable_baselines3") / EDITOR_FILE
    answer, parse = asyncio.run(editor.time_edits(SCRIPTS / "mllint-lsp", file, setup.rounds * 10))
    _row(EDITOR_FILE, f"{corpus.count_lines([file])} lines")
    _row("mllint-lsp", f"{answer:.3f} s")
    _row("libcst parse", f"{parse:.3f} s")
    _ratio("mllint-lsp / libcst parse", answer / parse, at_most=3)


SECTIONS = {section.__name__: section for section in (cold, large, cache, hook, workers, scaling, growth, server)}


def _peers(setup: Setup) -> Path:
    return _environment(setup.peers_env, "flake8==7.5.0", "ruff==0.17.8")


def _beside_flake8(setup: Setup) -> dict[str, Command]:
    flake8 = _peers(setup) / "flake8"
    version = subprocess.run([flake8, "--version"], capture_output=True, text=True).stdout
    if re.search("mllint|torchfix", version, re.IGNORECASE):
        sys.exit(f"error: the flake8 in {setup.peers_env} has a plugin that would slow it: {version}")
    return {"mllint": [*COLD, "."], "flake8": [flake8, "--isolated", "-j1", "."]}


def _environment(folder: Path, *requirements: str) -> Path:
    """The scripts folder of a peer's virtual environment, which is made if it lacks the peer."""
    scripts = folder.absolute() / "bin"
    if not all((scripts / requirement.partition("==")[0]).exists() for requirement in requirements):
        if not (scripts / "python").exists():
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        if subprocess.run([scripts / "python", "-m", "pip", "install", "--quiet", *requirements]).returncode:
            sys.exit(f"error: pip could not install {' '.join(requirements)} in {folder}")
    return scripts


def _cpu_seconds(commands: dict[str, Command], cwd: Path, rounds: int) -> dict[str, float]:
    seconds = {label: cost.cpu for label, cost in compare(commands, cwd, rounds).items()}
    for label, cpu in seconds.items():
        _row(label, f"{cpu:.3f} s")
    return seconds


def _ratio(label: str, value: float, *, at_least: float | None = None, at_most: float | None = None) -> None:
    verdict = ""
    if at_least is not None:
        verdict = _verdict(f"at least {at_least}x", value >= at_least)
    if at_most is not None:
        verdict = _verdict(f"at most {at_most}x", value <= at_most)
    _row(label, f"{value:.2f}x", verdict)


def _verdict(target: str, met: bool) -> str:
    return f"target {target}: {'met' if met else 'MISSED'}"


def _row(label: str, value: str, note: str = "") -> None:
    print(f"  {label:<36}{value:>11}  {note}".rstrip(), flush=True)
