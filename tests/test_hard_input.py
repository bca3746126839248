"""Programs that are hard on the analysis. Each holds one real mistake, which must be found, with no internal error."""

import re
import subprocess
import sys
from textwrap import dedent, indent

import pytest

from mllint import lint_paths, lint_source
from mllint.domain import operations
from mllint.interpreter import standard_library
from mllint.libraries import catalogue, hooks
from tests.marks import marks_in, missed, unexpected

IMPORTS = """\
import functools
import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import nn
"""
MISTAKE = """
def last_resort():
    nn.Linear(2, 2)(torch.from_numpy(np.zeros((1, 2))))  # expect: MLL401
"""
# Unlike the other, this stays a mistake whatever the program has done to the default dtype.
LOCAL_MISTAKE = """
def last_resort():
    ones = torch.ones(2)
    ones.to("cuda")  # expect: MLL606
    return ones
"""
FLOAT64_SOURCE = "import numpy as np\nimport torch\n\ndef load():\n    return torch.from_numpy(np.zeros((1, 2)))\n"
USE_OF_LOAD = "from torch import nn\nnn.Linear(2, 2)(load())  # expect: MLL401\n"


def assert_as_marked(marks, findings):
    assert not unexpected(marks, findings)
    assert not missed(marks, findings)


@pytest.fixture
def lint(tmp_path):
    return lambda text: lint_source(text, tmp_path / "program.py", isolated=True)


@pytest.fixture
def check(lint):
    """The findings of a program, with a mistake after it, are those that are marked."""

    def run(program):
        text = IMPORTS + dedent(program) + "\n" + MISTAKE
        assert_as_marked(marks_in("program.py", text), lint(text))

    return run


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def check_project(folder, files):
    write(folder, files)
    assert_as_marked(marks_in("main.py", files["main.py"]), lint_paths(folder, isolated=True))


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table.keys())


IMPORT_GRAPHS = {
    "cycle": {
        "main.py": "from a import load\n" + USE_OF_LOAD,
        "a.py": "import main\nfrom b import load\n",
        "b.py": "import a\n" + FLOAT64_SOURCE,
    },
    "self-import": {"main.py": "import main\nfrom main import *\n" + FLOAT64_SOURCE + "main.load()\n" + USE_OF_LOAD},
    "name-that-nobody-defines": {
        "main.py": IMPORTS + "from a import ghost\nfrom main import echo\nghost(echo).backward()\n" + MISTAKE,
        "a.py": "from b import ghost\n",
        "b.py": "from a import ghost\n",
    },
    "values-defined-by-each-other": {
        "main.py": IMPORTS + "import a\nnn.Linear(2, 2)(a.x)\n" + MISTAKE,
        "a.py": "import b\nx = b.y + 1\n",
        "b.py": "import a\ny = a.x * 2\n",
    },
    "bases-defined-by-each-other": {
        "main.py": IMPORTS + "from a import A\nA()(torch.ones(1)).missing\n" + MISTAKE,
        "a.py": "import torch\nfrom b import B\nclass A(B): pass\n",
        "b.py": "import torch\nfrom a import A\nclass B(A): pass\n",
    },
    "star-cycle": {
        "main.py": "from a import *\nghost()\n" + USE_OF_LOAD,
        "a.py": "from c import *\nfrom b import *\n",
        "b.py": "from a import *\nfrom main import *\n",
        "c.py": "from b import *\n" + FLOAT64_SOURCE,
    },
    "everything-stars-everything": {
        "main.py": "from m0 import *\nghost()\n" + USE_OF_LOAD,
        **{f"m{i}.py": "".join(f"from m{j} import *\n" for j in range(21)) for i in range(20)},
        "m20.py": FLOAT64_SOURCE,
    },
    "package-imports-itself": {
        "main.py": "from pack import load\n" + USE_OF_LOAD,
        "pack/__init__.py": "import pack\nfrom . import *\nfrom . import data, ghost\nfrom .data import *\n",
        "pack/data.py": "from . import data\nfrom .. import *\nfrom .... import above\n" + FLOAT64_SOURCE,
    },
    "long-chain-of-re-exports": {
        "main.py": "from m0 import load\n" + USE_OF_LOAD,
        **{f"m{i}.py": f"from m{i + 1} import load\n" for i in range(30)},
        "m30.py": FLOAT64_SOURCE,
    },
}  # fmt: skip


@cases(IMPORT_GRAPHS)
def test_import_graph(tmp_path, case):
    check_project(tmp_path, case)


COMPUTED_EXPORTS = {
    "sum": "__all__ = ['other'] + [NAME]",
    "sum-of-names": "first = ['other']\nsecond = [NAME]\n__all__ = first + second",
    "augmented": "__all__ = ['other']\n__all__ += [NAME]",
    "unpacked": "first = (NAME,)\n__all__ = [*first, 'other']",
    "through-a-constant": "chosen = NAME\n__all__ = (chosen,)",
    "rebound": "__all__ = ['load', 'other']\n__all__ = [NAME]",
}
UNCERTAIN_EXPORTS = {
    "appended": "__all__ = ['other']\n__all__.append('load')",
    "computed-then-extended": "__all__ = ['other'] + []\n__all__.extend(['load'])",
    "comprehension": "__all__ = [name for name in dir() if not name.startswith('_')]",
    "either-branch": "import sys\nif sys.argv:\n    __all__ = ['load']\nelse:\n    __all__ = ['other']",
    "self-referential": "def names():\n    return names() + __all__\n__all__ = names()",
    "newer-syntax": "type Names[T] = list[T]\n__all__ = ['other'] + ['load']",
}


@cases(COMPUTED_EXPORTS)
def test_computed_all_decides_what_a_star_import_gives(tmp_path, case):
    for exported, use in (("load", USE_OF_LOAD), ("other", USE_OF_LOAD.replace("# expect: MLL401", ""))):
        library = f"{FLOAT64_SOURCE}other = 1\n{case.replace('NAME', repr(exported))}\n"
        check_project(tmp_path / exported, {"main.py": "from library import *\n" + use, "library.py": library})


@cases(UNCERTAIN_EXPORTS)
def test_uncertain_all_may_hold_any_name(tmp_path, case):
    library = f"{FLOAT64_SOURCE}other = 1\n{case}\n"
    check_project(tmp_path, {"main.py": "from library import *\n" + USE_OF_LOAD, "library.py": library})


def test_project_code_is_never_run(tmp_path):
    """astroid imports `gi` and modules with standard names to inspect them, if it is allowed to."""
    project, trace = tmp_path / "project", tmp_path / "was-run"
    leave_trace = f"open({str(trace)!r}, 'a').write(__name__)\nnames = ['load']\n"
    packages = ["gi", "gi.repository", "colorsys", "curses", "sqlite3", "six", "ordinary"]
    files = {f"{name.replace('.', '/')}/__init__.py": leave_trace for name in packages}
    for number, name in enumerate(packages):
        exports = f"import {name}\nfrom {name} import names\n__all__ = names + {name}.names\n"
        files[f"library{number}.py"] = leave_trace + FLOAT64_SOURCE + exports
        files[f"main{number}.py"] = f"from library{number} import *\n" + USE_OF_LOAD
    write(project, files)
    # A new process, with the project first on its path, as under `python -m mllint`.
    script = (
        "import sys, mllint; sys.path.insert(0, '.'); codes = [d.code for d in mllint.lint_paths('.', isolated=True)];"
        "print(*codes, 'astroid' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-P", "-c", script], cwd=project, capture_output=True, text=True)
    assert result.stdout.split() == ["MLL401"] * len(packages) + ["True"], result.stderr
    assert not trace.exists()
    assert not list(project.rglob("__pycache__"))


CIRCLES = {
    "recursive-function": """
        def walk(x, depth):
            return x if depth == 0 else walk(walk(x, depth - 1), depth - 1) + walk(x, depth - 2)
        walk(torch.ones(2), 9).sum().backward()
    """,
    "mutual-recursion-under-jit": """
        def ping(x): return pong(x) + pong(x)
        def pong(x): return ping(x) * ping(x)
        compiled = jax.jit(jax.grad(ping))
        for _ in range(3):
            compiled(jnp.ones(()))
    """,
    "step-that-jits-itself": """
        import objax
        model = objax.nn.Linear(3, 1)
        def step(x):
            objax.Jit(step, model.vars())
            return x
        compiled = objax.Jit(step, model.vars())
        for _ in range(3):
            compiled(jnp.ones(3))
    """,
    "function-applied-to-itself": "(lambda f: f(f))(lambda f: f(f))",
    "fresh-closure-at-each-level": """
        def deeper(f):
            return deeper(lambda x: f(f(x)))(f)
        deeper(torch.relu)
    """,
    "decorated-by-itself": """
        def wrap(f): return wrap(f)
        @wrap
        def wrap(f): return wrap
        wrap(wrap)(wrap)
    """,
    "partial-of-itself": """
        f = torch.relu
        while input():
            f = functools.partial(f, f)
        f(f)
    """,
    "recursive-generator": """
        def leaves(module):
            for child in module.children():
                yield from leaves(child)
            yield from leaves(module)
        torch.optim.Adam(leaves(nn.Linear(1, 1)))
    """,
    "module-builds-itself": """
        class Node(nn.Module):
            def __init__(self, depth):
                super().__init__()
                self.left, self.right = Node(depth - 1), Node(depth - 1)
            def forward(self, x):
                return self.left(x) + self.right(self(x))
        Node(5)(torch.ones(1))
    """,
    "modules-hold-each-other": """
        class Half(nn.Module):
            def forward(self, x):
                return self.other(self.me(x))
        a, b = Half(), Half()
        a.other, b.other, a.me = b, a, a
        optimizer = torch.optim.Adam(a.parameters())
        for _ in range(3):
            a.train()
            optimizer.zero_grad()
            a(torch.ones(1)).sum().backward()
            optimizer.step()
            b.double().eval()
    """,
    "sequential-holds-itself": """
        net = nn.Sequential(nn.Linear(2, 2))
        net.append(net)
        net.add_module("again", net)
        nn.functional.cross_entropy(net(torch.ones(1, 2)), torch.tensor([0])).backward()
    """,
    "class-is-its-own-base": """
        def make():
            return First().go(), Second.go, Third()()
        class First(Second):
            def go(self): return super().go()
        class Second(First, nn.Module):
            def go(self): return super().go()
        class Third(Third): pass
        make()
    """,
    "recursive-special-methods": """
        class Mirror(nn.Module):
            @property
            def a(self): return self.b
            @property
            def b(self): return self.a
            @a.setter
            def a(self, value): self.a = value
            def __getattr__(self, name): return getattr(self, name)
            def __getitem__(self, key): return self[key]
            def __iter__(self): return iter(self)
            def __enter__(self):
                with self: return self
            def __add__(self, other): return other + self
            def __call__(self): return self()
        with Mirror() as mirror:
            for item in mirror:
                mirror.a = mirror.b + mirror[0] + mirror.c + mirror() + (mirror + mirror)
    """,
    "call-attribute-is-the-object": """
        class Loop(nn.Module):
            def __init__(self):
                super().__init__()
                self.forward = self.__call__ = self
        Loop()(torch.ones(1))
    """,
    "annotations-in-a-circle": """
        A = list["B"]
        B = dict[str, A]
        C = "C"
        class Link:
            next: "Link"
        def follow(a: A, b: "B", c: C, link: Link):
            return torch.cat([a[0][""][0], b, c, link.next.next.next])
    """,
    "dataset-wraps-itself": """
        class Rows(torch.utils.data.Dataset):
            def __getitem__(self, i): return self.inner[i], next(iter(self.loader))
        rows = Rows()
        rows.inner, rows.loader = rows, torch.utils.data.DataLoader(rows, num_workers=2)
        for x, y in rows.loader:
            nn.Linear(1, 1)(x)
    """,
}


@cases(CIRCLES)
def test_circular_program(check, case):
    check(case)


SELF_CONTAINING = {
    "list": "x = [torch.ones(1)]\nx.append(x)\nx += x\nx.extend(x)",
    "only-itself": "x = [None]\nx[0] = x",
    "dict": "x = {'w': jnp.ones(1)}\nx['x'] = x\nx.update(x)",
    "two-lists": "x, y = [], []\nx.append(y)\ny.append((x, y))",
    "attribute": "class Box: pass\nx = Box()\nx.x = x\nx.all = [x, x.x]",
    "grown-in-a-loop": "x = ()\nwhile input():\n    x = (x, [x], {'x': x})",
    "doubled-40-times": "x = [torch.ones(1)]\n" + "x = [x, x]\n" * 40,
    "concatenated-40-times": "x = [torch.ones(1)]\n" + "x = x + x\nx = [*x, *x]\n" * 20,
    "repeated-a-billion-times": "x = [torch.ones(1)] * 10**9 * 1000000000",
}
USES_OF_X = """
import copy
torch.tensor(x), np.array(x), torch.cat(x), jnp.stack(x), sum(x), copy.deepcopy(x), x[0][0], x.x.x, print(*x, **x)
jax.tree.map(lambda leaf: leaf * 2, x), jax.tree.leaves(x), nn.Sequential(*x)(x), nn.ModuleList(x)
class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.x = x
step = jax.jit(lambda state: state)
torch.optim.Adam(x).step()
for a, (b, *c) in x:
    x = step(jax.lax.scan(lambda carry, _: (carry, carry), x, x)[0] if a else x)
"""


@cases(SELF_CONTAINING)
def test_value_that_contains_itself(lint, case):
    assert_survives(lint, IMPORTS + case + USES_OF_X)


def assert_survives(lint, program):
    """For nonsense, which may earn findings of its own."""
    text = program + LOCAL_MISTAKE
    findings = lint(text)
    assert not [finding.message for finding in findings if finding.code.startswith("MLL9")]
    assert not missed(marks_in("program.py", text), findings)


def repeat(template, count, separator=""):
    return separator.join(template.format(i=i, next=i + 1) for i in range(count))


def nest(header, depth, body):
    return "".join(" " * i + header.format(i=i) + "\n" for i in range(depth)) + indent(body, " " * depth)


FLOAT64 = "x = torch.from_numpy(np.zeros((1, 2)))\n"
FEED = "\nnn.Linear(2, 2)(x)  # expect: MLL401\n"
TRAIN = "net = nn.Linear(2, 2)\nopt = torch.optim.Adam(net.parameters())\nfor batch in range(9):\n"
STEP = "    loss.backward()  # expect: MLL601\n    opt.step()\n"
LARGE = {
    "call-tree-of-3-to-the-40": repeat("def f{i}(x): return f{next}(x) + f{next}(x + 1) * f{next}(-x)\n", 40)
    + "def f40(x): return x\nf0(torch.ones(1)).backward()\n" + FLOAT64 + FEED,
    "module-tree-of-2-to-the-30": repeat(
        "class M{i}(nn.Module):\n def __init__(self):\n  super().__init__()\n  self.a, self.b = M{next}(), M{next}()\n"
        " def forward(self, x): return self.a(self.b(x))\n", 30) + "M30 = nn.Identity\nM0()(torch.ones(1))",
    "call-chain-of-500": repeat("def f{i}(x): return f{next}(x)\n", 500) + "f0(torch.ones(1))",
    "diamonds-of-inheritance": "class A0(nn.Module): pass\n"
    + repeat("class L{i}(A{i}): pass\nclass R{i}(A{i}): pass\nclass A{next}(L{i}, R{i}): pass\n", 40) + "A40()(1).go()",
    "400-elifs": "k = input()\nif not k:\n    x = torch.ones(1, 2)\n"
    + repeat("elif k == '{i}':\n    x = torch.ones({i}, 2)\n", 400) + "else:\n" + indent(FLOAT64 + FEED, "    "),
    "400-elifs-in-a-training-loop": TRAIN + "    if batch < 0:\n        continue\n"
    + repeat("    elif batch == {i}:\n        loss = net(torch.ones({i}, 2)).sum()\n", 400) + STEP,
    "400-early-returns": "def pick(k):\n" + repeat("    if k == {i}:\n        return np.zeros(({i}, 2))\n", 400)
    + "    return np.zeros(2)\nx = torch.from_numpy(pick(input()))" + FEED,
    "100-independent-ifs": FLOAT64 + repeat("if input():\n    x = x * {i} + x\n", 100) + FEED,
    "500-adjacent-strings": "text = (\n" + repeat("    'line {i}' f'{{np.pi}}'\n", 250) + ")\n" + FLOAT64 + FEED,
    "500-added-strings": "text = " + repeat("'line {i}'", 500, " + ") + "\n" + FLOAT64 + FEED,
    "300-term-sum": FLOAT64 + "x = " + repeat("{i} * x", 300, " + ") + FEED,
    "300-term-loss": TRAIN + "    loss = " + repeat("net(torch.ones({i}, 2)).sum()", 300, " + ") + "\n" + STEP,
    "300-conditions": FLOAT64 + "if " + repeat("input() == '{i}'", 300, " or ") + ":" + indent(FEED, "    "),
    "300-conditional-expressions": FLOAT64 + "x = " + repeat("x * {i} if input() else ", 300) + "x" + FEED,
    "400-chained-methods": FLOAT64 + "x = x" + ".clone().contiguous()" * 200 + FEED,
    "2000-assignments": FLOAT64 + "x = x + x\n" * 2000 + FEED,
    "1000-doublings": TRAIN + "    loss = net(torch.ones(2)).sum()\n" + "    loss = loss + loss\n" * 1000 + STEP,
    "18-nested-loops": FLOAT64 + nest("for i{i} in range(3):", 18, "x = x + 1" + FEED),
    "60-nested-functions": nest("def f{i}():", 60, FLOAT64 + FEED),
    "100-nested-calls": FLOAT64 + "x = " + "torch.relu(" * 100 + "x" + ")" * 100 + FEED,
    "60-nested-transforms": "f = jnp.sin\n" + "f = jax.jit(jax.grad(f))\n" * 30 + "f(jnp.ones(()))",
    "30-nested-comprehensions": "x = " + "[" * 30 + "torch.ones(1)" + " for _ in range(3)]" * 30,
    "huge-numbers": "torch.zeros(9**9**9**9, 1 << 10**12, 1 // 0, 1e999)[10**99]\n'a' * 10**12\nlist(range(10**12))",
}  # fmt: skip


@cases(LARGE)
def test_large_program(check, case):
    check(case)


# One mistake inside each construct. It is marked apart from the text, which this Python may be unable to parse.
NEWER_SYNTAX = {
    "match": """
        match input().split():
            case [] | [_, *_] if False: pass
            case {"k": 1.5 | -1 | None, **rest}: pass
            case nn.Linear(in_features=n) | str(n): pass
            case [np.pi, (a, b) as pair, *others]:
                net(wide)  # here
            case _: pass
    """,
    "type-parameters": """
        type Pair[T: (int, str), *Ts, **P] = tuple[T, *Ts]
        class Runner[T: nn.Module = nn.Linear]:
            def run[U](self, model: T, x: U, /, *rest: *Ts, flag=False) -> Pair[U]:
                return model(x)  # here
        Runner().run(net, wide)
    """,
    "subscripted-generic-class": """
        class Runner[T]:
            def run(self, model: T, x):
                return model(x)  # here
        Runner[nn.Linear]().run(net, wide)
    """,
    "except-star": """
        try:
            input()
        except* (OSError, ValueError) as group:
            net(wide)  # here
        except* KeyError:
            raise
        else:
            pass
        finally:
            del group
    """,
    "except-without-brackets": """
        try:
            input()
        except OSError, ValueError:
            net(wide)  # here
    """,
    "walrus": """
        if (x := wide * 2) is not None and any((last := row) is None for row in x):
            net(y := x)  # here
    """,
    "async": """
        async def rows():
            yield wide
        async def fetch():
            return wide
        async def main(lock):
            async with lock as held, lock:
                async for row in rows():
                    print([await item async for item in rows()])
                net(await fetch())  # here
    """,
    "bracketed-with": """
        with (torch.no_grad() as off, open("log") as (a, *b),):
            net(wide)  # here
    """,
    "nested-f-strings": """
        print(f"{f"{net(wide)!r:>{10}}"} {wide.shape=}")  # here
    """,
    "template-strings": """
        print(t"{net(wide)!r:>{10}}")  # here
    """,
    "any-expression-as-decorator": """
        @[lambda f: f][0]
        def run(*args):
            return *args, net(wide)  # here
        run()[*(0,)]
    """,
}


@cases(NEWER_SYNTAX)
def test_newer_syntax(lint, case):
    text = IMPORTS + "wide = torch.from_numpy(np.zeros((1, 2)))\nnet = nn.Linear(2, 2)\n" + dedent(case)
    [line] = [number for number, content in enumerate(text.splitlines(), 1) if content.endswith("# here")]
    assert [(finding.code, finding.line) for finding in lint(text)] == [("MLL401", line)]


VALUES = """
import flax, keras, objax, optax, pandas, sklearn, tensorflow as tf
tensor, array, net = torch.ones(2, 1, requires_grad=True), np.zeros((2, 2)), nn.Linear(2, 2)
def function(a, b=1): return a
"""
ODD_ARGUMENTS = {
    "none": "",
    "too-many": "tensor, array, net, function, 1, 2.0, 'a', None, [], {}",
    "unpacked": "*unknown, **unknown",
    "constants": "None, 'text', -7",
    "empty-containers": "[], (), {}",
    "callables": "function, net, function",
    "keywords-only": "dtype=net, dim='a', axis=(), shape=function, static_argnums=[9, 'a'], argnums=-9, has_aux=array",
}
RECEIVERS = {
    "tensor": "tensor",
    "array": "array",
    "jax": "jnp.ones(2).at[0]",
    "frame": "pandas.read_csv('a')",
    "list": "[tensor]",
    "dict": "{'a': tensor}",
    "model": "net",
    "keras": "keras.Sequential([keras.layers.Dense(1)])",
    "linen": "flax.linen.Dense(1)",
    "optimizer": "torch.optim.Adam(net.parameters())",
    "optax": "optax.adam(0.1)",
    "state": "flax.training.train_state.TrainState.create()",
    "scaler": "torch.amp.GradScaler()",
    "tape": "tf.GradientTape()",
    "variable": "tf.Variable(1.0)",
    "dataset": "tf.data.Dataset.range(3)",
    "generator": "np.random.default_rng()",
    "preprocessor": "sklearn.preprocessing.StandardScaler()",
}
METHODS = """
    add add_module append apply apply_gradients assign backward clear compile copy create eval extend fit fit_transform
    get gradient init insert items keys load_state_dict map minimize normal parameters pop predict register_buffer
    replace scale set setdefault state_dict step to to_numpy train transform unscale_ update values vars watch zero_grad
""".split()  # noqa: SIM905


def modelled_functions():
    """Read from the tables, so a newly modelled call is tested too."""
    files = [file for folder in ("python", *catalogue.built_in_packages()) for file in catalogue.built_in(folder)]
    rows = (name for file in files if file.path.endswith("model.toml") for name in file.entries)
    names = {name for name in (*rows, *hooks.handles, *standard_library.MODELS) if re.fullmatch(r"\w+(\.\w+)+", name)}
    libraries = ["torch", "numpy", "jax.numpy", "tensorflow"]
    return sorted(names.union(f"{library}.{name}" for library in libraries for name in operations.EFFECTS))


def program_of_calls(calls):
    """Each result is used, in a loop, and in a function of its own, so that no budget of the analysis hides a call."""
    use = "def loss_{}():\n    for _ in unknown:\n        made = {}\n        made({}), (made * tensor).backward()\n"
    return "".join(use.format(number, f"{name}({odd})", odd) for number, (name, odd) in enumerate(calls))


def batches(items, size=150):
    return [items[start : start + size] for start in range(0, len(items), size)]


@cases(ODD_ARGUMENTS)
def test_odd_arguments_to_functions(lint, case):
    for names in batches(modelled_functions()):
        imports = "".join(f"import {package}\n" for package in sorted({name.partition(".")[0] for name in names}))
        calls = program_of_calls((name.removeprefix("builtins."), case) for name in names)
        assert_survives(lint, IMPORTS + imports + VALUES + calls)


@cases(RECEIVERS)
def test_odd_arguments_to_methods(lint, case):
    names = [*METHODS, *(operations.EFFECTS if case in ("tensor", "array") else ())]
    for calls in batches([(f"{case}.{name}", odd) for name in names for odd in ODD_ARGUMENTS.values()]):
        assert_survives(lint, IMPORTS + VALUES + program_of_calls(calls))
