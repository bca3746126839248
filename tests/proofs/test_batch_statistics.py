"""MLL612 and MLL614: batch norm's running mean stays at its start."""

import pytest

from tests.proofs.harness import fixed, program, remedied, run


def test_mll612_keras_runs_in_inference_under_a_tape():
    text = program("""
        import keras
        import tensorflow as tf

        norm = keras.layers.BatchNormalization(momentum=0.5)
        model, optimizer = keras.Sequential([norm, keras.layers.Dense(1)]), keras.optimizers.SGD()
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(tf.fill((4, 1), 8.0)))
        optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))
        mean = norm.moving_mean.numpy().item()
    """)
    assert run(text).mean == 0
    assert run(fixed(text, "MLL612")).mean == pytest.approx(4)


def test_mll614_linen_changes_no_statistics_in_place():
    text = program("""
        import flax.linen as nn
        import jax
        import jax.numpy as jnp

        model, x = nn.BatchNorm(use_running_average=False, momentum=0.5), jnp.full((4, 1), 8.0)

        def train_step(params, stats):
            def loss(params):
                y, new = model.apply({"params": params, "batch_stats": stats}, x, mutable=["batch_stats"])
                return y.mean(), new

            gradients, new = jax.grad(loss, has_aux=True)(params)
            return gradients, stats

        variables = model.init(jax.random.key(0), x)
        mean = train_step(variables["params"], variables["batch_stats"])[1]["mean"].item()
    """)
    assert run(text).mean == 0
    kept = remedied(text, "MLL614", ("return gradients, stats", 'return gradients, new["batch_stats"]'))
    assert run(kept).mean == pytest.approx(4)
