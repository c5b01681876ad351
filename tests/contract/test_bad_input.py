"""Bad input gets an error that names the argument and the fix, on either path."""

import numpy as np
import pytest
import torch

from pyg_spectral import Graph, nn
from pyg_spectral.nn.base.neighbour_layer import NeighbourLayer

from cases import assert_close, both_paths, every_edge_layer, every_layer, skip_device_assertion
from graphs import PATH, here

X, ONES = torch.ones(3, 3, dtype=torch.float64), torch.ones(4)


def csr(ptr, col):
    return torch.sparse_csr_tensor(ptr, col, ONES[: len(col)], (3, 3), check_invariants=False)


BAD_GRAPHS = {
    "transposed": ((PATH.T,), r"shape \[2, edges\], but has \[4, 2\].*edge_index\.t\(\)"),
    "dense matrix": ((torch.eye(3),), "to_sparse"),
    "flat": ((PATH[0],), r"shape \[2, edges\]"),
    "float": ((PATH.float(),), r"float32.*long\(\)"),
    "array": ((np.array(PATH.tolist()),), "ndarray.*as_tensor"),
    "negative": ((PATH - 1,), "from -1 to 1.*3 nodes"),
    "too large": ((PATH + 1,), "from 1 to 3.*3 nodes"),
    "beyond int32": ((PATH + 2**32,), "does not exist"),
    "loop out of range": ((torch.tensor([[0, 5], [1, 5]]),), "does not exist"),
    "short weights": ((PATH, ONES[:3]), r"'edge_weight' must have shape \[4\], but has \[3\]"),
    "edge features": ((PATH, torch.ones(4, 2)), "one number for each edge"),
    "NaN": ((PATH, ONES * torch.nan), "'edge_weight' holds NaN"),
    "infinite": ((PATH, (ONES / 0).requires_grad_()), "'edge_weight' holds NaN or infinite"),
    "negative degree": ((PATH, torch.tensor([-2.0, -2, 1, 1])), "negative degree.*node 0"),
    "weights twice": ((torch.eye(3).to_sparse(), ONES[:3]), "together with a sparse adjacency"),
    "matrix too small": ((torch.eye(2).to_sparse(),), r"shape \[2, 2\]|2 by the graph"),
    "CSR column": ((csr([0, 1, 1, 1], [7]),), "does not exist"),
    "CSR pointer": ((csr([0, 2, 1, 2], [0, 1]),), "compressed indices"),
    "Graph too large": ((Graph(PATH, num_nodes=4),), "4 nodes, but the features have 3"),
    "another device": ((PATH.to("meta"),), "is on meta"),
}
BAD_FEATURES = {
    "vector": (X[:, 0], "unsqueeze"),
    "pair": ((X, X), "bipartite"),
    "integer": (X.long(), r"x\.float\(\)"),
    "missing": (None, "NoneType"),
}


@every_edge_layer
@both_paths
@pytest.mark.parametrize(("graph", "message"), BAD_GRAPHS.values(), ids=BAD_GRAPHS)
def test_bad_graph(case, fuse, graph, message):
    layer = case.layer()
    if len(graph) > 1 and not case.takes_weights:
        pytest.skip("takes no weights")
    if "negative degree" in message and isinstance(layer, nn.GraphConv | nn.LabelPropagation):
        pytest.skip("takes no root of a degree")
    if message == "compressed indices":
        skip_device_assertion()
    layer.fuse = fuse
    with pytest.raises((ValueError, TypeError), match=message):
        layer(here(X), *map(here, graph))


# PyG's versions of these send `x` along the edges before anything else, which promotes integers.
TAKE_INTEGERS = (
    *(NeighbourLayer, nn.LabelPropagation, nn.APPNP, nn.LGConv),
    *(nn.SGConv, nn.SSGConv, nn.GCN2Conv, nn.MixHopConv),
)


@every_layer
@pytest.mark.parametrize(("x", "message"), BAD_FEATURES.values(), ids=BAD_FEATURES)
def test_bad_features(case, x, message):
    layer, valid = (
        case.layer(),
        {
            "unsqueeze": nn.FilterProp,
            "bipartite": NeighbourLayer,
            "x.float": TAKE_INTEGERS,
        },
    )
    if isinstance(layer, valid.get(message.replace("\\", "").removesuffix("()"), ())):
        pytest.skip("is valid here")
    with pytest.raises((ValueError, TypeError), match=message):
        layer(here(x), *case.graph(case.sample()))


@every_layer
def test_features_that_do_not_fit_the_weights(case):
    layer, sample = case.layer(), case.sample()
    if not hasattr(layer, "in_channels"):
        pytest.skip("has no weights")
    with pytest.raises(ValueError, match="in_channels=5"):
        layer(sample.features(channels=5), *case.graph(sample))
    with pytest.raises(ValueError, match="float64"):
        layer(sample.features(dtype=torch.float32), *case.graph(sample))


@every_layer
def test_sparse_features_outside_their_shape(case):
    skip_device_assertion()
    layer, sample = case.layer(), case.sample()
    outside = torch.sparse_coo_tensor([[0], [9]], [1.0], (sample.n, 3), check_invariants=False)
    with pytest.raises(ValueError, match="outside its shape"):
        layer(outside.double(), *case.graph(sample))


@every_edge_layer
@pytest.mark.parametrize("weight", [ONES.long(), ONES.bool(), ONES.half(), ONES[:, None]])
def test_weights_of_other_types(case, weight):
    layer, x = case.layer(), torch.randn(3, 3, dtype=torch.float64)
    assert_close(*(layer(x, here(PATH), here(w)) for w in (weight, ONES.double())))
