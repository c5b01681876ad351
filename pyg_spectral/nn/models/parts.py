"""The steps around a model's filters. Each is a module, since `to_hetero` traces the rest."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.typing import OptTensor

from pyg_spectral._torch.modes import read_mode
from pyg_spectral.evaluate.linear import check_weight, multiply
from pyg_spectral.filters.base import reset_within
from pyg_spectral.graph.features import densified, read_features, require_real
from pyg_spectral.nn.models.sparse_dropout import dropout
from pyg_spectral.products.complex import as_columns


class Dropout(torch.nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.training)


class InputDropout(Dropout):
    """The first step, so it also checks the features."""

    def forward(self, x: Tensor) -> Tensor:
        require_real(x := read_features(x, -2), "the model's nonlinearities are real")
        return super().forward(x)


class Encoder(Linear):
    """A linear map of dense or sparse features."""

    def forward(self, x: Tensor) -> Tensor:
        check_weight(self.weight, x, mode := read_mode(x))
        if mode.plain_ops:
            return super().forward(densified(x)).to(x.dtype)
        return multiply(self.weight, x, x.dtype, mode, self.bias).to(x.dtype)


class Merge(Linear):
    """Of a bank's members, and of the two parts of a complex output."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(as_columns(x).to(self.weight.dtype) if x.is_complex() else x)


class Activation(torch.nn.Module):
    """Normalisation and nonlinearity, as they follow each of `BasicGNN`'s layers."""

    def __init__(self, act: Callable | None, act_first: bool, norm: Any) -> None:
        super().__init__()
        self.act, self.act_first, self.norm = act, act_first, norm
        self.norm_takes_batch = (
            hasattr(norm, "forward") and "batch" in signature(norm.forward).parameters
        )

    def reset_parameters(self) -> None:
        reset_within(self)

    def forward(self, x: Tensor, batch: OptTensor, batch_size: int | None) -> Tensor:
        if self.act is not None and self.act_first:
            x = self.act(x)
        if self.norm is not None:
            x = self.norm(x, batch, batch_size) if self.norm_takes_batch else self.norm(x)
        if self.act is not None and not self.act_first:
            x = self.act(x)
        return x
