"""Sharded layers and examples/distributed.py under the real torchrun, on loopback."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

from pyg_spectral.nn import FilterProp

EXAMPLES = Path(__file__).parents[1] / "examples"
TESTS, EPOCHS = Path(__file__).parent, 60


def torchrun(script, *arguments, ranks=2):
    launcher = f"-m torch.distributed.run --nproc-per-node {ranks} --nnodes 1 --rdzv-backend c10d"
    loopback = "--rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    path = os.pathsep.join([str(EXAMPLES), str(TESTS), os.environ.get("PYTHONPATH", "")])
    return subprocess.Popen(
        [sys.executable, *f"{launcher} {loopback}".split(), script, *map(str, arguments)],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ
        | {"PYTHONPATH": path, "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"},
    )


def finish(process):
    try:
        output = process.communicate(timeout=200)[0]
    finally:
        process.terminate()
    assert process.returncode == 0
    return output


def test_two_ranks_give_the_gradients_of_one_process(tmp_path, monkeypatch):
    script = tmp_path / "gradients.py"
    script.write_text("""
import sys, torch, torch.distributed as dist
from distributed import AddChebyshevTerms, DistributedDataParallel, backward, build_model, digits
dist.init_process_group("gloo")
data, transform = digits(), AddChebyshevTerms(10, path=sys.argv[1] + "/terms")
transform.write_share(data, dist.get_rank(), 2)
dist.barrier()
data, model, found = transform(data), build_model(data, 10), {}
parallel = DistributedDataParallel(model)
for size in (33, 1):  # unequal shares, and an empty one
    model.zero_grad()
    backward(parallel, data, torch.arange(size), torch.device("cpu"))
    found[size] = [p.grad.clone() for p in model.parameters()]
torch.save(found, f"{sys.argv[1]}/rank-{dist.get_rank()}.pt")
del parallel
dist.destroy_process_group()
""")
    finish(torchrun(script, tmp_path))

    monkeypatch.syspath_prepend(EXAMPLES)
    from distributed import build_model, digits

    data = digits()
    model = build_model(data, 10)
    out = model[1:](FilterProp(model[0].filter)(data.x, data.edge_index))
    for rank in (0, 1):
        for size, found in torch.load(tmp_path / f"rank-{rank}.pt").items():
            loss = torch.nn.functional.cross_entropy(out[:size], data.y[:size])
            torch.testing.assert_close(
                found, torch.autograd.grad(loss, model.parameters(), retain_graph=True)
            )


@pytest.mark.parametrize("ranks", [2, 3])
def test_sharded_layers_give_the_results_of_one_process(ranks):
    assert finish(torchrun(TESTS / "on_shards.py", ranks=ranks)).count("All agree") == ranks


@pytest.mark.parametrize("mode", [[], ["--full-batch"]], ids=["rows", "full batch"])
def test_a_run_with_a_killed_rank_resumes_to_the_same_end(mode, tmp_path):
    def start(name):
        return torchrun(
            EXAMPLES / "distributed.py", "--work", tmp_path / name, "--epochs", EPOCHS, *mode
        )

    assert "resumed from 0" in finish(start("unbroken"))

    doomed, checkpoint = start("broken"), tmp_path / "broken" / "checkpoint.pt"
    while not checkpoint.exists() and doomed.poll() is None:
        time.sleep(0.005)
    psutil.Process(doomed.pid).children()[-1].kill()
    doomed.communicate()
    reached = torch.load(checkpoint)["epoch"]
    assert 0 < reached < EPOCHS

    assert f"resumed from {reached}" in finish(start("broken"))
    ends = (
        torch.load(tmp_path / name / "checkpoint.pt")["model"] for name in ("unbroken", "broken")
    )
    torch.testing.assert_close(*ends, rtol=0, atol=0)
