"""MLL80, on two real processes. All programs share one launch."""

import pytest

from tests.proofs.harness import fixed, program, remedied
from tests.proofs.two_ranks import on_two_ranks

START = """
    import torch
    import torch.distributed as dist
    from torch import nn
    from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

    torch.manual_seed(0)
    dataset = TensorDataset(torch.arange(100.0).view(100, 1))
    model = nn.parallel.DistributedDataParallel(nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-5)
"""
STEP = """
            optimizer.zero_grad()
            model(rows).square().mean().backward()
            optimizer.step()
"""
NO_SET_EPOCH = program(f"""{START}
    loader = DataLoader(dataset, batch_size=50, sampler=DistributedSampler(dataset))
    result = []
    for epoch in range(3):
        for (rows,) in loader:
            result.append(rows.flatten().tolist()){STEP}""")
LONE_REDUCE = program("""
    import torch
    import torch.distributed as dist

    loss, count = torch.tensor(1000.0), torch.tensor(1.0)
    if dist.get_rank() == 0:
        dist.all_reduce(loss)
    dist.all_reduce(count)
    result = count.item()
""")
# The call that rank 0 is left waiting in gets a partner, so that the launch can go on.
RELEASE = "if dist.get_rank() == 1:\n    dist.all_reduce(torch.tensor(0.0))\n"
BYPASS = program(f"""{START}
    for epoch in range(1):
        for (rows,) in DataLoader(dataset, batch_size=10, sampler=DistributedSampler(dataset)):{STEP}
    result = model.module.weight.item()
""").replace("model(rows)", "model.module(rows)")
UNSHARDED = program(f"""{START}
    loader = DataLoader(dataset, batch_size=10, shuffle=True)
    result = []
    for epoch in range(1):
        for (rows,) in loader:
            result += rows.flatten().tolist(){STEP}""")
SHARDED = ("shuffle=True", "sampler=DistributedSampler(dataset)")
SEED_BY_RANK = UNSHARDED.replace("shuffle=True", "sampler=DistributedSampler(dataset, seed=dist.get_rank())")
GATHERED = program(f"""{START}
    scale = nn.Parameter(torch.ones(()))
    local = model(torch.ones(2, 1))
    parts = [torch.zeros_like(local) for _ in range(2)]
    dist.all_gather(parts, local)
    (torch.cat(parts) * scale).sum().backward()
    result = model.module.weight.grad is not None
""")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    programs = {
        "no set_epoch": NO_SET_EPOCH,
        "set_epoch": fixed(NO_SET_EPOCH, "MLL801"),
        "lone reduce": LONE_REDUCE + RELEASE,
        "common reduce": remedied(LONE_REDUCE, "MLL802", ("if dist.get_rank() == 0:\n    ", "")),
        "bypass": BYPASS,
        "wrapper": fixed(BYPASS, "MLL803"),
        "unsharded": UNSHARDED,
        "sharded": remedied(UNSHARDED, "MLL804", SHARDED),
        "seed by rank": SEED_BY_RANK,
        "common seed": remedied(SEED_BY_RANK, "MLL804", ("seed=dist.get_rank()", "seed=7")),
        "gathered": GATHERED,
        "local put back": remedied(GATHERED, "MLL102", ("(torch.cat", "parts[dist.get_rank()] = local\n(torch.cat")),
    }
    return on_two_ranks(programs, tmp_path_factory.mktemp("ranks"))


def test_without_set_epoch_a_rank_repeats_one_shard_in_one_order(results):
    assert len({tuple(epoch) for epoch in results["no set_epoch"][0]}) == 1
    assert len({frozenset(epoch) for epoch in results["set_epoch"][0]}) == 3


def test_lone_collective_pairs_with_another_ranks_next_one(results):
    assert results["lone reduce"][1] == 1001
    assert results["common reduce"] == [2, 2]


def test_ranks_train_apart_when_the_wrapper_is_bypassed(results):
    assert results["bypass"][0] != results["bypass"][1]
    assert results["wrapper"][0] == results["wrapper"][1]


def test_without_a_sampler_all_ranks_see_the_same_batches(results):
    assert results["unsharded"][0] == results["unsharded"][1]
    assert set(results["sharded"][0]).isdisjoint(results["sharded"][1])


def test_sampler_seeded_by_rank_leaves_samples_out(results):
    assert len(set().union(*results["seed by rank"])) < 85
    assert len(set().union(*results["common seed"])) == 100


def test_gathered_tensors_give_the_model_no_gradient(results):
    assert results["gathered"] == [False, False]
    assert results["local put back"] == [True, True]
