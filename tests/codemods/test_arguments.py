import re

import pytest

from mllint.codemods import collect_once, pass_as_argument

HEADER = "import jax, tensorflow as tf\nfrom functools import partial\nk = 1\n"


def without_additions(source):
    return re.sub(r"«.*?»", "", source, flags=re.DOTALL)


def with_additions(source):
    return re.sub("[«»]", "", source)


def last_read(code):
    return next(read for scope in reversed(code.tree.scope.descendants()) for read in scope.reads.get("k", ()))


@pytest.mark.parametrize(
    "source",
    [
        "@jax.jit\ndef f(w«, k»): return w * k\nfor i in r:\n    é = f(é«, k»)\n    k *= 2\n",
        "@tf.function(jit_compile=True)\ndef f(«k»): return k\nf(«k»)\n",
        "def f(w«, k»): return w * k\ng = jax.jit(jax.grad(f))\ng(1«, k»)\nf(2«, k»)\n",
        "def f(w«, k»): return w * k\nf = tf.function(f)\nf(1«, k»)\n",
        "@jax.jit\ndef f(w«, k», n=2, *r): return k\nf(1«, k», 3)\nf(1«, k», n=3)\nf(w=1«, k=k»)\n",
        "@jax.jit\ndef f(w: (Array)«, k») -> Array: return k\nf(1«, k»)\n",
        "@jax.jit\ndef f(«k, »*, n): return k\nf(«k, »n=1)\n",
        "@jax.jit\ndef f(a, b«, k»): return k\nf(*pair«, k»)\n",
        "@partial(jax.jit, static_argnums=(1,))\ndef f(a, n«, k»): return k\nf(1, 2«, k»)\n",
        "def f(a, b«, k»): return k\njax.jit(jax.vmap(f, in_axes=(None, 0«, None»)))(1, 2«, k»)\n",
        "def f(a, b«, k»): return k\njax.jit(jax.vmap(f«, in_axes=(0, 0, None)»))(1, 2«, k»)\n",
        "@jax.jit\ndef f(w«, k»):\n    def loss(w): return w * k\n    return jax.tree.map(loss, w)\nf(1«, k»)\n",
        "@jax.jit\ndef f(\n    w,  # weights«\n    k,»\n):\n    return k\nf(1«, k»)\n",
        "def main():\n    k = 2\n    def f(w«, k»): return k\n    g = jax.jit(f)\n    g(1«, k»)\n",
    ],
)
def test_pass_as_argument(program, source):
    code = program(HEADER + without_additions(source))
    code.check(pass_as_argument(code.tree, last_read(code)), HEADER + with_additions(source))


@pytest.mark.parametrize(
    "source",
    [
        "@jax.jit\ndef f(w): return k",
        "@jax.jit\ndef f(w): return k\nf(1)\nrun(f)",
        "@jax.jit\ndef f(w): return k\ndef g(k): f(1)",
        "@other\ndef f(w): return k\nf(1)",
        "@jax.jit\ndef f(w): return k\nf(1)\n__all__ = ['f']",
        "def f(w): return k\ng = jax.jit(f)\ng = other\ng(1)",
        "class A:\n    @jax.jit\n    def f(self): return k\nA().f()",
        "@jax.jit\ndef f(w):\n    global k\n    return k\nf(1)",
        "@tf.function(input_signature=[s])\ndef f(w): return k\nf(1)",
        "@partial(jax.jit, static_argnums=1)\ndef f(w, n=1): return k\nf(1)",
        "@partial(jax.jit, static_argnums=-1)\ndef f(w): return k\nf(1)",
        "def f(w): return k\njax.vmap(f, in_axes=axes)(1)",
        "@jax.jit\ndef f(w, n=1): return k\nf(*pair)",
        "@jax.jit\ndef f(w): return w if k > 1 else 0\nf(1)",
        "@jax.jit\ndef f(w): return w[:k]\nf(1)",
        "@jax.jit\ndef f(w): return k.rate\nf(1)",
        "k = 'sum'\n@jax.jit\ndef f(w): return g(k)\nf(1)",
    ],
)
def test_pass_as_argument_refuses(plain, source):
    code = plain(HEADER + source)
    assert pass_as_argument(code.tree, last_read(code)) is None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "m = Net()\ndef loss(): return l2(m.parameters())\n",
            "m = Net()\nps = list(m.parameters())\ndef loss(): return l2(ps)\n",
        ),
        (
            "m = Net()\ndef loss(): return l2(m.vars())\n",
            "m = Net()\nps = m.vars()\ndef loss(): return l2(ps)\n",
        ),
        (
            "class A(M):\n    def __init__(s):\n        s.m = Net()\n    def loss(s): return l2(s.m.parameters())\n",
            "class A(M):\n    def __init__(s):\n        s.m = Net()\n        s.ps = list(s.m.parameters())\n"
            "    def loss(s): return l2(s.ps)\n",
        ),
        (
            "def loss(m, x): return l2(m.parameters())\n"
            "def main(net):\n    for e in r:\n        for x in d: loss(net, x)\nmain(Net())\n",
            "def loss(m, x, ps): return l2(ps)\n"
            "def main(net):\n    ps = list(net.parameters())\n    for e in r:\n        for x in d: loss(net, x, ps)\n"
            "main(Net())\n",
        ),
        (
            "def loss(m): return l2(m.parameters())\nfor a in nets:\n    for x in d: loss(a) + loss(m=b)\n",
            "def loss(m, ps): return l2(ps)\nps_2 = list(b.parameters())\nfor a in nets:\n"
            "    ps = list(a.parameters())\n    for x in d: loss(a, ps) + loss(m=b, ps=ps_2)\n",
        ),
    ],
)
def test_collect_once(program, before, after):
    code = program(before)
    code.check(collect_once(code.tree, code.find("l2(...").args[0].value, None, name="ps"), after)


def test_collect_once_before_a_loop(program):
    code = program("m = Net()\nfor x in d:\n    m.train()\n    l2(m.parameters())\n")
    patch = collect_once(code.tree, code.find("m.parameters()"), code.loop(), name="ps")
    code.check(patch, "m = Net()\nps = list(m.parameters())\nfor x in d:\n    m.train()\n    l2(ps)\n")


@pytest.mark.parametrize(
    ("setup", "is_built"),
    [
        ("m = Net()", False),
        ("m = Net()\nm.build((1, 2))", True),
        ("m = keras.Sequential([Dense(1)])", False),
        ("m = keras.Sequential([keras.Input((2,)), Dense(1)])", True),
    ],
)
def test_keras_weights_are_collected_only_once_built(plain, setup, is_built):
    code = plain(f"import keras\n{setup}\nfor x in d: l2(m.trainable_variables)\n")
    patch = collect_once(code.tree, code.find("m.trainable_variables"), code.loop(), name="ps")
    assert (patch is not None) == is_built
    assert not is_built or code.fixed(patch).endswith("ps = m.trainable_variables\nfor x in d: l2(ps)\n")


@pytest.mark.parametrize(
    "source",
    [
        "def loss(m): return l2(m.parameters())",
        "def loss(m): return l2(m.parameters())\nloss(net)",
        "def loss(m): return l2(m.parameters())\nfor net in nets: loss(net)",
        "def loss(m): return l2(m.parameters())\nfor x in d: loss(Net())",
        "m = Net()\nm.head = Linear()\ndef loss(): return l2(m.parameters())",
        "def loss(nets):\n    total = [l2(m.parameters()) for m in nets]",
        "m = Net()\nm = Net()\ndef loss(): return l2(m.parameters())",
        "m = Net()\ndef loss(): return next(m.parameters())",
        "m = Net()\ndef loss(deep): return l2(m.parameters(deep))",
        "def loss():\n    m = Net()\n    return l2(m.parameters())",
        "class A(M):\n    def loss(m): return l2(m.parameters())\nclass B(A): pass",
        "class A(M):\n    def setup(m): m.head = Linear()\n    def loss(m): return l2(m.parameters())",
    ],
)
def test_collect_once_refuses(plain, source):
    code = plain(source)
    assert collect_once(code.tree, code.find("m.parameters(..."), None, name="ps") is None
