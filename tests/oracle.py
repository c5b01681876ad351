"""The documented formulas, slow and dense in float64. Nothing here runs on the package's code,
except that a filter is asked for its response."""

import numpy as np
import torch

from pyg_spectral import filters, nn
from pyg_spectral.nn import ChebConv, FourierConv, GCNConv


def adjacency(edge_index, edge_weight, n, self_loops=0.0, flow="source_to_target"):
    """A[target, source]."""
    a, has_loop = torch.zeros(n, n, dtype=torch.float64), set()
    for e, (source, target) in enumerate(edge_index.T.tolist()):
        if source == target:
            repeated = source in has_loop
            has_loop.add(source)
            if self_loops is None or (self_loops and edge_weight is None and repeated):
                continue
        a[target, source] += 1.0 if edge_weight is None else edge_weight[e].double()
    for node in set(range(n)) - has_loop:
        a[node, node] += self_loops or 0.0
    return a if flow == "source_to_target" else a.T


def normalized(a, normalization, laplacian=True, degree=None):
    degree = a.sum(1) if degree is None else degree
    if normalization is None:
        return degree.diag() - a if laplacian else a
    power = -0.5 if normalization == "sym" else -1.0
    factor = (torch.where(degree == 0, 1.0, degree) ** power * (degree != 0)).diag()
    s = factor @ a @ factor if normalization == "sym" else factor @ a
    return torch.eye(len(a), dtype=a.dtype) - s if laplacian else s


def phased(a, normalization, q=None, signed=False, mass=None, laplacian=True):
    """The matrix of an adjacency that already has its loops."""
    sizes = a.abs() if signed else a
    if q is not None:
        both = a.abs() + a.abs().T
        tilt = (a.abs() - a.abs().T) / both.where(both != 0, 1.0)
        a, sizes = (a + a.T) / 2 * torch.exp(2j * torch.pi * q * tilt), (sizes + sizes.T) / 2
    degree = sizes.sum(1).to(a.dtype)
    if mass is None or normalization is None:
        return normalized(a, normalization, laplacian, degree)
    divisor = mass[:, None] if normalization == "rw" else (mass[:, None] * mass).sqrt()
    return (degree.diag() - a) / divisor


def laplacian(edge_index, edge_weight, n, normalization="sym", self_loops=1.0, **options):
    return phased(adjacency(edge_index, edge_weight, n, self_loops), normalization, **options)


def chebyshev_terms(t, count):
    terms = [torch.eye(len(t), dtype=t.dtype), t]
    while len(terms) < count:
        terms.append(2 * t @ terms[-1] - terms[-2])
    return terms[:count]


def gcn(layer, x, edge_index, edge_weight):
    loops = (1.0 + layer.improved) if layer.add_self_loops else 0.0
    a = adjacency(edge_index, edge_weight, x.size(-2), loops, layer.flow)
    a = normalized(a, layer.normalization if layer.normalize else None, laplacian=False)
    return a @ x @ layer.lin.weight.double().T


def cheb(layer, x, edge_index, edge_weight, lambda_max=None):
    n = x.size(-2)
    a = adjacency(edge_index, edge_weight, n, None, layer.flow)
    out_degree = adjacency(edge_index, edge_weight, n, None).sum(0)
    lap = normalized(
        a, layer.normalization, degree=None if layer.normalization == "rw" else out_degree
    )
    if lambda_max is None:
        lambda_max = 2 * out_degree.max() if layer.normalization is None and n else 2.0
    t = (2 * lap / lambda_max if lambda_max else lap) - torch.eye(n, dtype=lap.dtype)
    terms = chebyshev_terms(t, len(layer.lins))
    return sum(
        term @ x @ lin.weight.double().T for term, lin in zip(terms, layer.lins, strict=True)
    )


def stable_cheb(layer, x, edge_index, edge_weight):
    n, w = x.size(-2), layer.weight.double()
    lap = normalized(adjacency(edge_index, edge_weight, n, None, layer.flow), "sym")
    terms = chebyshev_terms(lap - torch.eye(n), layer.K)
    turns = w - w.mT - layer.gamma * torch.eye(layer.channels, dtype=w.dtype)
    step = sum(term @ x @ turn for term, turn in zip(terms, turns, strict=True))
    return torch.tanh(x + layer.epsilon * (step + layer.bias.double()))


def linear(lin, x):
    return x @ lin.weight.double().T + (0 if lin.bias is None else lin.bias.double())


def arma(layer, s, x):
    stacks = []
    for k in range(layer.num_stacks):
        h = x
        for t, w in enumerate([layer.init_weight, *layer.weight][: layer.num_layers]):
            root = x @ layer.root_weight[t, k].double() + layer.bias[t, k].double()
            h = layer.act(s @ h @ w[k].double() + root)
        stacks.append(h)
    return sum(stacks) / len(stacks)


def drop_in(layer, x, edge_index, edge_weight):
    """PyG's other layers, as tests/cases.py calls them."""
    n, loops = x.size(-2), float(getattr(layer, "add_self_loops", False))
    ignores_weights = isinstance(layer, nn.SAGEConv | nn.GINConv)
    a = adjacency(edge_index, None if ignores_weights else edge_weight, n, loops, layer.flow)
    s = normalized(a, "sym", laplacian=False)
    hops = [s.matrix_power(k) @ x for k in range(layer.num_hops + 1)]
    match layer:
        case nn.APPNP(alpha=alpha, K=K):
            restarts = sum(alpha * (1 - alpha) ** k * hops[k] for k in range(K))
            return restarts + (1 - alpha) ** K * hops[K]
        case nn.SGConv():
            return linear(layer.lin, hops[-1])
        case nn.SSGConv(alpha=alpha):
            return linear(layer.lin, alpha * x + (1 - alpha) * sum(hops[1:]) / layer.K)
        case nn.TAGConv():
            return sum(map(linear, layer.lins, hops)) + layer.bias.double()
        case nn.GCN2Conv(alpha=alpha, beta=beta):
            h = (1 - alpha) * hops[1] + alpha * x
            return (1 - beta) * h + beta * h @ layer.weight1.double()
        case nn.ARMAConv():
            return arma(layer, s, x)
        case nn.LGConv():
            return hops[1]
        case nn.MixHopConv():
            parts = [linear(layer.lins[p], hops[p]) for p in layer.powers]
            return torch.cat(parts, -1) + layer.bias.double()
        case nn.LabelPropagation(alpha=alpha):
            h = x
            for _ in range(layer.num_layers):
                h = (alpha * (s if edge_weight is None else a) @ h + (1 - alpha) * x).tanh()
            return h
        case nn.SAGEConv():
            mean = normalized(a, "rw", laplacian=False)
            return linear(layer.lin_l, mean @ x) + linear(layer.lin_r, x)
        case nn.GraphConv():
            return linear(layer.lin_rel, a @ x) + linear(layer.lin_root, x)
        case nn.GINConv():
            return linear(layer.nn[0], a @ x + (1 + layer.eps.double()) * x).tanh()


def as_bank(response, filter):
    return response.reshape(len(response), *(1, 1, *filter.shape)[-2:])


def in_eigenbasis(filter, lap, x):
    values, vectors = torch.linalg.eigh(lap)
    if isinstance(filter, filters.Free):
        null = int((values.abs() < 1e-9).sum())
        rank = (torch.arange(len(values)) - null + 1).clamp(min=0)
        same = ((values[:, None] - values).abs() < 1e-9).double() * (rank <= filter.k)
        same = same / same.sum(1, keepdim=True).clamp(min=1)
        gains = same @ filter.theta.double()[rank.clamp(max=filter.k)]
    else:
        gains = filter(values)
    members = as_bank(gains, filter).unbind(1)
    return torch.cat([vectors @ (g * (vectors.mH @ x)) for g in members], dim=-1)


def as_polynomial(filter, degree, lap, x):
    """The interpolating polynomial of a matrix that need not be symmetric."""
    end = filter.lambda_max or 2.0
    points = np.polynomial.chebyshev.chebpts1(degree + 1)
    vandermonde = torch.tensor(np.polynomial.chebyshev.chebvander(points, degree))
    response = as_bank(filter(torch.tensor((points + 1) * end / 2)), filter)
    coefficients = torch.tensordot(vandermonde.inverse(), response, dims=1)
    terms = chebyshev_terms(2 * lap / end - torch.eye(len(lap), dtype=lap.dtype), degree + 1)
    members = [
        sum(t @ x * c for t, c in zip(terms, m, strict=True)) for m in coefficients.unbind(1)
    ]
    return torch.cat(members, dim=-1)


def output(layer, x, edge_index, edge_weight=None, **kwargs):
    """What any layer should return."""
    x, n = x.double(), x.size(-2)
    if isinstance(layer, GCNConv):
        out = gcn(layer, x, edge_index, edge_weight)
    elif isinstance(layer, ChebConv):
        out = cheb(layer, x, edge_index, edge_weight, **kwargs)
    elif isinstance(layer, nn.StableChebConv):
        return stable_cheb(layer, x, edge_index, edge_weight)
    elif not hasattr(layer, "filter"):
        return drop_in(layer, x, edge_index, edge_weight)
    else:
        x = x @ layer.lin.weight.double().T if hasattr(layer, "lin") else x
        if isinstance(layer, FourierConv):
            out = in_eigenbasis(layer.filter, laplacian(edge_index, edge_weight, n), x)
        else:
            a = adjacency(edge_index, edge_weight, n, layer.self_loops, layer.flow)
            lap = phased(a, layer.normalization, layer.q, layer.signed)
            x = x.to(lap.dtype)
            if layer.filter.degree is None:
                out = in_eigenbasis(layer.filter, lap, x)
            else:
                out = as_polynomial(layer.filter, layer.filter.degree, lap, x)
    bias = getattr(layer, "bias", None)
    out = out.real + 2 * out.imag if out.is_complex() else out  # as tests/cases.py joins them
    return out if bias is None else out + bias.double()
