"""MLL308-310, 403, 404, 602, 609-611, 613 and 833-835: what each does to a small PyTorch run."""

import pytest
import torch

from tests.proofs.harness import assert_cured, fixed, program, remedied, run

# The loss `model(x).sum()` has the gradient x, so the weight's final value adds up the updates exactly.
ONE_WEIGHT = program("""
    import torch
    from torch import nn

    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    x = torch.ones(1, 1)
""")

LIGHTNING = program("""
    import lightning as L
    import torch
    from torch import nn
    from torch.utils.data import DataLoader

    class Net(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(1, 1, bias=False)
            nn.init.zeros_(self.layer.weight)

        def training_step(self, batch):
            loss = self.layer(batch).sum()
            return loss

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), lr=1.0)
            return optimizer

    model = Net()
    options = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
    trainer = L.Trainer(max_epochs=2, accelerator="cpu", **options)
    trainer.fit(model, DataLoader(torch.ones(10, 1)))
""")


def moved(text):
    return -next(run(text).model.parameters()).item()


@pytest.mark.parametrize("layers", ["[nn.Linear(16, 16)]", "[nn.Linear(16, 16), nn.ReLU()]"])
def test_mll308_a_multiplied_list_has_one_layers_weights(layers):
    text = program(f"""
        from torch import nn

        count = sum(weight.numel() for weight in nn.Sequential(*{layers} * 4).parameters())
    """)
    assert run(text).count == 272
    assert run(fixed(text, "MLL308")).count == 4 * 272


@pytest.mark.parametrize(
    "change",
    [
        "model[0] = nn.Linear(1, 1)",
        "model.load_state_dict({name: value.clone() for name, value in model.state_dict().items()}, assign=True)",
        "nn.utils.parametrizations.weight_norm(model[0])",
    ],
)
def test_mll309_replaced_weights_never_move(change):
    text = program(f"""
        import torch
        from torch import nn

        model = nn.Sequential(nn.Linear(1, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
        {change}
        before = model[0].weight.item()
        model(torch.ones(1)).sum().backward()
        optimizer.step()
        change = abs(model[0].weight.item() - before)
    """)
    assert run(text).change == 0
    assert run(fixed(text, "MLL309")).change == pytest.approx(1)


@pytest.mark.parametrize("freeze", ["body.requires_grad = False", "body.weight.require_grad = False"])
def test_mll310_the_weights_still_train(freeze):
    text = program(f"""
        import torch
        from torch import nn

        body, head = nn.Linear(1, 1), nn.Linear(1, 1)
        model = nn.Sequential(body, head)
        {freeze}
        optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
        model(torch.ones(1)).sum().backward()
    """)
    assert run(text).body.weight.grad is not None
    assert run(fixed(text, "MLL310")).body.weight.grad is None


def test_mll403_small_gradients_become_zero():
    text = ONE_WEIGHT + program("""
        with torch.autocast("cpu", dtype=torch.float16):
            loss = model(x).float().sum() / 1e8
        loss.backward()
        optimizer.step()
    """)
    assert moved(text) == 0
    assert moved(remedied(text, "MLL403", ("torch.float16", "torch.bfloat16"))) == pytest.approx(1e-8, rel=0.01)


def test_mll404_later_passes_use_the_first_weights():
    text = ONE_WEIGHT + program("""
        outputs = []
        with torch.autocast("cpu"):
            for _ in range(3):
                optimizer.zero_grad()
                loss = model(x).sum()
                loss.backward()
                optimizer.step()
                outputs.append(loss.item())
    """)
    assert run(text).outputs == [0, 0, 0]
    assert run(fixed(text, "MLL404")).outputs == [0, -1, -2]


def test_mll602_a_plain_step_applies_the_loss_scale():
    text = ONE_WEIGHT + program("""
        scaler = torch.amp.GradScaler("cpu", init_scale=1024.0)
        scaler.scale(model(x).sum()).backward()
        optimizer.step()
    """)
    assert moved(text) == 1024
    assert moved(remedied(text, "MLL602", ("optimizer.step()", "scaler.step(optimizer)"))) == 1


def test_mll609_only_the_last_micro_batch_counts():
    text = ONE_WEIGHT + program("""
        for i, batch in enumerate(torch.tensor([[100.0], [2.0]])):
            optimizer.zero_grad()
            (model(batch).sum() / 2).backward()
            if (i + 1) % 2 == 0:
                optimizer.step()
    """)
    assert moved(text) == 1
    assert moved(fixed(text, "MLL609")) == 51


def test_mll609_under_accelerate():
    text = ONE_WEIGHT + program("""
        from accelerate import Accelerator

        accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
        model, optimizer = accelerator.prepare(model, optimizer)
        for batch in torch.tensor([[100.0], [2.0]]):
            with accelerator.accumulate(model):
                optimizer.zero_grad()
                accelerator.backward(model(batch).sum())
                optimizer.step()
    """)
    assert moved(text) == 1
    assert moved(fixed(text, "MLL609")) == 51


def test_mll610_a_schedule_in_epochs_swings_when_stepped_per_batch():
    text = ONE_WEIGHT + program("""
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=4)
        rates = []
        for epoch in range(4):
            for batch in torch.ones(5, 1):
                rates.append(optimizer.param_groups[0]["lr"])
                optimizer.zero_grad()
                model(batch).sum().backward()
                optimizer.step()
                scheduler.step()
    """)
    swinging, falling = run(text).rates, run(fixed(text, "MLL610")).rates
    assert swinging != sorted(swinging, reverse=True)
    assert falling == sorted(falling, reverse=True)


def test_mll610_lightning_steps_once_an_epoch_by_default():
    schedule = "[torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.estimated_stepping_batches)]"
    text = LIGHTNING.replace("return optimizer", f"return [optimizer], {schedule}")
    assert run(text).trainer.optimizers[0].param_groups[0]["lr"] > 0.97
    assert run(fixed(text, "MLL610")).trainer.optimizers[0].param_groups[0]["lr"] == pytest.approx(0)


def test_mll611_and_enters_only_the_last_manager():
    text = ONE_WEIGHT + 'with torch.no_grad() and torch.autocast("cpu"):\n    y = model(x)\n'
    assert run(text).y.requires_grad
    after = run(fixed(text, "MLL611")).y
    assert not after.requires_grad and after.dtype == torch.bfloat16


def test_mll611_a_bare_manager_does_nothing():
    text = ONE_WEIGHT + "torch.no_grad()\ny = model(x)\n"
    assert run(text).y.requires_grad
    assert not run(remedied(text, "MLL611", ("torch.no_grad()\n", "with torch.no_grad():\n    "))).y.requires_grad


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("left_out", ["loss.backward()", "optimizer.step()"])
def test_mll613_nothing_moves_and_nothing_warns(left_out):
    whole = ONE_WEIGHT + program("""
        for _ in range(3):
            optimizer.zero_grad()
            loss = model(x).sum()
            loss.backward()
            optimizer.step()
    """)
    text = whole.replace(f"    {left_out}\n", "")
    assert_cured(text, whole, "MLL613")
    assert (moved(text), moved(whole)) == (0, 3)


def test_mll613_lightning_skips_a_step_that_returns_nothing():
    text = LIGHTNING.replace("        return loss\n", "")
    assert_cured(text, LIGHTNING, "MLL613")
    with pytest.warns(UserWarning, match="returned `None`"):
        assert moved(text) == 0
    assert moved(LIGHTNING) == 20


@pytest.mark.parametrize(("target", "seen"), [("valid.dataset", ["plain", "plain"]), ("valid", ["flip", "flip"])])
def test_mll833_subsets_have_one_transform(target, seen):
    text = program(f"""
        from torch.utils.data import Dataset, Subset

        class Images(Dataset):
            def __init__(self, transform):
                self.transform = transform

            def __getitem__(self, index):
                return self.transform

        whole = Images("flip")
        train, valid = Subset(whole, [0]), Subset(whole, [1])
        {target}.transform = "plain"
        seen = [train[0], valid[0]]
    """)
    assert run(text).seen == seen
    apart = remedied(text, "MLL833", (f'{target}.transform = "plain"', 'valid = Subset(Images("plain"), [1])'))
    assert run(apart).seen == ["flip", "plain"]


def test_mll834_every_epoch_has_the_first_ones_order():
    text = program("""
        import itertools

        from torch.utils.data import DataLoader

        stream = itertools.cycle(DataLoader(range(50), batch_size=50, shuffle=True))
        orders = {tuple(next(stream).tolist()) for _ in range(5)}
    """)
    assert len(run(text).orders) == 1
    assert len(run(fixed(text, "MLL834")).orders) == 5


def test_mll835_each_worker_yields_everything():
    text = program("""
        from torch.utils.data import DataLoader, IterableDataset, get_worker_info

        class Numbers(IterableDataset):
            def __iter__(self):
                return iter(range(8))

        samples = list(DataLoader(Numbers(), num_workers=2, multiprocessing_context="fork", timeout=120))
    """)
    assert len(run(text).samples) == 16
    assert len(run(remedied(text, "MLL835", ("range(8)", "range(get_worker_info().id, 8, 2)"))).samples) == 8
