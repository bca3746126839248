"""MLL501-504 and MLL508: globals and attributes that change."""

import pytest

from tests.proofs.harness import fixed, remedied, run, torch_compiles

TRACERS = {
    "jax": ("import jax, jax.numpy as jnp", "jax.jit", "jnp.ones(())"),
    "nnx": ("import flax.nnx as nnx, jax.numpy as jnp", "nnx.jit", "jnp.ones(())"),
    "equinox": ("import equinox as eqx, jax.numpy as jnp", "eqx.filter_jit", "jnp.ones(())"),
    "tensorflow": ("import tensorflow as tf", "tf.function", "tf.ones(())"),
}


@pytest.mark.parametrize("framework", TRACERS)
def test_traced_code_keeps_the_first_value_of_a_global(framework):
    imports, decorator, one = TRACERS[framework]
    bad = f"""
        {imports}

        rate = 1.0

        @{decorator}
        def scaled(x):
            return rate * x

        seen = []
        for _ in range(3):
            seen.append(float(scaled({one})))
            rate *= 0.5
    """
    assert run(bad).seen == [1, 1, 1]
    if framework in ("jax", "nnx"):
        good = fixed(bad, "MLL501")
    else:  # these would compile again for each Python float, so it must be passed as an array
        good = remedied(bad, "MLL501", ("scaled(x)", "scaled(x, rate)"), (f"({one})", f"({one}, rate * {one})"))
    assert run(good).seen == [1, 0.5, 0.25]


def test_traced_code_keeps_the_first_value_of_an_enclosing_variable():
    bad = """
        import jax
        import jax.numpy as jnp

        def anneal():
            rate = 1.0

            @jax.jit
            def scaled(x):
                return rate * x

            seen = []
            for _ in range(3):
                seen.append(float(scaled(jnp.ones(()))))
                rate *= 0.5
            return seen
    """
    assert run(bad).anneal() == [1, 1, 1]
    assert run(fixed(bad, "MLL501")).anneal() == [1, 0.5, 0.25]


def test_a_torch_trace_keeps_the_first_value_of_a_global():
    bad = """
        import torch

        rate = 1.0

        def scaled(x):
            return rate * x

        traced = torch.jit.trace(scaled, torch.ones(1))
        seen = []
        for _ in range(3):
            seen.append(traced(torch.ones(1)).item())
            rate *= 0.5
    """
    good = remedied(
        bad,
        "MLL501",
        ("def scaled(x)", "def scaled(x, rate)"),
        ("scaled, torch.ones(1)", "scaled, (torch.ones(1), torch.tensor(rate))"),
        ("traced(torch.ones(1))", "traced(torch.ones(1), torch.tensor(rate))"),
    )
    assert run(bad).seen == [1, 1, 1]
    assert run(good).seen == [1, 0.5, 0.25]


@pytest.mark.parametrize(
    ("framework", "remedy"),
    [
        ("jax", [("self, x", "self, x, rate"), ("self.rate * x", "rate * x"), ("ones(()))", "ones(()), decay.rate)")]),
        ("tensorflow", [("= 1.0", "= tf.Variable(1.0)"), ("self.rate *= 0.5", "self.rate.assign(self.rate * 0.5)")]),
    ],
)
def test_traced_code_keeps_the_first_value_of_an_attribute(framework, remedy):
    imports, transform, one = TRACERS[framework]
    bad = f"""
        {imports}

        class Decay:
            def __init__(self):
                self.rate = 1.0
                self.scaled = {transform}(self.scale)

            def scale(self, x):
                return self.rate * x

            def halve(self):
                self.rate *= 0.5

        decay = Decay()
        seen = []
        for _ in range(3):
            seen.append(float(decay.scaled({one})))
            decay.halve()
    """
    assert run(bad).seen == [1, 1, 1]
    assert run(remedied(bad, "MLL502", *remedy)).seen == [1, 0.5, 0.25]


def test_marking_a_global_model_final_trains_the_same_weights():
    bad = """
        import torch

        torch.manual_seed(0)
        net = torch.nn.Linear(3, 1)

        def loss(x):
            return net(x).square().mean()

        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for batch in torch.randn(3, 8, 3):
            optimizer.zero_grad()
            loss(batch).backward()
            optimizer.step()
    """
    assert run(fixed(bad, "MLL503", unsafe=False)).net.weight.tolist() == run(bad).net.weight.tolist()


def test_marking_a_constant_final_gives_the_same_value():
    bad = """
        import jax
        import jax.numpy as jnp

        scale = 2.0

        @jax.jit
        def loss(x):
            return scale * jnp.sum(x**2)

        result = float(loss(jnp.ones(3)))
    """
    assert run(fixed(bad, "MLL508", unsafe=False)).result == run(bad).result == 6


@pytest.mark.parametrize("counter", ["steps", "progress.steps"])
def test_torch_compile_compiles_once_per_value_of_a_changing_int(counter):
    bad = f"""
        import torch

        class Progress:
            pass

        progress = Progress()
        {counter} = 2

        @torch.compile(backend="eager")
        def scaled(x):
            return x * {counter}

        seen = []
        for _ in range(4):
            seen.append(scaled(torch.ones(1)).item())
            {counter} += 1
    """
    good = remedied(bad, "MLL504", ("steps = 2", "steps = torch.tensor(2)"))
    assert (torch_compiles(bad), torch_compiles(good)) == (4, 1)
    assert run(good).seen == run(bad).seen == [2, 3, 4, 5]
