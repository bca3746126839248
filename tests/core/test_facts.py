import pytest

from mllint.domain import facts
from mllint.domain.facts import DTYPE, FILLED, FactKind
from mllint.domain.ops import Op
from mllint.libraries import hooks
from tests.core.support import Analysis

COLOUR = FactKind("colour")


@pytest.fixture(autouse=True)
def painting(monkeypatch):
    """`paint.paint(thing, colour)` is a library function that sets a fact of its own."""

    def paint(run, call):
        run.set_fact(call.args[0], COLOUR, call.args[1].constant, call)
        return call.args[0]

    monkeypatch.setitem(hooks.handles, "paint.paint", paint)


def colours(run, label):
    fact = run.value(label).fact(COLOUR, at=run[label])
    return {option.content for option in fact.options} | ({"?"} if fact.or_unknown else set())


def test_a_fact_is_asked_as_it_stood_at_a_site():
    run = Analysis("""
        from paint import paint
        def f(x, flag, hook):
            print("start", x)
            paint(x, "red")
            if flag is None:
                paint(x, "blue")
            else:
                print("other arm", x)
            print("joined", x)
            if flag is None:
                print("same test", x)
            paint(x, "green")
            print("again", x)
            hook([x])
            print("escaped", x)
    """)
    assert colours(run, "start") == {"?"}
    assert colours(run, "other arm") == {"red"}
    assert colours(run, "joined") == {"red", "blue"}
    assert colours(run, "same test") == {"blue"}
    assert colours(run, "again") == {"green"}
    assert colours(run, "escaped") == {"green", "?"}
    joined = run.value("joined").fact(COLOUR, at=run["joined"])
    assert joined.may("blue").origin.label == 'paint(x, "blue")'
    assert [joined.holds(colour) for colour in ("blue", "green")] == [None, False]


def test_a_loop_carries_a_fact_round():
    run = Analysis("""
        from paint import paint
        def f(x, rows):
            paint(x, "red")
            for row in rows:
                print("top", x)
                paint(x, "blue")
                print("bottom", x)
                if row:
                    paint(x, "green")
                    break
            print("after", x)
    """)
    assert colours(run, "top") == {"red", "blue"}
    assert colours(run, "bottom") == {"blue"}
    assert colours(run, "after") == {"blue", "green"}


@pytest.mark.parametrize("order", [1, -1])
def test_methods_that_nothing_calls_may_run_in_any_order(order):
    methods = ["    def a(self):\n        paint(self, 'blue')\n", "    def b(self):\n        print('b', self)\n"]
    start = "from paint import paint\nclass A:\n    def __init__(self):\n        paint(self, 'red')\n"
    run = Analysis(start + "".join(methods[::order]))
    assert colours(run, "b") == {"red", "blue", "?"}


def test_a_cast_on_one_arm_stays_there():
    run = Analysis("""
        import torch
        def f(flag, other):
            net = torch.nn.Linear(2, 2)
            if flag:
                net.double()
                torch.set_default_dtype(torch.float64)
            else:
                print("other", net, torch.zeros(2))
            print("after", net, torch.zeros(2))
    """)
    assert [value.fact(DTYPE, at=run["other"]).content for value in run["other"].args[1:]] == ["float32"] * 2
    assert [value.fact(DTYPE, at=run["after"]).content for value in run["after"].args[1:]] == [None] * 2


def test_float64_on_one_arm_is_a_may_fact_with_its_condition():
    run = Analysis("""
        import numpy as np, torch
        def f(noisy):
            x = torch.from_numpy(np.zeros(3)) if noisy else torch.zeros(3)
            print("x", x, noisy)
            if not noisy:
                print("narrow", x)
    """)
    (guard,) = run.value("x").fact(DTYPE, at=run["x"]).may("float64").path
    assert (guard.condition.operands, guard.condition.holds) == ((run["x"].args[2],), True)
    assert run.value("narrow").fact(DTYPE, at=run["narrow"]).must("float32")


def test_a_write_through_data_writes_the_tensor():
    run = Analysis("""
        import torch
        x = torch.rand(3)
        print("before", x)
        x.data.clamp_(0.1, 0.9)
        print("after", x)
    """)
    assert [run.value(at).fact(FILLED, at=run[at]).must(True) for at in ("before", "after")] == [False, True]


def test_a_rule_can_derive_a_fact_or_replay_its_own_settings():
    run = Analysis("""
        def f(a, b):
            print("set", "red")
            if a:
                print("set", "blue")
            print("one arm", a + 1 if b else a + 2)
            if a:
                print("set", "green")
            elif b:
                print("set", "black")
            else:
                print("set", "white")
            print("all arms")
    """)
    is_sum = FactKind("is a sum", derive=lambda value: value.op is Op.ADD)
    assert run.value("one arm").fact(is_sum).must(True)
    settings = [(call, call.args[1].constant) for call in run.sites("set")]
    for label, expected in (("one arm", {"red", "blue"}), ("all arms", {"green", "black", "white"})):
        assert {case.content for case in facts.replay(settings, run[label]).cases} == expected
