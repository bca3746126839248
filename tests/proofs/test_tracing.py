"""MLL505-507: host effects under a trace, concrete use of tracers, and reused PRNG keys."""

import jax
import numpy as np
import pytest

from tests.proofs.harness import findings, fixed, remedied, run


def test_mll505_host_randomness_under_jit_is_drawn_once():
    text = """
        import jax
        import numpy as np

        @jax.jit
        def add_noise(x, key):
            return x + np.random.normal()

        draws = {float(add_noise(0.0, key)) for key in jax.random.split(jax.random.key(0), 4)}
    """
    assert len(run(text).draws) == 1
    assert len(run(remedied(text, "MLL505", ("np.random.normal()", "jax.random.normal(key)"))).draws) == 4


def test_mll505_host_randomness_in_dataset_map_is_drawn_once():
    text = """
        import numpy as np
        import tensorflow as tf

        tf.random.set_seed(0)

        def augment(x):
            return x + np.random.uniform()

        draws = {float(x) for x in tf.data.Dataset.from_tensor_slices(tf.zeros(4)).map(augment)}
    """
    assert len(run(text).draws) == 1
    assert len(run(remedied(text, "MLL505", ("np.random.uniform()", "tf.random.uniform([])"))).draws) == 4


def test_mll505_outer_list_gets_one_tracer_instead_of_each_value():
    text = """
        import jax

        history = []

        @jax.jit
        def step(x):
            loss = x**2
            history.append(loss)
            return loss

        for x in (1.0, 2.0, 3.0):
            step(x)
    """
    (only,) = run(text).history
    assert isinstance(only, jax.core.Tracer)

    after = remedied(text, "MLL505", ("    history.append(loss)\n", ""), ("    step(x)", "    history.append(step(x))"))
    assert run(after).history == [1.0, 4.0, 9.0]


def test_mll505_nnx_update_under_plain_jit_is_lost():
    text = """
        import jax
        import jax.numpy as jnp
        import optax
        from flax import nnx

        @jax.jit
        def step(model, optimizer, x):
            loss, grads = nnx.value_and_grad(lambda m: jnp.mean(m(x) ** 2))(model)
            optimizer.update(model, grads)
            return loss

        model = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
        optimizer = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)
        losses = [float(step(model, optimizer, jnp.ones((1, 2)))) for _ in range(3)]
    """
    first, second, third = run(text).losses
    assert first == second == third

    first, second, third = run(remedied(text, "MLL505", ("@jax.jit", "@nnx.jit"))).losses
    assert first > second > third


def test_mll506_numpy_function_on_a_tracer_raises():
    text = """
        import jax
        import numpy as np

        @jax.jit
        def wave(x):
            return np.sin(x)

        result = wave(jax.numpy.arange(3.0))
    """
    with pytest.raises(jax.errors.TracerArrayConversionError):
        run(text)
    np.testing.assert_allclose(run(fixed(text, "MLL506")).result, np.sin([0, 1, 2]), atol=1e-6)


@pytest.mark.parametrize(
    ("concrete", "traceable", "expected"),
    [
        ("x if x > 0 else -x", "jnp.where(x > 0, x, -x)", 2.0),
        ("not x > 0", "jnp.logical_not(x > 0)", True),
        ("x < 0 and x > -1", "jnp.logical_and(x < 0, x > -1)", False),
        ("float(x)", "x.astype(float)", -2.0),
        ("x.item()", "x", -2.0),
    ],
    ids=["if", "not", "and", "float", "item"],
)
def test_mll506_python_cannot_read_a_tracers_value(concrete, traceable, expected):
    text = f"""
        import jax
        import jax.numpy as jnp

        @jax.jit
        def f(x):
            return {concrete}

        result = f(jnp.float32(-2))
    """
    with pytest.raises(jax.errors.ConcretizationTypeError):
        run(text)
    assert run(remedied(text, "MLL506", (concrete, traceable))).result == expected


def test_mll507_one_key_correlates_different_distributions():
    text = """
        import jax

        key = jax.random.key(0)
        times = jax.random.uniform(key, (2000,))
        noise = jax.random.normal(key, (2000,))
        noisy = times * noise
    """
    before = run(text)
    assert np.corrcoef(before.times, before.noise)[0, 1] > 0.95

    split = ("key = jax.random.key(0)", "key, noise_key = jax.random.split(jax.random.key(0))")
    after = run(remedied(text, "MLL507", split, ("normal(key", "normal(noise_key")))
    assert abs(np.corrcoef(after.times, after.noise)[0, 1]) < 0.1


def test_mll507_key_in_a_loop_repeats_its_draw():
    text = """
        import jax

        key = jax.random.key(0)
        draws = set()
        for step in range(4):
            draws.add(float(jax.random.normal(key)))
    """
    assert len(run(text).draws) == 1
    assert len(run(remedied(text, "MLL507", ("normal(key)", "normal(jax.random.fold_in(key, step))"))).draws) == 4


def test_mll507_parent_key_returned_after_a_split_repeats_its_draw():
    text = """
        import jax

        def step(key, _):
            next_key, noise_key = jax.random.split(key)
            return key, jax.random.normal(noise_key)

        _, draws = jax.lax.scan(step, jax.random.key(0), length=4)
    """
    assert len(np.unique(run(text).draws)) == 1
    assert len(np.unique(run(remedied(text, "MLL507", ("return key,", "return next_key,"))).draws)) == 4


def test_mll507_two_splits_of_one_key_have_equal_parts():
    text = """
        import jax

        key = jax.random.key(0)
        first = jax.random.normal(jax.random.split(key, 2)[0])
        second = jax.random.normal(jax.random.split(key, 4)[0])
        gap = first - second
    """
    assert run(text).gap == 0
    assert run(remedied(text, "MLL507", ("4)[0]", "4)[1]"))).gap != 0


def test_mll507_the_model_knows_which_draws_split_their_key():
    import inspect

    import jax
    import jax.numpy as jnp

    from mllint.domain.rows import Action, Trait
    from mllint.libraries.catalogue import BUILT_IN

    special = {
        **dict.fromkeys(("choice", "permutation", "orthogonal", "ball"), (3,)),
        **dict.fromkeys(("categorical", "dirichlet"), (jnp.ones(3),)),
        "randint": ((), 0, 5),
        "multivariate_normal": (jnp.ones(2), jnp.eye(2)),
        "multinomial": (3.0, jnp.ones(2) / 2),
    }
    derives_keys = {"split", "fold_in", "clone"}
    for name, function in inspect.getmembers(jax.random, inspect.isfunction):
        first, *rest = inspect.signature(function).parameters.values()
        if first.name == "key" and name not in derives_keys:
            args = special.get(name, [0.5 for parameter in rest if parameter.default is parameter.empty])
            steps = str(jax.make_jaxpr(lambda key, f=function, args=args: f(key, *args))(jax.random.key(0)))
            row = BUILT_IN.row(f"jax.random.{name}")
            assert row.action is Action.KEY_DRAW, name
            assert (Trait.SPLITS_KEY in row.traits) == ("random_split" in steps or "random_gamma" in steps), name


def test_mll505_a_dict_argument_is_the_functions_own_copy():
    text = """
        import jax

        @jax.jit
        def note(logs, x):
            logs["x"] = x * 2
            return logs

        logs = {}
        again = note(note(logs, 1.0), 2.0)
    """
    program = run(text)
    assert (program.logs, float(program.again["x"])) == ({}, 4.0)
    assert not findings(text, "MLL505")


@pytest.mark.parametrize("stage", ["filter", "take_while"])
def test_mll505_a_predicate_of_a_pipeline_is_traced(stage):
    text = f"""
        import numpy as np
        import tensorflow as tf

        count = len(list(tf.data.Dataset.range(200).{stage}(lambda row: np.random.rand() < 0.5)))
    """
    assert run(text).count in (0, 200)
    assert findings(text, "MLL505")


def test_mll505_nnx_control_flow_is_traced():
    text = """
        import jax.numpy as jnp
        import numpy as np
        from flax import nnx

        draws = nnx.fori_loop(0, 4, lambda i, v: v.at[i].set(np.random.normal()), jnp.zeros(4))
    """
    assert len(np.unique(run(text).draws)) == 1
    assert findings(text, "MLL505")
