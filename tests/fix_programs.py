"""Programs that try to break a fix: written ones with the verdict that each must get, and generated ones.

In codemods/programs, `=== CODE verdict: title` starts a program and `--- name.py` another file of it. Its first file is
main.py, and each file gets the imports of the customary names that it uses.
"""

import random
import re
import textwrap
from itertools import product
from pathlib import Path
from typing import NamedTuple

from mllint.engine.linter import Linter
from mllint.engine.settings import Settings

_IMPORTS = {
    "copy": "import copy",
    "F": "import torch.nn.functional as F",
    "functools": "import functools",
    "jax": "import jax",
    "jnp": "import jax.numpy as jnp",
    "keras": "import keras",
    "nn": "from torch import nn",
    "nnx": "from flax import nnx",
    "np": "import numpy as np",
    "optax": "import optax",
    "tf": "import tensorflow as tf",
    "torch": "import torch",
}


class Program(NamedTuple):
    title: str
    code: str
    files: dict
    verdict: str = ""
    """"safe", "unsafe" or "none": the best that a finding of `code` gets."""

    def write(self, folder):
        for name, text in self.files.items():
            (folder / name).write_text(text, encoding="utf-8")

    def findings(self, folder):
        linter = Linter(Settings())
        results = (linter.lint_text(text, str(folder / name)) for name, text in self.files.items())
        return [found for result in results for found in result.diagnostics]

    def fixed(self, folder, *, unsafe):
        """The program must have been written to `folder`, where its importers are looked for."""
        linter = Linter(Settings(select=(self.code,)))
        texts = {
            name: linter.fix_text(text, str(folder / name), unsafe=unsafe).text for name, text in self.files.items()
        }
        return self._replace(files=texts)


def _with_imports(text):
    used = (name for name in _IMPORTS if re.search(rf"(?<![\w.]){name}\.", text) and f"import {name}" not in text)
    return "".join(f"{_IMPORTS[name]}\n" for name in used) + text.strip("\n") + "\n"


def _program(title, code, text, verdict=""):
    first, *rest = re.split(r"(?m)^--- (\S+)\n", text)
    files = {"main.py": first, **dict(zip(rest[::2], rest[1::2], strict=True))}
    return Program(title, code, {name: _with_imports(text) for name, text in files.items()}, verdict)


def written():
    for file in sorted(Path(__file__).with_name("codemods").glob("programs/*.txt")):
        parts = re.split(r"(?m)^=== (MLL\d+) (\w+): (.*)\n", file.read_text("utf-8"))[1:]
        for code, verdict, title, text in zip(*(parts[start::4] for start in range(4)), strict=True):
            yield _program(f"{code} {title}", code, text, verdict)


# A transform is rebuilt around a value. Each holder gives its set-up, how the value is read, and ways to change it.
_HOLDERS = [
    ("rate = 1.0\ndef decay():\n    global rate\n    rate /= 2", "rate", ["decay()", "(lambda: decay())()"]),
    (
        "class Rate:\n    now = 1.0\n    def decay(self):\n        self.now /= 2\n    def __call__(self):\n"
        "        return self.now\nrate = Rate()\nalias = rate\nhooks = [rate.decay]",
        "rate.now",
        [
            "rate.decay()",
            "alias.now += 1",
            "Rate.now += 1",
            "hooks[0]()",
            "setattr(alias, 'now', x)",
            "vars(rate)['now'] = x",
        ],
    ),
    (
        "conf = {'sgd': {'rate': 1.0}}\nsgd = conf['sgd']\ndef tune(part):\n    part['rate'] += 1",
        "conf['sgd']['rate']",
        ["sgd['rate'] = x", "sgd.update(rate=x)", "tune(sgd)", "conf['sgd'] = {'rate': x}"],
    ),
    ("rates = [1.0]\nalias = rates", "sum(rates)", ["alias.append(x)", "alias += [x]", "rates[0] = x"]),
    (
        "table = np.ones(2, 'float32')\nview = table[:1]",
        "table.sum()",
        ["view[0] = x", "view *= 2", "table.fill(x)", "np.add(table, 1, out=table)", "np.copyto(table, x)"],
    ),
]
_TRANSFORMS = [
    "out.append(float(jax.jit(lambda w: w * {read})(x)))",
    "@jax.jit\ndef step(w):\n    return w * {read}\nout.append(float(step(x)))",
    "step = jax.jit(functools.partial(jnp.multiply, {read}))\nout.append(float(step(x)))",
    "out.append(float(jax.grad(functools.partial(lambda k, w: k * w, {read}))(x)))",
    "out.append(float(jax.grad(lambda w: w * {read})(x)))",
]
_GUARDS = ["{}", "{}", "if x > 1:\n    {}", "try:\n    {}\nexcept ValueError:\n    pass"]
_PLACES = [
    ("MLL201", "out = []\nfor x in map(float, range({turns})):\n    {change}\n    {form}\nprint(out)"),
    (
        "MLL201",
        "def train(xs):\n    out = []\n    for x in xs:\n        {form}\n        {change}\n    return out\n"
        "print(train([]), train([float(i) for i in range({turns})]))",
    ),
    (
        "MLL202",
        "def update(x):\n    {form}\nout = []\nfor x in map(float, range({turns})):\n    update(x)\n    {change}\n"
        "print(out)",
    ),
]

# float64 enters a layer.
_SOURCES = ["torch.from_numpy(np.ones((2, 3)))", "torch.tensor(np.linspace(0, 1, 6).reshape(2, 3))"]
_RUNS = [
    "print(score({model}).dtype)",
    "try:\n    print(score({model}).dtype)\nexcept RuntimeError:\n    print('refused')",
    "import contextlib\nwith contextlib.suppress(RuntimeError):\n    print(score({model}).dtype)",
    "print(score(Net().double()).dtype)\nif __name__ == 'other':\n    score({model})",
]
_MODELS = ["Net()", "Wide()", "Net().to(torch.float64)", "widen(Net())"]
_CAST = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 1)
    def forward(self, x):
        return self.head(x)
def score(net):
    return net({source})
"""
_WIDENERS = {
    "Wide()": "class Wide(Net):\n    def __init__(self):\n        super().__init__()\n        self.double()\n",
    "widen(Net())": "def widen(net):\n    return getattr(net, 'dou' + 'ble')()\n",
}

# A module keeps its layers in a plain container.
_CONTAINERS = {
    "[nn.Linear(2, 2) for _ in range(2)]": [
        "self.parts[0]",
        "(self.parts + [])[0]",
        "self.parts.copy()[0]",
        "self.parts[::-1][0]",
    ],
    "nn.Linear(2, 2), nn.Linear(2, 2)": [
        "self.parts[-1]",
        "self.parts[self.parts.index(self.parts[0])]",
        "[*self.parts][0]",
    ],
    "{'a': nn.Linear(2, 2)}": [
        "self.parts['a']",
        "self.parts.get('a')",
        "{**self.parts}['a']",
        "self.parts.setdefault('a', None)",
    ],
    "{'a': nn.Linear(2, 2), 'train': nn.Linear(2, 2)}": ["self.parts['train']"],
    "{i: nn.Linear(2, 2) for i in range(2)}": ["self.parts[1]"],
}
_OWNER = (
    "class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n        self.parts = {container}\n"
)
_FORWARD = "    def forward(self, x):\n        return {use}(x)\n"
_USERS = [
    _OWNER + _FORWARD + "print(Net()(torch.ones(2)).shape)",
    _OWNER + "class Heir(Net):\n" + _FORWARD + "print(Heir()(torch.ones(2)).shape)",
    "from lib import Net\nclass Heir(Net):\n" + _FORWARD + "print(Heir()(torch.ones(2)).shape)\n--- lib.py\n" + _OWNER,
]


def _filled(template, **parts):
    """Each part takes the indent of the line that it starts on."""
    for name, part in parts.items():
        pattern = rf"(?m)^( *)(.*?)\{{{name}\}}"
        template = re.sub(pattern, lambda m, part=part: m[1] + m[2] + textwrap.indent(part, m[1]).lstrip(), template)
    return template


def _hoist(rng):
    (setup, read, changes), (code, place) = rng.choice(_HOLDERS), rng.choice(_PLACES)
    form = rng.choice(_TRANSFORMS)
    code = "MLL203" if "grad" in form else code
    form = _filled(rng.choice(_GUARDS).replace("{}", "{form}"), form=form.format(read=read))
    change = rng.choice(changes) if rng.random() < 0.65 else "pass"
    if "def train" in place:
        change = change.replace("alias += [x]", "alias.extend([x])").replace("view *= 2", "view[:] *= 2")
    return code, f"{setup}\n" + _filled(place, form=form, change=change, turns="5")


def _cast(rng):
    model = rng.choice(_MODELS)
    library, run = (
        _CAST.format(source=rng.choice(_SOURCES)),
        _WIDENERS.get(model, "") + rng.choice(_RUNS).format(model=model),
    )
    if rng.random() < 0.3:
        return "MLL401", f"from lib import *\n{run}\n--- lib.py\n{library}def demo():\n    return score(Net())\n"
    return "MLL401", library + run


def generated(seed, count):
    """`count` hoists, half as many casts, and a choice of the containers, each in surroundings drawn by `seed`."""
    rng = random.Random(seed)
    drawn = [_hoist(rng) for _ in range(count)] + [_cast(rng) for _ in range(count // 2)]
    for container, uses in _CONTAINERS.items():
        drawn += [("MLL304", rng.choice(_USERS).format(container=container, use=use)) for use, _ in product(uses, "ab")]
    return [_program(f"{code} {seed}-{index}", code, text) for index, (code, text) in enumerate(dict.fromkeys(drawn))]
