import pytest

from mllint.domain.escapes import Reason
from tests.core.support import Analysis


def escape_by(code, **options):
    run = Analysis(f"""
        import json, logging, threading
        import elsewhere, torch
        class Box:
            def __init__(self, item):
                self.item = item
        def f(callback, holder):
            net = torch.nn.Linear(2, 2)
            print("net", net)
            {code}
    """)
    escape = run.module.escapes.first(run.value("net"), **options)
    return escape and escape.reason


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("elsewhere.finish(net)", Reason.UNKNOWN_LIBRARY),
        ("elsewhere.finish(parts={'a': [net]})", Reason.UNKNOWN_LIBRARY),
        ("threading.Thread(target=lambda: net.eval())", Reason.UNKNOWN_LIBRARY),
        ("callback(Box(net))", Reason.UNKNOWN_CALLEE),
        ("callback(net if holder else Box(1))", Reason.UNKNOWN_CALLEE),
        ("holder.take(net)", Reason.UNKNOWN_CALLEE),
        ("box = Box(net); callback(box); box.item = None", Reason.UNKNOWN_CALLEE),
        ("setattr(Box(1), holder, net)", Reason.UNKNOWN_HOLDER),
        ("holder.net = net", Reason.UNKNOWN_HOLDER),
        ("holder['net'] = net", Reason.UNKNOWN_HOLDER),
        ("holder.nets.append(net)", Reason.UNKNOWN_HOLDER),
        ("print(net), len(net), logging.info('%s', net), json.dumps(net)", None),
        ("Box(net), [net], net(holder)", None),
        ("callback(holder)", None),
    ],
)
def test_what_lets_a_value_escape(code, reason):
    assert escape_by(code) is reason


def test_a_known_library_function_without_a_row_counts_only_when_asked():
    assert escape_by("torch.no_such_function(net)") is None
    assert escape_by("torch.no_such_function(net)", strict=True) is Reason.NO_ROW


def test_escapes_are_placed_in_time_and_on_paths():
    run = Analysis("""
        def f(x, y, z, hook, flag, data):
            print("start", x)
            if flag:
                hook(x)
            else:
                print("other arm")
            print("end", y)
            for _ in data:
                print("first in loop")
                hook(y)
                print("last in loop")
    """)
    escapes, x, y = run.module.escapes, run.value("start"), run.value("end")
    assert escapes.first(x, before=run["start"]) is None
    assert escapes.first(x, before=run["other arm"]) is None
    assert escapes.first(x, after=run["start"], before=run["end"]).label == "hook(x)"
    assert escapes.first(x, after=run["end"]) is None
    assert escapes.first(y, before=run["first in loop"]).label == "hook(y)"
    assert escapes.first(y, after=run["last in loop"]) is None
    assert escapes.first(x, during=run["last in loop"].loops[0]) is None


def test_an_unknown_object_keeps_what_it_was_built_from():
    run = Analysis("""
        import elsewhere
        def f(x, net):
            step = elsewhere.make_step(x)
            print("x", x, net)
            step(net(1))
    """)
    assert run.module.escapes.first(run.value("x"), after=run["x"]).label == "step(net(1))"
    assert run.module.escapes.first(run["x"].args[2]) is None


def test_a_call_that_is_not_followed_is_an_escape_of_what_it_captures():
    run = Analysis("""
        def f(x):
            def again():
                x.count = again()
            print("x", x)
            again()
    """)
    assert run.module.escapes.first(run.value("x")).reason is Reason.BUDGET


def test_an_unknown_method_may_resize_an_array():
    run = Analysis("""
        import numpy as np
        a, b = np.zeros(4), np.zeros(4)
        a.no_such_method((4, 1))
        c = b.no_such_method((4, 1))
        print("a", a + 1), print("b", b + 1)
    """)
    assert (run.value("a").shape, run.value("b").shape) == (None, (4,))
