"""Programs that grow in one way each, for every family of rules."""

import gc
import json
import time
from collections.abc import Callable
from pathlib import Path
from textwrap import dedent, indent
from typing import NamedTuple

from mllint.engine.linter import Linter
from mllint.engine.settings import Settings


class Family(NamedTuple):
    prefix: str
    """Of the codes that its programs must get, so that its rules have work to do."""
    head: str
    """Defines `x`, and whatever else the parts share."""
    part: str
    """What is repeated."""


_TORCH = """
import numpy as np
import torch
from torch import nn
net = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.1))
opt = torch.optim.Adam(net.parameters())
x = torch.ones(2, 4)
history, best = [], {}
"""
_JAX = """
import jax
import jax.numpy as jnp
config = {"rate": 0.1}
key = jax.random.key(0)
x = jnp.ones(4)
@jax.jit
def step(w):
    return w - config["rate"]
"""
FAMILIES = {
    "transforms": Family(
        "MLL2",
        _JAX,
        """
        for epoch in range(100):
            y = jax.jit(lambda w: w * 2)(x)
            y = step(y)
        """,
    ),
    "parameters": Family(
        "MLL1",
        _TORCH,
        """
        weights = net.parameters()
        for epoch in range(100):
            opt.zero_grad()
            loss = torch.tensor(net(x).sum().item(), requires_grad=True)
            loss.backward()
            nn.utils.clip_grad_norm_(weights, 1.0)
            opt.step()
        """,
    ),
    "allocation": Family(
        "MLL3",
        _TORCH,
        """
        for epoch in range(100):
            opt.zero_grad()
            loss = nn.Linear(4, 4)(net(x)).sum()
            loss.backward()
            opt.step()
            history.append(loss)
            if loss < 1:
                best["state"] = net.state_dict()
        net.load_state_dict(best["state"])
        """,
    ),
    "float64": Family(
        "MLL4",
        _TORCH,
        """
        noise = torch.from_numpy(np.random.randn(2, 4))
        print(net(x + noise), net(noise))
        """,
    ),
    "purity": Family(
        "MLL5",
        _JAX,
        """
        config["rate"] = config["rate"] * 0.5
        y = step(x) + jax.random.normal(key, (4,)) + jax.random.normal(key, (4,))
        x = step(y)
        """,
    ),
    "loop": Family(
        "MLL6",
        _TORCH,
        """
        net.train()
        for epoch in range(100):
            loss = nn.functional.mse_loss(net(x), x)
            loss.backward()
            opt.step()
            net.eval()
            with torch.no_grad():
                print(net(x))
        """,
    ),
    "numerics": Family(
        "MLL7",
        _TORCH,
        """
        scores = torch.softmax(net(x), dim=-1)
        loss = nn.functional.cross_entropy(scores, x) + torch.log(scores).mean()
        loss.backward()
        opt.step()
        opt.zero_grad()
        """,
    ),
}

Files = dict[str, str]
"""By name. The first is the one that is checked."""


def _block(code: str, depth: int = 1) -> str:
    return indent(code, "    " * depth)


def sections(head: str, part: str, count: int) -> Files:
    return {"main.py": head + part * count}


def calls(head: str, part: str, count: int) -> Files:
    return {"main.py": f"{head}def run(x):{_block(part)}" + "run(x)\n" * count}


def branches(head: str, part: str, count: int) -> Files:
    arms = "".join(f"if flags.use_{n}:{_block(part)}elif flags.stop_{n}:\n    return\n" for n in range(count))
    return {"main.py": f"{head}def run(flags):\n{_block(arms)}"}


def attributes(head: str, part: str, count: int) -> Files:
    stores = "".join(f"    self.x_{n} = x * {n}\n" for n in range(count))
    methods = "".join(f"def run_{n}(self):\n    x = self.x_{n}{_block(part)}" for n in range(count))
    return {"main.py": f"{head}class Runner:\n" + _block(f"def __init__(self):\n{stores}{methods}")}


def cells(head: str, part: str, count: int) -> Files:
    code = [{"cell_type": "code", "source": source} for source in (head, *[part] * count)]
    return {"main.ipynb": json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": code})}


def imports(head: str, part: str, count: int) -> Files:
    uses = "".join(f"from part_{n} import run_{n}\nrun_{n}(x)\n" for n in range(count))
    parts = {f"part_{n}.py": f"{head}def run_{n}(x):{_block(part)}" for n in range(count)}
    return {"main.py": head + part + uses, **parts}


Shape = Callable[[str, str, int], Files]
SHAPES: tuple[Shape, ...] = (sections, calls, branches, attributes, cells, imports)


def write(family: Family, shape: Shape, count: int, folder: Path) -> Path:
    files = shape(family.head, dedent(family.part), count)
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")
    return folder / next(iter(files))


def check(file: Path, *, preview: bool) -> tuple[float, set[str]]:
    """The CPU seconds of a cold check in this process, which leaves start-up out, and the codes that it reports."""
    gc.disable()  # as in the command
    try:
        start = time.process_time()
        result = Linter(Settings(preview=preview)).lint_file(str(file))
        return time.process_time() - start, {found.code for found in result.diagnostics}
    finally:
        gc.enable()
