"""Filter once, then train on rows, on several processes or machines.

    torchrun --nproc-per-node 2 examples/distributed.py --work runs/distributed

`--work` is a folder that every rank sees. Run the same command again to resume.
"""

import argparse
import os
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.data import Data

from pyg_spectral import filters
from pyg_spectral.nn import TermProp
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


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--dataset", choices=["digits", *CITATION_GRAPHS], default="digits")
    parser.add_argument("--root", type=Path, default="data", help="Planetoid's folder")
    parser.add_argument("--work", type=Path, default="runs/distributed")
    parser.add_argument("--backend", choices=["gloo", "nccl"], default="gloo")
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
    transform = AddChebyshevTerms(args.degree, path=args.work / "terms")
    transform.write_share(data, rank, dist.get_world_size())
    dist.barrier()
    data = transform(data)

    model = build_model(data, args.degree).to(device)
    optimizer = torch.optim.Adam(
        [
            {"params": model[0].parameters()},
            {"params": model[1:].parameters(), "weight_decay": 5e-4},
        ],
        lr=0.01,
    )
    checkpoint, done = args.work / "checkpoint.pt", 0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=device)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["epoch"]
    parallel, train = DistributedDataParallel(model), data.train_mask.nonzero()[:, 0]

    for epoch in range(done + 1, args.epochs + 1):
        # Seeded by the epoch: all ranks draw one order, and so does a resumed run.
        order = torch.randperm(len(train), generator=torch.manual_seed(epoch))
        for batch in train[order].split(args.batch_size):
            optimizer.zero_grad()
            backward(parallel, data, batch, device)
            optimizer.step()
        if rank == 0:
            state = {
                "model": model.state_dict(),
                "optimizer": optimizer.state_dict(),
                "epoch": epoch,
            }
            save_atomically(state, checkpoint)

    score = accuracy(model, data, device)
    if rank == 0:
        print(
            f"Test accuracy {score:.1%} after epoch {max(done, args.epochs)}, resumed from {done}"
        )
    del parallel  # if DDP outlives the group, gloo can deadlock on exit
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
