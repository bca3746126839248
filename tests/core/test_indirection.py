from textwrap import dedent

import pytest

from mllint.domain.values import Transformed
from tests.core.support import Analysis


def constants(value):
    return {option.constant for option in value.options}


def classes_of(value):
    return {option.cls.node.name.value for option in value.options}


def project(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(dedent(text))
    return Analysis(files["main.py"], folder / "main.py")


REGISTRY = """
    class Registry:
        def __init__(self):
            self._table = {}
        def register(self, name=None):
            def add(cls):
                self._table[name or cls.__name__] = cls
                return cls
            return add
        def get(self, name):
            return self._table[name]
    MODELS = Registry()
"""
REGISTERED = """
    @MODELS.register("small")
    class A: ...
    @MODELS.register()
    class B: ...
"""
USE = """
    def f(name):
        print("named", MODELS.get("small")(), MODELS.get("B")())
        model = MODELS.get(name)()
        print("any", model)
        if name == "small":
            print("narrowed", model)
"""


def check_registry(run):
    assert [classes_of(value) for value in run["named"].args[1:]] == [{"A"}, {"B"}]
    assert classes_of(run.value("any")) == {"A", "B"}
    ((chosen, _),) = run.value("narrowed").alternatives(at=run["narrowed"])
    assert classes_of(chosen) == {"A"}


def test_a_registry_in_the_file():
    check_registry(Analysis(REGISTRY + REGISTERED + USE))


def test_a_registry_that_a_package_fills(tmp_path):
    files = {
        "zoo/__init__.py": "from .registry import MODELS\nfrom . import nets, other",
        "zoo/registry.py": REGISTRY,
        "zoo/nets.py": "\n    from .registry import MODELS" + REGISTERED,
        "zoo/other.py": "x = 1",
        "main.py": "\n    from zoo import MODELS" + USE,
    }
    run = project(tmp_path, files)
    check_registry(run)
    assert not any(path.endswith("other.py") for path in run.imports._trees)


def test_two_choices_made_by_one_test_go_together():
    run = Analysis("""
        def f(kind):
            first = (lambda: 1) if kind == "a" else (lambda: 2)
            second = (lambda x: print("a", x)) if kind == "a" else (lambda x: None)
            second(first())
    """)
    assert [option.constant for option, _ in run.value("a").alternatives(at=run["a"])] == [1]


@pytest.mark.parametrize(
    "helper",
    ["def maybe(f):\n    return jax.jit(f) if os.environ['J'] else f", "maybe = jax.jit if os.cpu_count() else id"],
)
def test_a_decorator_that_may_transform(helper):
    run = Analysis(f"import jax, os\n{helper}\n@maybe\ndef step(x): ...\nprint('step', step)")
    assert type(run.value("step")) is Transformed


def test_an_optional_value_is_what_it_is_when_present():
    run = Analysis("""
        import torch
        def convert(x):
            if x is not None:
                x = torch.as_tensor(x)
            return x
        def f(x):
            print("x", convert(x))
    """)
    assert run.value("x").library == "torch"


def test_unpacking_picks_the_returns_that_fit():
    run = Analysis("""
        import torch
        def step(mode):
            if mode == 0:
                return torch.zeros(2)
            if mode == 1:
                return 1, 2, 3
            return 4, 5
        def f(mode):
            a, b = step(mode)
            print("pair", a, b)
    """)
    assert [value.constant for value in run["pair"].args[1:]] == [4, 5]


@pytest.mark.parametrize(
    "body", ["@abc.abstractmethod\n    def go(self): ...", "def go(self): raise NotImplementedError()"]
)
def test_an_abstract_method_is_its_overrides(tmp_path, body):
    base = f"import abc\nclass Base:\n    {body}\nclass One(Base):\n    def go(self): return 1\n"
    main = "from base import Base\nclass Two(Base):\n    def go(self): return 2\ndef f(x: Base): print('x', x.go())"
    assert constants(project(tmp_path, {"base.py": base, "main.py": main}).value("x")) == {1, 2}


def test_an_attribute_set_in_a_later_hook_is_known():
    run = Analysis("""
        class Base:
            def prepare(self):
                self.width = 2
        class Task(Base):
            def __init__(self):
                self.depth = None
            def step(self):
                self.last = 1
                print("step", self.depth, self.width)
            def report(self):
                return self.last
            def configure(self):
                self.depth = 3
    """)
    assert [value.constant for value in run["step"].args[1:]] == [3, 2]


def test_a_property_setter_runs():
    run = Analysis("""
        class A:
            @property
            def size(self):
                return self._size
            @size.setter
            def size(self, value):
                self._size = (value, 2)
        a = A()
        a.size = 1
        print("size", a.size[0], a.size[1])
    """)
    assert [value.constant for value in run["size"].args[1:]] == [1, 2]


def test_a_key_can_be_computed():
    run = Analysis("""
        def put(table, phase, value):
            table[f"{phase}/loss"] = value
        table = {}
        put(table, "train", 1), put(table, "test", 2)
        print("loss", table["train/loss"])
    """)
    assert run.value("loss").constant == 1


@pytest.mark.parametrize(("more", "seen"), [("", [False, False]), ("def switch(n): n.wide = True", [True, False])])
def test_a_flag_that_only_the_constructor_sets_decides_a_branch(more, seen):
    run = Analysis(f"""
        class Net:
            def __init__(self, wide):
                self.wide = wide
                if wide:
                    print("built")
            def run(self):
                if self.wide:
                    print("ran")
        Net(False).run()
        {more}
    """)
    assert [any(site.context.entry == 0 for site in run.sites(label)) for label in ("ran", "built")] == seen
    assert run.sites("ran")  # for other callers, the arms are still checked
    assert run.sites("built")


def test_a_builtin_is_not_looked_for_in_modules_that_only_use_it(tmp_path):
    files = {
        "kit/__init__.py": "from .uses import *\nfrom .shadows import *",
        "kit/uses.py": "from .deeper import *\ndef f(x):\n    return len(x), abs(x)",
        "kit/deeper.py": "class A:\n    def len(self): ...",
        "kit/shadows.py": "def abs(x):\n    return 7",
        "typed.py": "def len(x): ...",
        "main.py": """
            from typing import TYPE_CHECKING
            from kit import *
            if TYPE_CHECKING:
                from typed import *
            print("x", abs(len([])))
        """,
    }
    run = project(tmp_path, files)
    assert run.value("x").constant == 7
    assert sorted(path.removeprefix(f"{tmp_path}/") for path in run.imports._trees) == [
        "kit/__init__.py",
        "kit/shadows.py",
    ]


def test_an_imported_base_calls_the_hook_from_its_loop(tmp_path):
    files = {
        "base.py": """
            class Trainer:
                def fit(self, batches):
                    for batch in batches:
                        self.step(batch)
                def step(self, batch):
                    raise NotImplementedError
        """,
        "main.py": """
            from base import Trainer
            class Mine(Trainer):
                def step(self, batch):
                    print("step")
        """,
    }
    (site,) = project(tmp_path, files).sites("step")
    assert [loop.activation.name for loop in site.loops] == ["fit"]


def test_an_annotated_list_of_callbacks_is_followed():
    run = Analysis("""
        class Callback:
            def on_step(self, loss):
                raise NotImplementedError
        class Keeper(Callback):
            def on_step(self, loss):
                print("kept", loss)
        def train(callbacks: list[Callback] | None):
            for callback in callbacks:
                callback.on_step(7)
    """)
    assert 7 in [site.args[1].constant for site in run.sites("kept")]


@pytest.mark.parametrize(
    ("head", "argument", "expected"), [("", "1", False), ("import torch", "1", True), ("", "unknown()", True)]
)
def test_plumbing_is_followed_only_a_short_way(tmp_path, head, argument, expected):
    helpers = f"{head}\ndef last(): return 'reached'\ndef first(x):\n" + "    x = [x]\n" * 30 + "    return last()"
    main = f"from helpers import first\nprint('result', first({argument}))"
    result = project(tmp_path, {"helpers.py": helpers, "main.py": main}).value("result")
    assert (result.constant == "reached") is expected
