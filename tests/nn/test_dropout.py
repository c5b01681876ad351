import pytest
import torch
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from pyg_spectral.nn import dropout

FORMS = [
    torch.clone,
    torch.Tensor.to_sparse,
    torch.Tensor.to_sparse_csr,
    torch.Tensor.to_sparse_csc,
]


@pytest.mark.parametrize("form", FORMS + [SparseTensor.from_dense] * WITH_TORCH_SPARSE)
@pytest.mark.parametrize("p", [0.25, 0.5, 0.9])
def test_drops_a_share_p_and_rescales_the_rest(form, p):
    dense = torch.rand(301, 203).add(1).triu()
    x = form(dense)
    out = dropout(x, p).to_dense()
    kept = out != 0
    assert kept.sum() / dense.count_nonzero() == pytest.approx(1 - p, abs=0.015)
    torch.testing.assert_close(out[kept], dense[kept] / (1 - p), rtol=1e-3, atol=0)
    assert torch.equal(x.to_dense(), dense) and dropout(x, p, training=False) is x


def test_neighbouring_values_are_independent():
    kept = (dropout(torch.ones(50_000, 8), 0.3) != 0).double()
    torch.testing.assert_close(kept.T.corrcoef(), torch.eye(8).double(), atol=0.02, rtol=0)


def test_seed_gradient_and_limits():
    x = torch.ones(9, 5, requires_grad=True)
    first, second = ((torch.manual_seed(0), dropout(x))[1] for _ in range(2))
    assert torch.equal(first, second)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    assert not dropout(x, 1.0).any() and dropout(x, 0.0) is x
    with pytest.raises(ValueError, match="probability"):
        dropout(x, 50)
