"""Converted layers beside PyG's, over drawn options, graph formats and ways to call them.

Set PYG_SPECTRAL_SEEDS to a range such as 1000:21000 to run other cases.
"""

import copy
import os
import random
from collections import Counter
from typing import NamedTuple

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn import Linear, Sequential, Tanh
from torch_geometric import EdgeIndex
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from pyg_spectral import convert

pytestmark = pytest.mark.filterwarnings("ignore:Converting sparse tensor")

YES_NO, NORMS = (False, True), {"add_self_loops": (False, True), "normalize": (False, True, True)}
# For each layer: its arguments for `i` inputs and `o` outputs, and the values of its options.
LAYERS = {
    "GCNConv": (
        lambda i, o: (i, o),
        NORMS | {"improved": YES_NO, "cached": YES_NO, "bias": YES_NO},
    ),
    "ChebConv": (lambda i, o: (i, o), {"K": (1, 2, 4), "normalization": ("sym", "rw", None)}),
    "APPNP": (lambda i, o: (), NORMS | {"K": (0, 1, 3), "alpha": (0.2,), "dropout": (0, 0, 0.4)}),
    "SGConv": (lambda i, o: (i, o), {"K": (0, 1, 2), "cached": YES_NO, "add_self_loops": YES_NO}),
    "SSGConv": (lambda i, o: (i, o, 0.2), {"K": (1, 3), "cached": YES_NO, "bias": YES_NO}),
    "TAGConv": (lambda i, o: (i, o), {"K": (0, 1, 3), "normalize": YES_NO}),
    "GCN2Conv": (lambda i, o: (i, 0.2, 0.5, 2), NORMS | {"shared_weights": YES_NO}),
    "ARMAConv": (
        lambda i, o: (i, o),
        {
            "num_stacks": (1, 2),
            "num_layers": (1, 3),
            "shared_weights": YES_NO,
            "act": (Tanh(), None),
        },
    ),
    "LGConv": (lambda i, o: (), {"normalize": YES_NO}),
    "MixHopConv": (lambda i, o: (i, o), {"powers": ([0, 1, 2], [2], [3, 1]), "bias": YES_NO}),
    "LabelPropagation": (lambda i, o: (3, 0.8), {}),
    "SAGEConv": (lambda i, o: (i, o), {"root_weight": YES_NO, "project": YES_NO, "bias": YES_NO}),
    "GraphConv": (lambda i, o: (i, o), {"bias": YES_NO}),
    "GINConv": (lambda i, o: (Sequential(Linear(i, o), Tanh()), 0.3), {"train_eps": YES_NO}),
}
LISTS = "int64", "int64", "int64", "int32", "EdgeIndex", "sorted EdgeIndex"
MATRICES = "COO", "coalesced COO", "CSR", "CSR", "CSC", *["SparseTensor"] * 2 * WITH_TORCH_SPARSE
STYLES = (
    *("pair", "no targets", "integers", "leading axis", "in place", "learned weights", "row"),
    *("column", "beside", "unfused", "decomposed", "backwards", "aggr", "hook", "another graph"),
    *("lambda_max", "batch", "eval", "warm", "negative", "by name"),
)
# PyG generates a class's `propagate` from its first instance. If that one cannot fuse, none can.
for name, (arguments, options) in LAYERS.items():
    getattr(pyg, name)(*arguments(1, 1), **{key: values[-1] for key, values in options.items()})


class Case(NamedTuple):
    name: str
    options: dict
    form: str
    styles: set
    sizes: tuple
    index: torch.Tensor
    weight: torch.Tensor | None
    x: list

    def has_repeats(self):
        return (
            self.index.unique(dim=1).size(1) < self.index.size(1) if self.index.numel() else False
        )


# The only errors that a converted layer may give where PyG's result is finite, and when.
REFUSALS = {
    "of its first call": lambda case: case.options.get("cached") and "another graph" in case.styles,
    "no gradient back": lambda case: case.options.get("cached") and "warm" in case.styles,
    "which of the two sets sends": lambda case: "backwards" in case.styles,
    "GraphConv ignores flow": lambda case: "backwards" in case.styles,
    "given together with a sparse": lambda case: case.styles & {"unfused", "aggr"},
    "flow='target_to_source' is ambiguous": lambda case: case.options.get("K") == 0,
}


def for_pyg(case):
    """The same graph in another format, where PyG's result for this one is an accident."""
    if case.form == "int32":  # torch's scatter_add then passes back wrong gradients
        return case._replace(form="int64")
    splits = "decomposed" in case.styles and "unfused" not in case.styles
    drops_raw_entries = case.options.get("dropout") and case.options.get("normalize") is False
    if case.form == "COO" and (splits or drops_raw_entries):
        return case._replace(form="coalesced COO")  # PyG would take it for one
    return case


def torch_sparse_fails(case):
    """It rounds the weights of integer features, and PyG skips the product without entries."""
    return case.form == "SparseTensor" and ("integers" in case.styles or not case.index.numel())


def draw(seed):
    rng = random.Random(torch.manual_seed(seed) and seed)
    name, styles = rng.choice(list(LAYERS)), {s for s in STYLES if rng.random() < 0.12}
    options = {key: rng.choice(values) for key, values in LAYERS[name][1].items()}
    if name == "GCNConv" and not options["normalize"]:
        options["add_self_loops"] = False
    if name != "LabelPropagation":
        options |= {"flow": "target_to_source"} if "backwards" in styles else {}
        options |= {"aggr": rng.choice(["sum", "mean", "max", "std"])} if "aggr" in styles else {}
        options |= {"decomposed_layers": rng.randint(2, 3)} if "decomposed" in styles else {}
    nodes = rng.randint(1, 7)
    sizes = nodes, rng.randint(1, 7) if "pair" in styles else nodes
    count = rng.choice([0, *[rng.randint(1, 3 * nodes)] * 12])
    index = torch.stack([torch.randint(size, (count,)) for size in sizes])
    weight = torch.rand(count, dtype=torch.float64) + (-0.2 if "negative" in styles else 0.1)
    if sizes[0] == sizes[1] and rng.random() < 0.5:
        index, weight = torch.cat([index, index.flip(0)], 1), weight.repeat(2)
    shape, width = [2] * ("leading axis" in styles), rng.choice([1, 3, 4])
    x = [torch.randn(*shape, size, width, dtype=torch.float64) for size in sizes]
    x = [(3 * part).long() for part in x] if "integers" in styles else x
    form = rng.choice(LISTS + MATRICES)
    weighted = rng.random() < 0.6 and (form in MATRICES or name not in ("SAGEConv", "GINConv"))
    return Case(name, options, form, styles, sizes, index, weight if weighted else None, x)


def build(case):
    width = case.x[0].size(-1)
    arguments = LAYERS[case.name][0](width, (width, 2, 6)[case.index.size(1) % 3])
    layer = getattr(pyg, case.name)(*arguments, **case.options).double()
    for parameter in layer.parameters():
        parameter.data += 0.1 * torch.rand_like(parameter)
    return layer.train("eval" not in case.styles)


def graph_of(case, index, weight):
    """The graph and the weights beside it, made anew since PyG changes some."""
    if case.form in LISTS:
        if case.form == "sorted EdgeIndex":
            graph, order = EdgeIndex(index.clone(), sparse_size=case.sizes).sort_by("col")
            weight = None if weight is None else weight[order]
        elif case.form == "EdgeIndex":
            graph = EdgeIndex(index.clone(), sparse_size=case.sizes)
        else:
            graph = index.to(getattr(torch, case.form), copy=True)
        if weight is not None and case.styles & {"row", "column"}:
            weight = weight[None] if "row" in case.styles else weight[:, None]
        return graph, weight
    beside = torch.ones(index.size(1)).double() / 2 if "beside" in case.styles else None
    if case.form == "SparseTensor":
        return SparseTensor(index[1], None, index[0], weight, case.sizes[::-1]), beside
    values = torch.ones(index.size(1)).double() if weight is None else weight
    coo = torch.sparse_coo_tensor(index.flip(0), values, case.sizes[::-1])
    if case.form == "COO":
        return coo, beside
    layout = {"CSR": torch.sparse_csr, "CSC": torch.sparse_csc}.get(case.form, torch.sparse_coo)
    return coo.coalesce().to_sparse(layout=layout), beside


def call(layer, case, index):
    """The output, and the gradients in the features, any learned weights and the parameters."""
    torch.manual_seed(0)
    leaves = [part.clone().requires_grad_(part.is_floating_point()) for part in case.x]
    x = [part.clone() for part in leaves]
    # PyG gives a loop that it discards the gradient of the loop that it keeps.
    learns = "learned weights" in case.styles and case.form in LISTS and not case.has_repeats()
    weight = None if case.weight is None else case.weight.clone().requires_grad_(learns)
    graph, beside = graph_of(case, index, weight)
    first, named = x[0], {}
    if "pair" in case.styles:
        first = x[0], None if "no targets" in case.styles else x[1]
        if "no targets" in case.styles and case.name in ("SAGEConv", "GraphConv", "GINConv"):
            named["size"] = case.sizes
    if case.name not in ("SAGEConv", "GINConv"):
        named["edge_weight"] = beside
    if case.name == "ChebConv":
        named["batch"] = torch.arange(case.sizes[0]) // 4 if "batch" in case.styles else None
        if "lambda_max" in case.styles:
            named["lambda_max"] = (
                torch.tensor([2.5, 3.5]).double() if "batch" in case.styles else 2.5
            )
    inputs = (first, x[1]) if case.name == "GCN2Conv" else (first,)
    by_name = "by name" in case.styles
    out = layer(*inputs, edge_index=graph, **named) if by_name else layer(*inputs, graph, **named)
    if "in place" in case.styles:
        out = out.clone() if out is x[0] else out
        for part in (out, *x):
            part *= 2
    if not out.requires_grad:
        return [out]
    wanted = [
        t for t in (*leaves, weight, *layer.parameters()) if t is not None and t.requires_grad
    ]
    return [out, *torch.autograd.grad(out.sin().sum(), wanted, materialize_grads=True)]


def run(layer, case, converts):
    if "warm" in case.styles:
        call(layer, case, case.index)
    layer = convert(layer) if converts else layer
    layer.fuse = layer.fuse and "unfused" not in case.styles
    if "hook" in case.styles:
        layer.register_aggregate_forward_hook(lambda *_: None)
    results = call(layer, case, case.index)
    if "another graph" in case.styles:
        with torch.no_grad():
            results += call(layer, case, torch.stack([case.index[0], case.index[1].flip(0)]))
    return results


def outcome(seed):
    """What became of the case with this seed. Other numbers, or an unlisted error, fail."""
    case = draw(seed)
    layer = build(case)
    if torch_sparse_fails(case):
        return "torch-sparse fails"
    try:
        expected = run(copy.deepcopy(layer), for_pyg(case), converts=False)
    except Exception:
        return "PyG raises"
    if not all(part.isfinite().all() for part in expected):
        return "PyG gives NaN"
    try:
        found = run(layer, case, converts=True)
    except ValueError as error:
        for words, is_allowed in REFUSALS.items():
            if words in str(error) and is_allowed(case):
                return f"refused: {words}"
        raise
    for ours, theirs in zip(found, expected, strict=True):
        # PyG normalises some unweighted graphs in float32.
        tolerance = 1e-5 * max(1.0, float(theirs.detach().abs().sum() / max(theirs.numel(), 1)))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance, check_dtype=False)
    return "same"


@pytest.mark.parametrize("part", range(2))
def test_a_converted_layer_gives_pygs_numbers(part):
    first, stop = map(int, os.environ.get("PYG_SPECTRAL_SEEDS", "0:2000").split(":"))
    outcomes = Counter()
    for seed in range(first + part, stop, 2):
        try:
            outcomes[outcome(seed)] += 1
        except Exception as error:
            error.add_note(f"Seed {seed}: {draw(seed)[:5]}")
            raise
    print(outcomes)
    assert outcomes["same"] > 0.45 * outcomes.total()


def test_graph_conv_refuses_a_flow_that_pyg_ignores():
    layer, x = convert(pyg.GraphConv(2, 2, flow="target_to_source")), torch.randn(3, 2)
    graph, _ = EdgeIndex(torch.tensor([[0, 1], [1, 2]])).sort_by("col")
    with pytest.raises(ValueError, match="GraphConv ignores flow"):
        layer(x, graph)
    torch.testing.assert_close(convert(layer, strict=False)(x, graph), layer(x, graph.as_tensor()))
