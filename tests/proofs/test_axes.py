"""MLL705-708: each mistake raises nothing and lets the wrong elements meet."""

import torch

from tests.proofs.harness import fixed, remedied, run


def test_a_sequence_first_layer_mixes_the_samples_of_a_batch():
    bad = """
        import torch
        from torch import nn

        torch.manual_seed(0)
        recur = nn.GRU(4, 8)
        data = torch.randn(6, 10, 4)
        outputs = []
        for size in (3, 6):
            for windows in torch.utils.data.DataLoader(data, batch_size=size):
                states, _ = recur(windows)
            outputs.append(states[-1])
    """
    assert not torch.allclose(*run(bad).outputs, atol=1e-3)
    assert torch.allclose(*run(fixed(bad, "MLL705")).outputs, atol=1e-5)


def test_a_softmax_over_the_batch_gives_rows_that_are_no_distributions():
    bad = """
        import torch
        from torch import nn

        torch.manual_seed(0)
        net = nn.Linear(4, 3)
        for rows in torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=8):
            chances = net(rows).softmax(dim=0)
            guesses = chances.argmax(dim=1)
    """
    assert not torch.allclose(run(bad).chances.sum(1), torch.ones(8), atol=0.1)
    assert torch.allclose(run(fixed(bad, "MLL706")).chances.sum(1), torch.ones(8))


def test_a_reshape_does_not_move_axes():
    bad = """
        import torch

        states = torch.randn(4, 6, 8)
        batch, time, channels = states.shape
        moved = states.view(batch, channels, time)
        flat = moved.view(batch, -1)
    """
    before, after = run(bad), run(fixed(bad, "MLL707"))
    assert (before.moved == before.states.transpose(1, 2)).float().mean() < 0.05
    assert torch.equal(after.moved, after.states.transpose(1, 2))


def test_a_float_mask_of_zeros_and_ones_lets_the_future_through():
    bad = """
        import torch
        import torch.nn.functional as F

        torch.manual_seed(0)
        history = torch.randn(1, 2, 8, 4)
        edited = history.clone()
        edited[:, :, -1] += 1.0
        visible = torch.ones(8, 8).tril()
        firsts = [F.scaled_dot_product_attention(x, x, x, attn_mask=visible)[:, :, 0] for x in (history, edited)]
    """
    assert not torch.allclose(*run(bad).firsts, atol=1e-3)
    assert torch.allclose(*run(remedied(bad, "MLL708", (".tril()", ".tril().bool()"))).firsts)
