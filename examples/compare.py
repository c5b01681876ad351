"""Train the four generations beside PyG's GCNConv and ChebConv, with one recipe."""

import argparse
import statistics
from pathlib import Path

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.data import Data
from tqdm.auto import tqdm

from pyg_spectral import Eigenbasis, filters, nn

from common import CITATION_GRAPHS, digits, mean_and_spread, planetoid, print_table
from recipe import MakeLayer, TwoLayers, train

FULL_BASIS_NODES, TRUNCATED_MODES = 5000, 512
LAYERS = "v1", "v2", "v3", "GCN", "PyG-Cheb", "PyG-GCN"


class DenseInput(TwoLayers):
    """For PyG's ChebConv: the same cheap sparse dropout, and then the dense tensor it needs."""

    def drop_input(self, x: Tensor) -> Tensor:
        return super().drop_input(x).to_dense()


def layer_and_graph(name: str, data: Data) -> tuple[str, MakeLayer, object]:
    if name == "v1":
        k = None if data.num_nodes <= FULL_BASIS_NODES else TRUNCATED_MODES
        basis = Eigenbasis.from_graph(data.edge_index, num_nodes=data.num_nodes, k=k)
        label = f"v1 `FourierConv`, {basis.num_modes:,} modes"
        return label, lambda i, o: nn.FourierConv(i, o, filters.Free.like(basis), bias=False), basis
    label, make = {
        "v2": ("v2 `PolyConv`, degree 2", lambda i, o: nn.PolyConv(i, o, 2, bias=False)),
        "v3": ("v3 `ChebConv`, K=3", lambda i, o: nn.ChebConv(i, o, 3, bias=False)),
        "GCN": ("`GCNConv`", lambda i, o: nn.GCNConv(i, o, bias=False)),
        "PyG-Cheb": ("PyG's `ChebConv`, K=3", lambda i, o: pyg.ChebConv(i, o, 3, bias=False)),
        "PyG-GCN": ("PyG's `GCNConv`", lambda i, o: pyg.GCNConv(i, o, cached=True, bias=False)),
    }[name]
    return label, make, data.edge_index


@torch.no_grad()
def difference_from_pyg(name: str, model: TwoLayers, x: Tensor, data: Data) -> str:
    """The largest gap between the trained model's outputs and the built-in's, at its weights."""
    if name not in ("v3", "GCN"):
        return ""
    twin = DenseInput(layer_and_graph("PyG-Cheb" if name == "v3" else "PyG-GCN", data)[1], data)
    twin.load_state_dict(model.state_dict())
    return f"{(twin.eval()(x, data.edge_index) - model.eval()(x, data.edge_index)).abs().max():.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", choices=["digits", *CITATION_GRAPHS], default="digits")
    parser.add_argument("--root", type=Path, default="data", help="Planetoid's folder")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--layers", nargs="+", choices=LAYERS, default=LAYERS)
    parser.add_argument("--dense", action="store_true", help="keep the features dense")
    parser.add_argument("--input-dropout", type=float, default=0.5)
    args = parser.parse_args()
    if min(args.seeds, args.epochs) < 1:
        parser.error("--seeds and --epochs must be at least 1")

    data = digits() if args.dataset == "digits" else planetoid(args.dataset, args.root)
    x = data.x if args.dense or args.dataset == "digits" else data.x.to_sparse_csr()
    rows = []
    with tqdm(total=len(args.layers) * args.seeds, unit="run", leave=False) as progress:
        for name in args.layers:
            progress.set_description(name)
            label, make, graph = layer_and_graph(name, data)
            runs = []
            for seed in range(args.seeds):
                torch.manual_seed(seed)
                model = (DenseInput if name == "PyG-Cheb" else TwoLayers)(
                    make, data, args.input_dropout
                )
                runs.append(train(model, x, (graph,), data, args.epochs))
                progress.update()
            rows.append(
                [
                    label,
                    mean_and_spread(run.accuracy for run in runs),
                    f"{1e3 * statistics.median(run.epoch_seconds for run in runs):.1f}",
                    f"{sum(p.numel() for p in model.parameters()):,}",
                    difference_from_pyg(name, model, x, data),
                ]
            )
    print(f"{args.dataset}: {data.num_nodes:,} nodes, {args.seeds} seeds, {args.epochs} epochs\n")
    print_table(["Layer", "Accuracy, %", "ms an epoch", "Parameters", "Difference from PyG"], rows)


if __name__ == "__main__":
    main()
