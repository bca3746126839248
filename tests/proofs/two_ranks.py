"""Runs programs on two gloo processes on loopback. As a script, it is one of those processes."""

import json
import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path


def on_two_ranks(programs, folder):
    """Maps each program's name to the `result` that it leaves on each rank."""
    (folder / "programs.json").write_text(json.dumps(programs), encoding="utf-8")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    ranks = [subprocess.Popen([sys.executable, __file__, str(folder), rank], env=environment) for rank in "01"]
    try:
        assert [process.wait(timeout=300) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()
    results = [json.loads((folder / f"{rank}.json").read_text(encoding="utf-8")) for rank in "01"]
    return {name: [result[name] for result in results] for name in programs}


def _serve(folder, rank):
    import torch.distributed as dist

    store = (folder / "rendezvous").as_uri()
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2, timeout=timedelta(seconds=120))
    results = {}
    for name, text in json.loads((folder / "programs.json").read_text(encoding="utf-8")).items():
        variables = {}
        exec(text, variables)
        results[name] = variables["result"]
        dist.barrier()
    (folder / f"{rank}.json").write_text(json.dumps(results), encoding="utf-8")
    dist.destroy_process_group()


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]))
