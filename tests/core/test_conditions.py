import pytest

from mllint.domain.conditions import Relation
from mllint.domain.ops import Op
from tests.core.support import Analysis


def two_tests(first, second, between="pass"):
    run = Analysis(f"""
        def f(x, y, i, n, items, self):
            if {first}:
                print("a")
            {between}
            if {second}:
                print("b")
    """)
    return run["a"], run["b"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("x is None", "x is not None"),
        ("x is None", "x"),
        ("x == y", "y != x"),
        ("x == 'a'", "'b' == x"),
        ("x < y", "x >= y"),
        ("x > y", "not y < x"),
        ("x in items", "x not in items"),
        ("x in ('a', 'b')", "x == 'c'"),
        ("x not in ['a', 'b']", "x == 'a'"),
        ("x and y", "not y"),
        ("x or y", "not x and not y"),
        ("not (x and y)", "y and x"),
        ("i % n == 0", "i % n != 0"),
        ("(i + 1) % 10 == 0", "(i + 1) % 10"),
        ("0 < i < n", "i >= n"),
        ("len(items) > 1", "len(items) <= 1"),
        ("isinstance(x, list)", "not isinstance(x, list)"),
        ("bool(self.flag)", "not self.flag"),
    ],
)
def test_opposite_tests_exclude_each_other(first, second):
    a, b = two_tests(first, second)
    assert a.excludes(b)
    assert b.excludes(a)
    assert not a.precedes(b)


@pytest.mark.parametrize(
    ("first", "second", "between"),
    [
        ("x or y", "not x", "pass"),
        ("x is not None", "not x", "pass"),
        ("x != 'a'", "x != 'b'", "pass"),
        ("i % n == 0", "i // n != 0", "pass"),
        ("x() > 0", "x() <= 0", "pass"),
        ("x is None", "x is not None", "x = y"),
        ("x in items", "x not in items", "items[x] = 1"),
        ("len(items) > 1", "len(items) <= 1", "items.append(x)"),
        ("self.flag", "not self.flag", "self.flag = y"),
    ],
)
def test_other_tests_do_not(first, second, between):
    a, b = two_tests(first, second, between)
    assert a.precedes(b)


@pytest.mark.parametrize(
    ("weak", "strong"),
    [("x", "x and y"), ("x or y", "y"), ("x is not None", "x"), ("x in ('a', 'b')", "x == 'a'"), ("x != 1", "x == 2")],
)
def test_a_weaker_test_accompanies_a_stronger_one(weak, strong):
    a, b = two_tests(weak, strong)
    assert a.accompanies(b)
    assert not b.accompanies(a)


def test_a_site_lists_what_holds_there():
    run = Analysis("""
        def f(n, name, data):
            if name != "skip":
                for i, _ in enumerate(data):
                    if 0 == i % n and not (name is None or i >= 5):
                        print("a", name)
    """)
    site = run["a"]
    found = [(c.relation, c.holds) for c in site.conditions() if c.operands]
    assert found == [(Relation.EQUALS, False), (Relation.EQUALS, True), (Relation.IS, False), (Relation.LESS, True)]
    assert site.conditions()[0].negated.equal_to("skip") is run.value("a")
    assert [zero.op for c in site.conditions(within=site.loops[0]) if (zero := c.equal_to(0))] == [Op.MODULO]


def test_operands_and_filters_run_under_their_guards():
    run = Analysis("""
        def f(x, rows):
            isinstance(x, list) and print("and")
            isinstance(x, list) or print("or")
            [print("filtered") for _ in rows if isinstance(x, list)]
            match x:
                case 1:
                    print("one")
            if x == 2:
                print("two")
    """)
    assert run["and"].excludes(run["or"])
    assert run["filtered"].excludes(run["or"])
    assert run["one"].excludes(run["two"])
