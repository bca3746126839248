from mllint.domain.escapes import Reason
from tests.core.support import Analysis


def constants(value):
    return {option.constant for option in value.options}


def test_an_early_return_keeps_what_its_path_set():
    run = Analysis("""
        class Net:
            def __init__(self, small):
                self.depth = 1
                if small:
                    self.width = 2
                    return
                print("inside", self.width)
                self.width, self.depth = 3, 4
        def f(small):
            net = Net(small)
            print("after", net.width, net.depth)
    """)
    assert not run.value("inside").is_constant
    assert [constants(value) for value in run["after"].args[1:]] == [{2, 3}, {1, 4}]


def test_break_and_continue_reach_the_end_of_the_loop():
    run = Analysis("""
        def f(rows):
            for row in rows:
                if row.a:
                    x = 1
                    break
                if row.b:
                    x = 2
                    continue
                x = 3
                print("inside", x)
            print("after", x)
    """)
    assert constants(run.value("inside")) == {3}
    assert constants(run.value("after")) == {1, 2, 3}


def test_finally_runs_on_every_path():
    run = Analysis("""
        def g(self):
            try:
                self.x = 1
                if self.done:
                    return
            finally:
                self.x = 2
        def f(self):
            g(self)
            print("after", self.x)
    """)
    assert constants(run.value("after")) == {2}


def test_one_arm_does_not_see_what_the_other_added():
    run = Analysis("""
        def f(flag):
            items, table = [0], {}
            if flag:
                items.append(1)
                table.update(a=1)
            else:
                print("other", len(items), items[-1], table["a"])
                items.append(2)
            print("after", items[1])
    """)
    assert run["other"].args[2].constant == 0
    assert not run["other"].args[3].is_constant
    assert constants(run.value("after")) == {1, 2}


def test_a_join_knows_which_choice_leads_where():
    run = Analysis("""
        def pick(kind):
            if kind == "a":
                return 1
            return 2 if kind == "b" else 3
        def f(kind):
            x = pick(kind)
            if kind == "b":
                print("b", x)
            if kind != "a":
                print("not a", x)
    """)
    for label, expected in (("b", [2]), ("not a", [2, 3])):
        assert [option.constant for option, _ in run.value(label).alternatives(at=run[label])] == expected


def calls_of_a_helper(statements, calls):
    body = "".join(f"    a{i} = {i}\n" for i in range(statements))
    code = f"def inner(x):\n{body}    print('in')\ndef outer(x):\n    inner(x)\ndef main(x):\n"
    return Analysis(code + "    outer(x)\n" * calls)


def test_a_helper_is_followed_from_the_last_call_as_from_the_first():
    assert len(calls_of_a_helper(50, 40).sites("in")) == 40


def test_a_huge_helper_is_not_run_for_each_call():
    run = calls_of_a_helper(1000, 40)
    assert len(run.sites("in")) == 1
    assert [escape.reason for escape in run.module.escapes.all] == [Reason.BUDGET] * 39


def test_a_loop_runs_again_off_the_record_when_it_carries_another_dtype():
    run = Analysis("""
        import numpy as np, torch
        net, state = torch.nn.Linear(2, 2), torch.zeros(2)
        for _ in range(9):
            print("body", net(state))
            state = torch.from_numpy(np.zeros(2))
    """)
    assert [clash.label for clash in run.module.record.clashes] == ["net(state)"]
    assert len(run.sites("body")) == 1


def test_what_is_written_into_a_join_does_not_become_one_of_its_options():
    run = Analysis("""
        import torch
        def f(flag):
            x = torch.zeros(2) if flag else torch.ones(2)
            x[0] = 5
            print("x", x)
    """)
    assert [option.label for option, _ in run.value("x").alternatives()] == ["torch.zeros(2)", "torch.ones(2)"]
