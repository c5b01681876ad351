import pytest
import torch
from torch_geometric.nn import to_hetero

from pyg_spectral import filters, required_hops
from pyg_spectral.nn import DecoupledGNN, ResidualGNN

import oracle
from cases import FILTERS, assert_close
from graphs import messy

both_models = pytest.mark.parametrize("model_class", [DecoupledGNN, ResidualGNN])


def test_decoupled_is_an_mlp_then_a_filter():
    model, sample = DecoupledGNN(3, 4, 2, 2, filter=filters.GPR(3)).double(), messy()
    x = sample.features()
    expected = oracle.output(model.prop, model.lins[0](model.encoder(x).relu()), *sample[:2])
    assert_close(model(x, *sample[:2]), expected)
    assert required_hops(model) == 3 and repr(model) == "DecoupledGNN(3, 2, num_layers=2)"


def test_residual_follows_its_formula_with_a_filter_for_each_layer():
    given, sample = filters.Chebyshev(2), messy()
    model = ResidualGNN(3, 4, 3, 2, norm="batch_norm", filter=given).double()
    x = sample.features()
    hidden = model.encoder(x)
    for conv, lin, activation in zip(model.convs, model.lins, model.activations, strict=True):
        hidden = (
            hidden + activation.norm(oracle.output(conv, hidden, *sample[:2]) + lin(hidden)).relu()
        )
    assert_close(model(x, *sample[:2]), model.decoder(hidden))
    assert len({given, *(conv.filter for conv in model.convs)}) == 4
    assert required_hops(model) == 6


@both_models
@pytest.mark.parametrize("name", FILTERS)
def test_every_filter_trains(model_class, name):
    (make, degree, _), sample = FILTERS[name], messy()
    model = model_class(-1, 4, 2, filter=make(4), degree=degree, dropout=0.1, input_dropout=0.1)
    out = model(sample.features(dtype=torch.float32).to_sparse_csr(), sample.edge_index)
    out.square().sum().backward()
    assert out.shape == (sample.n, 4)
    assert all(p.grad.abs().sum() > 0 for p in model.parameters())


@both_models
def test_batch_reaches_the_normalisation_and_reset_reaches_everything(model_class):
    model, sample = model_class(3, 4, 2, norm="graph_norm", filter=filters.GPR(2)).double(), messy()
    x, index = sample.features(), sample.edge_index
    batch = torch.arange(2).repeat_interleave(sample.n)
    together = model(torch.cat([x, 5 * x]), torch.cat([index, index + sample.n], 1), batch=batch)
    assert_close(together[: sample.n], model(x, index))
    for parameter in model.parameters():
        parameter.data.fill_(7)
    model.reset_parameters()
    assert all((p != 7).all() for p in model.parameters())


@both_models
def test_to_hetero_gives_each_type_its_own_model(model_class):
    sample, types = messy(), [("a", "to", "a"), ("b", "to", "b")]
    model = model_class(-1, 4, 2, 2, 0.5, norm="batch_norm", filter=filters.GPR(2)).double()
    hetero = to_hetero(model, (["a", "b"], types))
    x = {"a": sample.features(), "b": sample.features()[:, :2].to_sparse_csr()}
    graphs = dict(zip(types, (sample.edge_index, sample.edge_index.flip(0)), strict=True))
    assert not torch.equal(hetero(x, graphs)["a"], hetero(x, graphs)["a"])
    out = hetero.eval()(x, graphs)
    for node, edge in zip("ab", types, strict=True):
        own = {
            key.replace(f".{'__'.join(edge)}.", ".").replace(f".{node}.", "."): value
            for key, value in hetero.state_dict().items()
        }
        assert not model.load_state_dict(own, strict=False).missing_keys
        assert_close(out[node], model.eval()(x[node], graphs[edge]))
        model.encoder = type(model.encoder)(-1, 4).double()


@both_models
@pytest.mark.parametrize("name", ["dropout", "input_dropout", "filter_dropout"])
def test_each_dropout_acts_in_training_only(model_class, name):
    model, sample = model_class(3, 16, 2, filter=filters.GPR(2)).double(), messy()
    inputs = sample.features(), sample.edge_index
    plain = model(*inputs)
    getattr(model, name).p = 0.5
    assert not torch.allclose(model(*inputs), plain)
    assert_close(model.eval()(*inputs), plain)


@both_models
@pytest.mark.parametrize(
    ("option", "fix"),
    [
        ({"cached": True}, "Leave it out"),
        ({"add_self_loops": False}, "self_loops=0"),
        ({"normalize": False}, "normalization="),
        ({"jk": "cat"}, "Leave it out"),
        ({"input_dropout": 1.5}, "between 0 and 1"),
    ],
)
def test_a_wrong_option_names_the_fix(model_class, option, fix):
    with pytest.raises((TypeError, ValueError), match=fix):
        model_class(3, 4, 2, filter=filters.GPR(2), **option)


@both_models
@pytest.mark.parametrize(
    ("x", "fix"),
    [
        (torch.ones(2, 3).double(), "Pass x.to"),
        (torch.ones(2, 3).long(), "Pass x.float"),
        (torch.ones(2, 3).numpy(), "Pass a tensor"),
        (torch.ones(2, 5), "in_channels=5"),
    ],
)
def test_wrong_features_name_the_fix(model_class, x, fix):
    model = model_class(3, 4, 2, filter=filters.GPR(2), input_dropout=0.5)
    with pytest.raises((TypeError, ValueError), match=fix):
        model(x, torch.tensor([[0, 1], [1, 0]]))


@both_models
def test_compiles_whole(model_class):
    model, sample = model_class(3, 4, 2, filter=filters.GPR(2)).double(), messy()
    inputs = sample.features(), sample.edge_index
    assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(*inputs), model(*inputs))
