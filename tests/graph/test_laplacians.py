"""Magnetic and signed Laplacians, masses and meshes, through every interface that takes them."""

import pickle

import networkx as nx
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import gradcheck
from torch_geometric.data import Batch, Data
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.utils import from_scipy_sparse_matrix

from examples.common import read_mesh
from pyg_spectral import Eigenbasis, Graph, dirichlet_energy, filters, nn, normalize, required_hops
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.laplacians.sender import SenderLaplacian
from pyg_spectral.nn import ChebConv, FilterConv, FilterProp, FourierConv
from pyg_spectral.transforms import AddChebyshevTerms, AddEigenbasis, FaceToCotangent, LambdaMax

import oracle
from cases import assert_close, both_paths
from graphs import PATH, Sample, messy, ring, samples

KINDS = {
    "magnetic": ({"q": 0.15}, False),
    "signed": ({"signed": True}, False),
    "magnetic and signed": ({"q": 0.25, "signed": True}, False),
    "mass": ({}, True),
    "all three": ({"q": 0.1, "signed": True}, True),
    "plain": ({}, False),
}
every_kind = pytest.mark.parametrize(("options", "has_mass"), KINDS.values(), ids=KINDS)
normalizations, loops = st.sampled_from(["sym", "rw", None]), st.sampled_from([1.0, 0, None])


def drawn(data, options, has_mass):
    sample = data.draw(samples("q" not in options, signed="signed" in options))
    options = options | {"normalization": data.draw(normalizations), "self_loops": data.draw(loops)}
    return sample, options, 0.5 + torch.rand(sample.n).double() if has_mass else None


def fixed(options, has_mass, **sizes):
    sample = messy(symmetric="q" not in options, **sizes)
    sample = sample._replace(edge_weight=sample.edge_weight - 0.9 * ("signed" in options))
    return sample, 0.5 + torch.rand(sample.n).double() if has_mass else None


def as_data(sample, mass):
    return Data(sample.features(), sample[0], edge_weight=sample[1], lumped_mass=mass)


@every_kind
@settings(max_examples=80)
@given(data=st.data())
def test_normalize(options, has_mass, data):
    sample, options, mass = drawn(data, options, has_mass)
    options["laplacian"] = has_mass or data.draw(st.booleans())
    index, weight = normalize(Graph(*sample, mass=mass), dtype=torch.float64, **options)
    found = torch.sparse_coo_tensor(index.flip(0), weight, (sample.n, sample.n)).to_dense()
    assert_close(found, oracle.laplacian(*sample, mass=mass, **options))


@every_kind
@settings(max_examples=40)
@given(data=st.data())
def test_heat_by_recurrence_and_in_the_basis(options, has_mass, data):
    sample, options, mass = drawn(data, options, has_mass)
    graph, x, heat = Graph(*sample, mass=mass), sample.features(2), filters.Heat(0.5).double()
    kernel = torch.matrix_exp(-0.5 * oracle.laplacian(*sample, mass=mass, **options))
    basis = Eigenbasis.from_graph(graph, dtype=torch.float64, **options)
    fourier = FourierConv(3, 3, heat).double()
    fourier.lin.weight.data = torch.eye(3).double()
    for layer, given_graph in (
        (FilterProp(heat, tolerance=1e-11, **options), graph),
        (fourier, basis),
    ):
        for layer.fuse in (True, False):
            assert_close(layer(x, given_graph), kernel @ x.to(kernel.dtype), 1e-8)
    assert_close(basis.igft(basis.gft(x)), x.to(kernel.dtype))


@every_kind
@both_paths
@pytest.mark.parametrize("normalization", ["sym", "rw"])
def test_gradients_in_features_weights_and_filter(options, has_mass, fuse, normalization):
    sample, mass = fixed(options, has_mass)
    layer = FilterConv(
        3, 2, filters.Chebyshev(2, lambda_max=30), normalization=normalization, **options
    ).double()
    layer.fuse, graph = fuse, Graph(*sample, mass=mass)
    x, weight = sample.features().requires_grad_(), sample.edge_weight.clone().requires_grad_()
    assert gradcheck(lambda x, *_: layer(x, graph), (x, *layer.parameters()), fast_mode=True)
    assert gradcheck(lambda x, w: layer(x, graph, w), (x, weight), fast_mode=True)


@every_kind
@pytest.mark.parametrize("normalization", ["sym", "rw"])
def test_a_batch_of_stored_bases_and_of_graphs(options, has_mass, normalization):
    options = options | {"normalization": normalization}
    graphs = [as_data(*fixed(options, has_mass, n=n, edges=3 * n)) for n in (5, 140, 9)]
    graphs = [pickle.loads(pickle.dumps(AddEigenbasis(**options)(graph))) for graph in graphs]
    batch, heat = Batch.from_data_list(graphs), filters.Heat(0.3, learnable=True).double()
    layer, basis = FilterProp(heat, tolerance=1e-11, **options), Eigenbasis.from_data(batch)
    expected = torch.cat([layer(graph.x, Graph.from_data(graph)) for graph in graphs])
    assert_close(layer(batch.x, Graph.from_data(batch)), expected, 1e-8)
    assert_close(basis.igft(heat(basis.values)[:, None] * basis.gft(batch.x)), expected, 1e-8)
    assert gradcheck(basis.gft, batch.x.requires_grad_(), fast_mode=True)
    if has_mass:
        batch.lumped_mass = batch.lumped_mass * 2
        with pytest.raises(ValueError, match="since its eigenbasis"):
            Eigenbasis.from_data(batch)


@every_kind
@pytest.mark.parametrize("shape", ["random", "torus"])
def test_the_sparse_solver(options, has_mass, shape):
    sample, mass = fixed(options, has_mass, n=600, edges=2000)
    if shape == "torus":
        steps = nx.convert_node_labels_to_integers(
            nx.cartesian_product(*[nx.DiGraph(ring(24).T.tolist())] * 2)
        )
        sample = Sample(torch.tensor(list(steps.edges)).T, None, 576)
        sample, mass = sample if "q" in options else sample.symmetric(), None
    basis = Eigenbasis.from_graph(Graph(*sample, mass=mass), k=6, dtype=torch.float64, **options)
    lap, vectors = oracle.laplacian(*sample, mass=mass, **options), basis.vectors
    values = torch.linalg.eigvalsh(lap)
    assert_close(basis.values, values[values <= values[values > 1e-9][5] + 1e-9])
    assert_close(lap @ vectors, vectors * basis.values, 1e-8)
    assert_close((vectors.mH @ vectors).abs(), torch.eye(basis.num_modes))


@every_kind
def test_compiled_and_explained(options, has_mass):
    sample, mass = fixed(options, has_mass)
    layer, x = FilterProp(filters.Heat(0.5), degree=8, **options).double(), sample.features()
    graph = Graph(*sample, mass=mass)
    expected = layer(x, graph)
    torch.compiler.reset()
    assert_close(torch.compile(layer, backend="aot_eager", fullgraph=True)(x, graph), expected)
    mask = torch.ones_like(sample.edge_weight, requires_grad=True)
    set_masks(layer, mask, sample.edge_index, apply_sigmoid=False)
    assert_close(masked := layer(x, graph), expected)
    assert torch.autograd.grad(masked.abs().sum(), mask)[0].abs().sum() > 0


@pytest.mark.parametrize(("q", "low"), [(0, 0), (0.1, 0.0353), (0.25, 0.1324)])
def test_telegrams_spectra(q, low, data_root):
    matrix = scipy.sparse.load_npz(data_root("telegram") / "telegram/raw/telegram_adj.npz")
    values = Eigenbasis.from_graph(from_scipy_sparse_matrix(matrix)[0], q=q, self_loops=None).values
    assert values[[0, -1]].tolist() == pytest.approx([low, 1.8675], abs=6e-5)


@pytest.mark.parametrize("model", [nn.DecoupledGNN, nn.ResidualGNN])
def test_a_magnetic_model_has_a_real_output_that_sees_directions(model):
    net, x = model(3, 8, 2, 4, filter=filters.GPR(2), q=0.25), torch.randn(5, 3)
    out = net(x, ring(5))
    assert out.dtype == torch.float32 and not torch.allclose(out, net(x, ring(5).flip(0)))


@pytest.fixture
def mesh(data_root):
    return lambda name: FaceToCotangent()(read_mesh(data_root("meshes") / f"meshes/raw/{name}.obj"))


def test_the_spheres_eigenvalues(mesh):
    basis = Eigenbasis.from_data(AddEigenbasis(8, normalization="rw")(sphere := mesh("sphere")))
    assert basis.values.tolist() == pytest.approx([0] + [2] * 3 + [5.966] * 5, abs=1e-3)
    assert_close(
        basis.vectors.T @ (sphere.lumped_mass[:, None] * basis.vectors), torch.eye(9), 1e-5
    )


@pytest.mark.parametrize(
    ("name", "end", "negative"),
    [("sphere", 404, 0), ("spot_low_resolution", 1642, 5), ("hand_lowres", 65717, 159)],
)
def test_heat_on_a_mesh(name, end, negative, mesh):
    data = mesh(name)
    assert (data.edge_weight < 0).sum() == 2 * negative
    assert LambdaMax("rw")(data).lambda_max == pytest.approx(end, rel=2e-3)
    heat, x = filters.Heat(100 / end), torch.randn(data.num_nodes, 2) + 1
    out = FilterProp(heat, normalization="rw")(x, Graph.from_data(data))
    assert_close(data.lumped_mass @ out / (data.lumped_mass @ x), torch.ones(2), 3e-5)
    basis = Eigenbasis.from_data(AddEigenbasis(normalization="rw")(data))
    assert_close(out, basis.igft(heat(basis.values)[:, None] * basis.gft(x)), 1e-4)
    low = Eigenbasis.from_graph(Graph.from_data(data), k=10, normalization="rw")
    assert_close(low.values, basis.values[: low.num_modes], 1e-6)


def test_the_reach_under_a_mass_is_that_of_the_last_call():
    layer, x = FilterProp(filters.Heat(1.0)), torch.ones(3, 1)
    plain = layer.num_hops
    layer(x, Graph(PATH, mass=torch.full((3,), 0.01)))
    assert layer.num_hops > 3 * plain
    with pytest.raises(ValueError, match="depends on the graph"):
        required_hops(layer)


def test_a_later_mass_and_a_mixed_batch_are_refused():
    plain, walk = (AddEigenbasis(normalization=n)(Data(X, PATH)) for n in ("sym", "rw"))
    for data in (Batch.from_data_list([plain, walk]), plain.update({"lumped_mass": X[:, 0]})):
        with pytest.raises(ValueError, match="since its eigenbasis"):
            Eigenbasis.from_data(data)


def test_magnetic_layers_stack_in_half_precision():
    first, second = (FilterConv(1, 1, filters.GPR(1), q=0.25).bfloat16() for _ in range(2))
    out = second(first(X.bfloat16(), ring(3)), ring(3))
    assert_close(out, second.float()(first.float()(X, ring(3)), ring(3)), 3e-2)


def test_a_flat_mesh_with_an_unused_node():
    pos = torch.tensor([[0.0, 0], [2, 0], [0, 1], [5, 5]])
    data = FaceToCotangent()(Data(pos=pos, face=torch.tensor([[0], [1], [2]])))
    assert data.lumped_mass.tolist() == pytest.approx([1 / 3] * 3 + [0])
    assert oracle.adjacency(data.edge_index, data.edge_weight, 4)[0].tolist() == [0, 0.25, 1, 0]
    out = FilterProp(filters.Heat(50.0), normalization="rw")(pos, Graph.from_data(data))
    assert_close(out, torch.tensor([[2 / 3, 1 / 3]] * 3 + [[5, 5]]), 1e-4)


def test_chebconv_and_energy_under_a_mass():
    sample, mass = fixed({}, True)
    graph, x, layer = Graph(*sample, mass=mass), sample.features(), ChebConv(3, 2, 3).double()
    lap = oracle.laplacian(*sample, mass=mass)
    terms = oracle.chebyshev_terms(lap / 10 - torch.eye(7), 3)
    expected = sum(t @ x @ lin.weight.T for t, lin in zip(terms, layer.lins, strict=True))
    assert_close(layer(x, pickle.loads(pickle.dumps(graph)), lambda_max=20.0), expected)
    assert_close(dirichlet_energy(x, graph), (x * (lap @ x)).sum(0))


X, HEAVY = torch.ones(3, 1), Graph(PATH, mass=torch.full((3,), 0.1))
LINE = Data(pos=torch.arange(3.0)[:, None].repeat(1, 3), face=torch.tensor([[0], [1], [2]]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FilterProp(filters.Heat(1.0))(X, ring(3)), "q=0.25"),
        (lambda: FilterProp(filters.GPR(1))(X, PATH, torch.full((4,), -2.0)), "signed=True"),
        (lambda: FilterProp(filters.GPR(1), q=torch.tensor(0.1)), "plain number"),
        (
            lambda: FilterProp(filters.GPR(1), q=0.1)(X, Graph(PATH, degree=X[:, 0] + 1)),
            "full graph",
        ),
        (lambda: nn.GCNConv(1, 1)(X, HEAVY), "GCNConv uses the adjacency"),
        (lambda: nn.SAGEConv(1, 1)(X, HEAVY), "uses the adjacency"),
        (lambda: normalize(HEAVY, laplacian=False), "uses the adjacency"),
        (lambda: ChebConv(1, 1, 2)(X, HEAVY), "lambda_max"),
        (lambda: FilterProp(filters.Chebyshev(3))(X, HEAVY), "lambda_max=40"),
        (
            lambda: FilterProp(filters.Heat(1.0))(X, HEAVY, torch.tensor([1, 1, -0.1, -0.1])),
            "negative eig",
        ),
        (lambda: AddChebyshevTerms(2)(Data(X, PATH, lumped_mass=X[:, 0] / 10)), "lumped_mass"),
        (lambda: Graph(PATH, mass=torch.tensor([1.0, 0, 1])), "positive"),
        (lambda: Graph(PATH, None, 3, mass=torch.ones(3, 3)), "diagonal"),
        (lambda: FaceToCotangent()(LINE), r"no area.*\[0, 1, 2\]"),
        (lambda: FaceToCotangent()(Data(pos=LINE.pos, face=LINE.face.T)), "Transpose"),
        (lambda: FaceToCotangent()(Data(pos=LINE.pos, face=LINE.face + 1)), "from 0 to 2"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_bounds_hold_where_degrees_are_summed_at_the_senders():
    star = torch.stack([torch.zeros(9, dtype=torch.long), torch.arange(1, 10)])
    assert SenderLaplacian(None, None).bounds(Edges(star, None, 10)).high >= 9


def test_a_spectrum_wholly_below_zero_is_refused_by_name():
    graph = Graph(torch.tensor([[0, 1], [1, 0]]), -torch.ones(2), mass=torch.ones(2))
    with pytest.raises(ValueError, match=r"[Nn]egative"):
        nn.FilterProp(filters.Heat(1.0), normalization="rw")(torch.randn(2, 3), graph)
