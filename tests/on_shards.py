"""What each rank runs for test_distributed.py: every layer on a DTensor, beside a plain call."""

import os
from copy import deepcopy
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard, distribute_module, distribute_tensor
from torch_geometric.nn import GCN

from pyg_spectral import convert, filters, nn

from cases import LAYERS, VARIANTS
from graphs import PATH, messy


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def compare(layer, x, *graph, distributed=True, **options):
    """Outputs, and gradients in x, the parameters and any weights."""
    twin, dim, results = deepcopy(layer), x.dim() - 2, []
    twin = distribute_module(twin, mesh) if distributed else twin
    for module, features in ((layer, x.clone()), (twin, distribute_tensor(x, mesh, [Shard(dim)]))):
        inputs = [features.requires_grad_(), *module.parameters()]
        inputs += [part for part in graph if part is not None and part.requires_grad]
        out = module(features, *graph, **options)
        assert module is layer or out.placements == (Shard(dim),)
        loss = whole(out).abs().square().sum()
        gradients = (
            torch.autograd.grad(loss, inputs, allow_unused=True) if loss.requires_grad else []
        )
        results.append([whole(part) for part in (out, *gradients) if part is not None])
    torch.testing.assert_close(*results, msg=lambda text: f"{layer}: {text}")


def every_layer():
    for number, case in enumerate((LAYERS | VARIANTS).values()):
        if case.takes_basis:
            continue
        sample = case.sample()
        compare(case.layer(3, 5), sample.features(), *sample[:2], distributed=number % 2 == 0)
        if case in LAYERS.values():
            weight = sample.edge_weight.requires_grad_() if case.takes_weights else None
            compare(case.layer(4, 2), sample.features(2, channels=4), sample.edge_index, weight)
            (layer := case.layer(3, 1)).fuse = False
            compare(layer, sample.features(), *sample[:2])
    compare(
        nn.ChebConv(1, 1, 3).double(), torch.randn(2, 1).double(), PATH[:, :2]
    )  # a rank has nothing
    compare(nn.GCNConv(3, 2).double(), messy().features(dtype=torch.complex128), *messy()[:2])


def models_and_arguments_of_nodes():
    sample, bank = messy(), filters.Bank([filters.GPR(2), filters.Chebyshev(3)])
    x, known = sample.features(), torch.arange(7) % 2 == 0
    compare(nn.DecoupledGNN(3, 4, 2, 2, filter=bank).double(), x, *sample[:2])
    for norm in (torch.nn.LayerNorm(4), "batch_norm"):
        compare(nn.ResidualGNN(3, 4, 2, 2, norm=norm, filter=bank).double(), x, *sample[:2])
    compare(
        nn.LabelPropagation(3, 0.8),
        x,
        sample.edge_index,
        mask=known,
        post_step=lambda y: y / y.abs().max(),
    )
    compare(nn.GCN2Conv(3, 0.2).double(), x, sample.features().requires_grad_(), *sample[:2])
    compare(convert(GCN(3, 4, 2, norm="batch_norm")).double(), x, sample.edge_index)
    thinned = nn.ResidualGNN(3, 4, 1, 2, dropout=0.5, filter=bank).double()
    out = distribute_module(thinned, mesh)(
        distribute_tensor(x, mesh, [Shard(0)]), sample.edge_index
    )
    assert out.placements == (Shard(0),)


def two_exchanges_at_any_degree():
    sample = messy()
    x = distribute_tensor(sample.features(), mesh, [Shard(0)])
    layers = (
        nn.ChebConv(3, 3, 9),
        nn.FilterConv(3, 3, filters.GPR(9)),
        nn.SGConv(3, 2, 9),
        nn.APPNP(9, 0.1),
    )
    for layer in layers:
        with patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchange:
            layer.double()(x, *sample[:2])
        assert exchange.call_count == 2, layer


def errors():
    x = distribute_tensor(torch.ones(3, 2), mesh, [Shard(0)])
    for layer, features, message in [
        (nn.GCNConv(2, 2), x[:, 0], "nodes, channels"),
        (nn.GCNConv(-1, 2), x, "lazy"),
        (nn.SAGEConv(2, 2, aggr="max"), x, "sum or mean"),
        (nn.SAGEConv(2, 2), (x, x), "one set of nodes"),
        (nn.GINConv(torch.nn.BatchNorm1d(2)), x, "one rank's nodes"),
    ]:
        with pytest.raises(ValueError, match=message):
            layer(features, PATH)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for check in (every_layer, models_and_arguments_of_nodes, two_exchanges_at_any_degree, errors):
        torch.manual_seed(0)
        check()
    print("All agree", flush=True)
    dist.barrier()
    dist.destroy_process_group()
    os._exit(0)  # as in examples/distributed.py
