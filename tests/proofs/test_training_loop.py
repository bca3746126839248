"""MLL601-608: what the order of calls in a training loop does to the weights."""

import numpy as np
import pytest

from tests.proofs.harness import fixed, program, remedied, run

# The loss below has gradient 100 everywhere, so the weight's final value adds up the updates exactly.
ONE_WEIGHT = program("""
    import torch
    from torch import nn

    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    x = torch.tensor([100.0])
""")

WITH_DROPOUT = program("""
    import torch
    from torch import nn

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 32), nn.BatchNorm1d(32), nn.Dropout(0.5), nn.Linear(32, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    x = torch.randn(16, 4)
""")


def distance_moved(text):
    return -run(text).model.weight.item()


def test_mll601_uncleared_gradients_add_up():
    text = ONE_WEIGHT + program("""
        for _ in range(3):
            loss = model(x).sum()
            loss.backward()
            optimizer.step()
    """)
    assert distance_moved(text) == 100 + 200 + 300
    assert distance_moved(fixed(text, "MLL601")) == 3 * 100


def test_mll602_clearing_before_step_stops_training():
    text = ONE_WEIGHT + program("""
        for _ in range(3):
            loss = model(x).sum()
            loss.backward()
            optimizer.zero_grad()
            optimizer.step()
    """)
    assert distance_moved(text) == 0
    assert distance_moved(fixed(text, "MLL602")) == 3 * 100


def test_mll602_clipping_before_backward_clips_nothing():
    text = ONE_WEIGHT + program("""
        for _ in range(3):
            optimizer.zero_grad()
            loss = model(x).sum()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            loss.backward()
            optimizer.step()
    """)
    assert distance_moved(text) == 3 * 100
    assert distance_moved(fixed(text, "MLL602")) == pytest.approx(3)


def test_mll602_clipping_after_step_clips_nothing():
    text = ONE_WEIGHT + program("""
        for _ in range(3):
            optimizer.zero_grad()
            loss = model(x).sum()
            loss.backward()
            optimizer.step()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    """)
    assert distance_moved(text) == 3 * 100
    assert distance_moved(fixed(text, "MLL602")) == pytest.approx(3)


def test_mll602_clipping_scaled_gradients_shrinks_updates_by_the_scale():
    text = ONE_WEIGHT + program("""
        scaler = torch.amp.GradScaler("cpu", init_scale=1024.0)
        for _ in range(3):
            optimizer.zero_grad()
            loss = model(x).sum()
            scaler.scale(loss).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
    """)
    assert distance_moved(text) == pytest.approx(3 / 1024)
    assert distance_moved(fixed(text, "MLL602")) == pytest.approx(3)


def test_mll602_scheduler_stepped_first_skips_the_first_rate():
    text = ONE_WEIGHT + program("""
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.5)
        for _ in range(3):
            optimizer.zero_grad()
            loss = model(x).sum()
            loss.backward()
            scheduler.step()
            optimizer.step()
    """)
    with pytest.warns(UserWarning, match="before `optimizer.step"):
        assert distance_moved(text) == 50 + 25 + 12.5
    assert distance_moved(fixed(text, "MLL602")) == 100 + 50 + 25


def test_mll603_rebuilt_optimizer_forgets_its_momentum():
    text = """
        import torch
        from torch import nn

        model = nn.Linear(1, 1, bias=False)
        nn.init.zeros_(model.weight)
        x = torch.tensor([100.0])
        for _ in range(3):
            optimizer = torch.optim.SGD(model.parameters(), lr=1.0, momentum=0.5)
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()
    """
    assert distance_moved(text) == 3 * 100
    assert distance_moved(fixed(text, "MLL603")) == 100 + 150 + 175


def test_mll604_evaluation_in_train_mode_is_random_and_moves_batch_norm():
    text = WITH_DROPOUT + program("""
        for _ in range(3):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), x).backward()
            optimizer.step()

        def evaluate():
            with torch.no_grad():
                return nn.functional.mse_loss(model(x), x).item()

        scores = {evaluate(), evaluate()}
    """)
    before, after = run(text), run(fixed(text, "MLL604"))
    assert (len(before.scores), before.model[1].num_batches_tracked) == (2, 5)
    assert (len(after.scores), after.model[1].num_batches_tracked) == (1, 3)


def test_mll604_training_after_eval_leaves_batch_norm_frozen():
    text = WITH_DROPOUT + program("""
        for epoch in range(3):
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(x), x)
            loss.backward()
            optimizer.step()

            model.eval()
            with torch.no_grad():
                val_loss = nn.functional.mse_loss(model(x), x).item()
    """)
    assert run(text).model[1].num_batches_tracked == 1
    assert run(fixed(text, "MLL604")).model[1].num_batches_tracked == 3


def test_mll605_functional_dropout_stays_on_after_eval():
    text = """
        import torch
        import torch.nn.functional as F

        class Net(torch.nn.Module):
            def forward(self, x):
                return F.dropout(x, 0.5)

        torch.manual_seed(0)
        x = torch.ones(1000)
        dropped_in_training = (Net()(x) == 0).float().mean().item()
        dropped_in_eval = (Net().eval()(x) == 0).float().mean().item()
    """
    assert run(text).dropped_in_eval == pytest.approx(0.5, abs=0.1)

    after = run(fixed(text, "MLL605"))
    assert after.dropped_in_eval == 0
    assert after.dropped_in_training == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("library", "statement", "wanted"),
    [
        ("torch", "x.masked_fill(torch.tensor([True, False]), 9.0)", [9.0, 0.5]),
        ("jax.numpy", "x.at[0].set(9.0)", [9.0, 0.5]),
    ],
    ids=["masked_fill", "at-set"],
)
def test_mll606_dropped_result_changes_nothing(library, statement, wanted):
    text = f"""
        import {library}

        x = {library}.ones(2) / 2
        {statement}
        values = x.tolist()
    """
    assert run(text).values == [0.5, 0.5]
    assert run(fixed(text, "MLL606")).values == wanted


def test_mll606_dropped_cast_changes_nothing():
    text = """
        import torch

        x = torch.ones(2, dtype=torch.float64)
        x.to(torch.float32)
        dtype = str((x + 1).dtype)
    """
    assert run(text).dtype == "torch.float64"
    assert run(fixed(text, "MLL606")).dtype == "torch.float32"


def test_mll606_dropped_apply_updates_never_trains():
    text = """
        import jax.numpy as jnp
        import optax

        params = jnp.zeros(1)
        optimizer = optax.sgd(1.0)
        state = optimizer.init(params)
        for _ in range(3):
            updates, state = optimizer.update(jnp.ones(1), state)
            optax.apply_updates(params, updates)
    """
    assert run(text).params.tolist() == [0]
    assert run(fixed(text, "MLL606")).params.tolist() == [-3]


# The workers touch neither JAX nor TensorFlow, whose threads the warning is about.
@pytest.mark.filterwarnings("ignore:.*fork")
def test_mll607_stored_generator_repeats_across_workers_and_epochs():
    text = """
        import numpy as np
        import torch
        from torch.utils.data import DataLoader, Dataset

        class Noise(Dataset):
            def __init__(self):
                self.rng = np.random.default_rng(0)

            def __len__(self):
                return 8

            def __getitem__(self, index):
                return self.rng.random()

        torch.manual_seed(0)
        loader = DataLoader(Noise(), num_workers=2, multiprocessing_context="fork", timeout=120)
        draws = {sample.item() for epoch in range(2) for sample in loader}
    """
    assert len(run(text).draws) == 4

    no_generator = ("    def __init__(self):\n        self.rng = np.random.default_rng(0)\n\n", "")
    after = remedied(text, "MLL607", no_generator, ("self.rng.random()", "np.random.random()"))
    assert len(run(after).draws) == 16


def test_mll608_regularizer_has_no_effect_without_model_losses():
    text = """
        import keras
        import tensorflow as tf

        model = keras.Sequential([
            keras.Input((2,)),
            keras.layers.Dense(1, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(0.25)),
        ])
        optimizer = keras.optimizers.SGD(1.0)
        x, y = tf.zeros((4, 2)), tf.zeros((4, 1))
        for _ in range(3):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(x) - y))
            gradients = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(gradients, model.trainable_variables))
        kernel = model.get_weights()[0]
    """
    # The data gives no gradient, so only the penalty can move the kernel: it halves it on each step.
    np.testing.assert_array_equal(run(text).kernel, 1.0)
    np.testing.assert_array_equal(run(fixed(text, "MLL608")).kernel, 0.125)
