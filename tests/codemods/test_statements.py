import pytest

from mllint.codemods import insert_after, insert_before, move_after, move_before


@pytest.mark.parametrize(
    ("source", "before", "after"),
    [
        (
            "for b in d:\n    # learn\n    go()  # now\n",
            "for b in d:\n    new()\n    # learn\n    go()  # now\n",
            "for b in d:\n    # learn\n    go()  # now\n    new()\n",
        ),
        ("a\ngo()", "a\nnew()\ngo()", "a\ngo()\nnew()"),
        ("a; go(); b  # é\n", "a\nnew()\ngo(); b  # é\n", "a; go()\nnew()\nb  # é\n"),
        (
            "if a:\n    if b: go()  # c\n",
            "if a:\n    if b:\n        new()\n        go()  # c\n",
            "if a:\n    if b:\n        go()  # c\n        new()\n",
        ),
        ("with go():\n    a\nb\n", "new()\nwith go():\n    a\nb\n", "with go():\n    a\nnew()\nb\n"),
    ],
)
def test_insert(program, source, before, after):
    code = program(source)
    code.check(insert_before(code.tree, code.find("go()"), "{call}", call="new()"), before)
    code.check(insert_after(code.tree, code.find("go()"), "{call}", call="new()"), after)


def test_insert_with_a_part(plain):
    code = plain("def f(self):\n    loss.backward()\n    self.opt.step()\n")
    patch = insert_before(code.tree, code.find("loss"), "{opt}.zero_grad()", opt=code.find("self.opt"))
    code.check(patch, "def f(self):\n    self.opt.zero_grad()\n    loss.backward()\n    self.opt.step()\n")


@pytest.mark.parametrize(
    ("codemod", "source"),
    [
        (insert_before, "if a: pass\nelif go(opt): pass"),
        (insert_after, "def f(opt): return go(opt)"),
        (insert_before, "for b in d:\n    go(opt)\n    opt = make()"),
        (insert_before, "[go(opt) for opt in opts]"),
    ],
)
def test_insert_refuses(plain, codemod, source):
    code = plain(source)
    call = code.find("go(opt)")
    assert codemod(code.tree, call, "{opt}.zero_grad()", opt=call.args[0].value) is None


def test_move_takes_comments_and_its_condition(program):
    code = program("""
        for batch in data:
            # keep steps small
            if limit:
                clip(model,
                     limit)  # by norm
            with autocast():
                loss.backward()
                opt.step()
        """)
    code.check(
        move_after(code.tree, code.find("clip"), code.find("loss")),
        """
        for batch in data:
            with autocast():
                loss.backward()
                # keep steps small
                if limit:
                    clip(model,
                         limit)  # by norm
                opt.step()
        """,
    )


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("there(); a; go()\n", "go()\nthere(); a\n"),
        ("there()\ngo(); a\n", "go()\nthere()\na\n"),
        ("for b in d: there(); go()\n", "for b in d:\n    go()\n    there()\n"),
        ("there()\nwith a:\n    go()  # c\n", "go()  # c\nthere()\nwith a:\n    pass\n"),
        ("there()\nwith a: go()\n", "go()\nthere()\nwith a: pass\n"),
        ("there()\n\ngo()\n\nb\n", "go()\nthere()\n\nb\n"),
    ],
)
def test_move_in_odd_layouts(program, source, expected):
    code = program(source)
    code.check(move_before(code.tree, code.find("go()"), code.find("there()")), expected)


@pytest.mark.parametrize(
    "source",
    [
        "there()\nlimit = 1\ngo(limit)",
        "limit = 0\nthere()\nlimit = 1\ngo(limit)",
        "there()\nprint(norm)\nnorm = go()",
        "def f(): there()\ngo()",
        "def f():\n    there()\n    return go()",
        "go()\nthere()",
        "there()\nwhile go(): pass",
    ],
)
def test_move_refuses(plain, source):
    code = plain(source)
    assert move_before(code.tree, code.find("go(..."), code.find("there()")) is None
