"""Train on several processes or machines.

    torchrun --nproc-per-node 2 examples/distributed.py --work runs/distributed

By default it filters once, and then trains on rows. With `--full-batch` it trains a ResidualGNN
whose features are sharded by nodes. `--work` is a folder that every rank sees. Run the same
command again to resume.
"""

import argparse
import gc
import os
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_module, distribute_tensor
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.data import Data

from pyg_spectral import filters
from pyg_spectral.nn import ResidualGNN, TermProp
from pyg_spectral.transforms import AddChebyshevTerms

from common import CITATION_GRAPHS, digits, planetoid


def build_model(data: Data, degree: int) -> torch.nn.Module:
    torch.manual_seed(0)
    return torch.nn.Sequential(
        TermProp(filters.GPR(degree)),
        torch.nn.Linear(data.num_features, 64),
        torch.nn.ReLU(),
        torch.nn.Linear(64, int(data.y.max()) + 1),
    )


def backward(model: torch.nn.Module, data: Data, batch: Tensor, device: torch.device) -> None:
    """Leave the gradient of the whole batch's mean loss, each rank reading only its share."""
    share = batch[dist.get_rank() :: dist.get_world_size()]
    out = model(data.terms[share].to(device))
    loss = F.cross_entropy(out, data.y[share].to(device), reduction="sum")
    # DDP averages over ranks, whose shares need not be equally large.
    (loss * dist.get_world_size() / len(batch)).backward()


def save_atomically(state: dict, path: Path) -> None:
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


@torch.no_grad()
def accuracy(model: torch.nn.Module, data: Data, device: torch.device) -> float:
    nodes = data.test_mask.nonzero()[:, 0]
    correct = torch.zeros((), dtype=torch.int64, device=device)
    for part in nodes[dist.get_rank() :: dist.get_world_size()].split(4096):
        correct += (model(data.terms[part].to(device)).argmax(1) == data.y[part].to(device)).sum()
    dist.all_reduce(correct)
    return correct.item() / len(nodes)


def epochs(
    model: torch.nn.Module, optimizer: torch.optim.Optimizer, args: argparse.Namespace
) -> Iterator[int]:
    """Those that are left, with a checkpoint after each. It holds whole tensors, not shards."""
    checkpoint, whole, done = args.work / "checkpoint.pt", StateDictOptions(full_state_dict=True), 0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location="cpu")
        set_state_dict(
            model,
            optimizer,
            model_state_dict=state["model"],
            optim_state_dict=state["optimizer"],
            options=whole,
        )
        done = state["epoch"]
    dist.barrier()
    if dist.get_rank() == 0:
        print(f"Training to epoch {args.epochs}, resumed from {done}")
    for epoch in range(done + 1, args.epochs + 1):
        yield epoch
        states = get_state_dict(model, optimizer, options=whole)
        if dist.get_rank() == 0:
            save_atomically(
                {"model": states[0], "optimizer": states[1], "epoch": epoch}, checkpoint
            )


def train_on_rows(data: Data, device: torch.device, args: argparse.Namespace) -> float:
    transform = AddChebyshevTerms(args.degree, path=args.work / "terms")
    transform.write_share(data, dist.get_rank(), dist.get_world_size())
    dist.barrier()
    data = transform(data)

    model = build_model(data, args.degree).to(device)
    groups = [
        {"params": model[0].parameters()},
        {"params": model[1:].parameters(), "weight_decay": 5e-4},
    ]
    optimizer = torch.optim.Adam(groups, lr=0.01)
    parallel, train = DistributedDataParallel(model), data.train_mask.nonzero()[:, 0]
    for epoch in epochs(model, optimizer, args):
        # Seeded by the epoch: all ranks draw one order, and so does a resumed run.
        order = torch.randperm(len(train), generator=torch.manual_seed(epoch))
        for batch in train[order].split(args.batch_size):
            optimizer.zero_grad()
            backward(parallel, data, batch, device)
            optimizer.step()
    return accuracy(model, data, device)


def train_full_batch(data: Data, device: torch.device, args: argparse.Namespace) -> float:
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    x, y, train, test = (
        distribute_tensor(part, mesh, [Shard(0)], src_data_rank=None)
        for part in (data.x, data.y, data.train_mask, data.test_mask)
    )
    y, train, test = y.to_local(), train.to_local(), test.to_local()
    edge_index, classes = data.edge_index.to(device), int(data.y.max()) + 1
    torch.manual_seed(0)
    model = ResidualGNN(
        x.size(1), 32, 2, classes, norm=torch.nn.LayerNorm(32), filter=filters.GPR(args.degree)
    )
    model = distribute_module(model, mesh)  # which replicates the parameters
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in epochs(model, optimizer, args):
        optimizer.zero_grad()
        # Each rank has the loss of its own rows, and the gradients add up.
        loss = F.cross_entropy(model(x, edge_index).to_local()[train], y[train], reduction="sum")
        (loss / int(data.train_mask.sum())).backward()
        optimizer.step()
    with torch.no_grad():
        correct = (model.eval()(x, edge_index).to_local().argmax(1) == y)[test].sum()
    dist.all_reduce(correct)
    return correct.item() / int(data.test_mask.sum())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--dataset", choices=["digits", *CITATION_GRAPHS], default="digits")
    parser.add_argument("--root", type=Path, default="data", help="Planetoid's folder")
    parser.add_argument("--work", type=Path, default="runs/distributed")
    parser.add_argument("--backend", choices=["gloo", "nccl"], default="gloo")
    parser.add_argument("--full-batch", action="store_true", help="shard the features by nodes")
    parser.add_argument("--degree", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=32, help="over all ranks")
    parser.add_argument("--epochs", type=int, default=50)
    args = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start this with torchrun")

    device = torch.device("cpu")
    if args.backend == "nccl":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group(args.backend, timeout=timedelta(hours=12))  # the terms may take long
    rank = dist.get_rank()

    for turn in (True, False):  # rank 0 first, since a dataset's first load writes files
        if (rank == 0) == turn:
            data = digits() if args.dataset == "digits" else planetoid(args.dataset, args.root)
        dist.barrier()
    args.work.mkdir(parents=True, exist_ok=True)
    score = (train_full_batch if args.full_batch else train_on_rows)(data, device, args)
    if rank == 0:
        print(f"Test accuracy {score:.1%}", flush=True)
    dist.barrier()
    gc.collect()  # if DDP outlives the group, gloo can deadlock on exit
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
    os._exit(0)  # DTensor's caches keep gloo's threads alive, which can abort Python's shutdown
