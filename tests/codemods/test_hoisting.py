import libcst as cst
import pytest

from mllint.codemods import hoist, hoist_to_module
from mllint.diagnostics import Safety
from mllint.source.syntax import dotted, walk

HEADER = "import jax, random\nfrom functools import partial\n"


def test_an_expression_gets_a_name_that_is_free(program):
    code = program("""
        import jax
        def report(w, batches, mapped):
            # one line a batch
            for rows in batches:
                print("é", jax.vmap(error)(w, rows), jax.vmap(other)(w))
        """)
    code.check(
        hoist(code.tree, code.find("jax.vmap(error)"), code.loop(), name="mapped"),
        """
        import jax
        def report(w, batches, mapped):
            mapped_2 = jax.vmap(error)
            # one line a batch
            for rows in batches:
                print("é", mapped_2(w, rows), jax.vmap(other)(w))
        """,
    )
    assert "mapped_3 = " in code.fixed(hoist(code.tree, code.find("jax.vmap(other)"), code.loop(), name="mapped"))


def test_a_statement_moves_with_what_it_needs(program):
    code = program("""
        import jax
        def train(w, rate):
            done = 0
            while done < 5:
                half = rate / 2

                def cost(w):
                    return half * w  # scaled

                # compiled
                slope = jax.jit(
                    jax.grad(cost)
                )  # slow
                w = w - slope(w)
                done += 1
        """)
    code.check(
        hoist(code.tree, code.find("jax.jit(..."), code.loop(), name="unused"),
        """
        import jax
        def train(w, rate):
            done = 0
            half = rate / 2

            def cost(w):
                return half * w  # scaled

            # compiled
            slope = jax.jit(
                jax.grad(cost)
            )  # slow
            while done < 5:
                w = w - slope(w)
                done += 1
        """,
    )


def test_a_decorated_definition_moves_and_its_strings_do_not_change(plain):
    code = plain('for i in r:\n    @jit\n    def f(x):\n        return """a\n        b"""\n    f(i)\n')
    patch = hoist(code.tree, code.find("...", kind=cst.Decorator), code.loop(), name="g")
    code.check(patch, '@jit\ndef f(x):\n    return """a\n        b"""\n\n\nfor i in r:\n    f(i)\n')


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("ys = [jit(f)(x) for x in xs]\n", "g = jit(f)\nys = [g(x) for x in xs]\n"),
        ("if a: ys = [jit(f)(x) for x in xs]\n", "if a:\n    g = jit(f)\n    ys = [g(x) for x in xs]\n"),
        ("for x in xs: h = jit(f); h(x)\n", "h = jit(f)\nfor x in xs: h(x)\n"),
        ("for x in xs:\n    h = jit(f)\n", "h = jit(f)\nfor x in xs:\n    pass\n"),
        ("for x in xs:\n    h = jit(f)\n    del h\n", "g = jit(f)\nfor x in xs:\n    h = g\n    del h\n"),
        (
            "for x in xs:\n    f = abs; h = jit(f)  # c\n    h(x)\n",
            "f = abs\nh = jit(f)\nfor x in xs:\n    # c\n    h(x)\n",
        ),
        (
            "for x in xs:\n    def f(): pass\n    f = jit(f)\n    f()\n",
            "def f(): pass\n\n\nf = jit(f)\nfor x in xs:\n    f()\n",
        ),
    ],
)
def test_odd_layouts(program, source, expected):
    code = program(source)
    code.check(hoist(code.tree, code.find("jit(f)"), code.loop(), name="g"), expected)


def test_wrap(plain):
    code = plain("for x in xs:\n    ps = m.parameters()\n    use(ps)\n")
    patch = hoist(code.tree, code.find("m.parameters()"), code.loop(), name="g", wrap="list({0})")
    code.check(patch, "ps = list(m.parameters())\nfor x in xs:\n    use(ps)\n")
    assert hoist(code.tree, code.find("m.parameters()"), code.loop(), name="g") is None


@pytest.mark.parametrize(
    "source",
    [
        "for k in ks: jax.jit(lambda x: x * k)(1)",
        "[jax.jit(lambda x: x * k)(1) for k in ks]",
        "for k in ks:\n    def f(x): return x * k\n    jax.jit(f)(1)",
        "def f(x): return g(x)\ndef g(x): return x * k\nfor k in ks: jax.jit(f)(1)",
        "f = jax.grad(lambda x: x * k)\nfor k in ks: jax.jit(f)(1)",
        "c = {}\nfor k in ks:\n    c['k'] = k\n    jax.jit(lambda: c['k'])()",
        "c = []\nfor k in ks:\n    c.append(k)\n    jax.jit(lambda: c[-1])()",
        "m = M()\nfor k in ks:\n    m.k = k\n    jax.jit(m.apply)()",
        "k = 0\ndef bump():\n    global k\n    k += 1\nfor i in r:\n    bump()\n    jax.jit(lambda: k)()",
        "class A:\n    def f(s): return s.k\n    def g(s):\n        for s.k in ks: jax.jit(s.f)()",
        "for i in r:\n    n = draw()\n    jax.jit(lambda: n)()",
        "for i in r:\n    if i: n = 1\n    jax.jit(lambda: n)()",
        "for i in r: jax.jit(partial(f, random.random()))()",
        "for i in r: jax.jit(g := f)()",
        "for i in r:\n    def later(): return jax.jit(f)",
        "for i in r: pass\nelse: jax.jit(f)",
        "if a: pass\nelif [jax.jit(f) for i in r]: pass",
        "class A:\n    for i in r: jax.jit(f)",
    ],
)
def test_hoist_refuses(plain, source):
    code = plain(HEADER + source)
    assert hoist(code.tree, code.find("jax.jit(...", -1), code.loop(), name="g") is None


@pytest.mark.parametrize(
    "source",
    [
        "class A:\n    def f(s): return s.k\n    def g(s):\n        for i in r: s.n += 1; jax.jit(s.f)()",
        "tx = T()\nfor i in r: u = tx.update(i); jax.jit(lambda g: tx.update(g))(i)",
        "k = 1\nk = 2\nfor i in r: jax.jit(lambda i: i * k)(i)\nk = 3",
        "def load(): return i\nd = load()\nfor i in r: jax.jit(lambda: d)()",
    ],
)
def test_unrelated_changes_do_not_stop_a_hoist(plain, source):
    code = plain(HEADER + source)
    assert "g_2 = jax.jit(" in code.fixed(hoist(code.tree, code.find("jax.jit(...", -1), code.loop(), name="g_2"))


@pytest.mark.parametrize(
    ("body", "safety"),
    [
        ("for x in xs: jax.jit(jax.grad(known))(x)", Safety.SAFE),
        ("for x in xs:\n        if x: jax.jit(known)(x)", Safety.SAFE),
        ("for x in range(3): jax.grad(table[0])(x)", Safety.SAFE),
        ("for x in xs: jax.grad(table[0])(x)", Safety.UNSAFE),
        ("for x in xs: jax.grad(f)(x)", Safety.UNSAFE),
        ("for x in range(3): jax.jit(f)(x)", Safety.UNSAFE),
        ("for x in xs: jax.jit(f.apply)(x)", Safety.UNSAFE),
        ("if xs: h = known\n    for x in xs: jax.jit(h)(x)", Safety.UNSAFE),
        ("for x in range(3): jax.jit(make())(x)", None),
        ("for x in xs: jax.jit(partial(known, xs[0]))()", None),
        ("for x in xs:\n        if x: jax.jit(f)(x)", None),
        ("for x in xs:\n        if x: continue\n        jax.jit(f)(x)", None),
        ("for x in xs:\n        try: jax.jit(f)(x)\n        except E: pass", None),
        ("return [jax.jit(f)(x) for x in xs if x]", None),
    ],
)
def test_safety(plain, body, safety):
    code = plain(f"{HEADER}def known(x): return x * 2\ndef run(f, xs, table):\n    {body}")
    loop = code.loop()
    call = next(node for node in walk(loop) if dotted(getattr(node, "func", None)) in ("jax.jit", "jax.grad"))
    patch = hoist(code.tree, call, loop, name="g", safety=Safety.SAFE)
    assert (patch and patch.safety) is safety


def test_to_module(program):
    code = program("""
        from jax import grad, jit


        def cost(w): return w


        # the slope
        def slope(w):
            return jit(grad(cost))(w)
        """)
    patch = hoist_to_module(code.tree, code.find("jit(grad(cost))"), name="fast", safety=Safety.SAFE)
    assert patch.safety is Safety.SAFE
    code.check(
        patch,
        """
        from jax import grad, jit


        def cost(w): return w


        fast = jit(grad(cost))


        # the slope
        def slope(w):
            return fast(w)
        """,
    )


def test_to_module_waits_for_what_it_reads(program):
    code = program("def slope(w):\n    return jit(cost)(w)\ndef cost(w): pass\nslope(1)\n")
    patch = hoist_to_module(code.tree, code.find("jit(cost)"), name="fast")
    code.check(patch, "def slope(w):\n    return fast(w)\ndef cost(w): pass\nfast = jit(cost)\nslope(1)\n")
    code = program("def slope(w):\n    return jit(cost)(w)\ndef cost(w): pass")
    patch = hoist_to_module(code.tree, code.find("jit(cost)"), name="fast")
    code.check(patch, "def slope(w):\n    return fast(w)\ndef cost(w): pass\n\n\nfast = jit(cost)")


def test_to_module_renames_locals_that_would_clash(program):
    code = program("""
        class Net:
            def run(self, x):
                max = 2
                @jit
                def step(x):
                    return x * max
                return step(x) + max
        step = 0
        """)
    code.check(
        hoist_to_module(code.tree, code.function("step"), name="run_step"),
        """
        max_2 = 2


        @jit
        def run_step(x):
            return x * max_2


        class Net:
            def run(self, x):
                return run_step(x) + max_2
        step = 0
        """,
    )


@pytest.mark.parametrize(
    "source",
    [
        "def f(k): return jit(lambda x: x * k)(1)",
        "class A:\n    def f(self): return jit(self.g)(1)",
        "def outer():\n    k = 1\n    def f(): return jit(lambda: k)()",
        "def f():\n    from jax import jit\n    return jit(g)(1)",
        "def f(): return jit(lambda: k)()\nfor k in ks: f()",
        "k = 1\ndef g(): return k\ndef f(): return jit(g)()\nk = 2",
        "c = {}\ndef f(): return jit(lambda: c[0])()\ndef h(): c[0] = 1",
        "def f(): return jit(g)()\nif main:\n    g = make()\n    f()",
        "def f(a): return a and jit(g)()\nf(0)\ndef g(): pass",
        "def f():\n    t = (1, [])\n    t[1].append(1)\n    return jit(lambda: t)()",
        "for i in r: jit(g)()",
    ],
)
def test_to_module_refuses(plain, source):
    code = plain(source)
    assert hoist_to_module(code.tree, code.find("jit(...", -1), name="fast") is None
