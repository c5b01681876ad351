"""Stable-ChebNet: a residual step with antisymmetric weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.inits import kaiming_uniform, reset, zeros
from torch_geometric.nn.resolver import activation_resolver
from torch_geometric.typing import OptTensor

from pyg_spectral.evaluate.apply import apply
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.evaluate.linear import check_weight
from pyg_spectral.evaluate.recurrence import chebyshev
from pyg_spectral.graph.checks import check_count
from pyg_spectral.graph.features import densified, read_features
from pyg_spectral.graph.laplacians.adjacency import Adjacency
from pyg_spectral.graph.laplacians.spec import Spec
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.nn.polynomial_layer import PolynomialLayer

_ADJACENCY = Adjacency("sym", None)


class StableChebConv(PolynomialLayer):
    r"""Stable-ChebNet, by Hariri et al., 2025: a `ChebConv` to stack deeply, for long ranges.

    $$X' = \sigma\Big(X + \epsilon \big(\sum_{k < K} T_k(L - I)\, X (W_k - W_k^T - \gamma I)
    + b\big)\Big)$$

    $L$ is the sym-normalised Laplacian without loops. On an undirected graph, the antisymmetric
    weights make the step a rotation of the features, to first order in $\epsilon$. That helps a
    signal to survive many layers. A directed graph has no such property, and its degrees are
    summed at the receiving end as in `normalize`, which differs from `ChebConv`.

    The layer keeps the width of `x`, so put a linear map before the first one.

    Args:
        channels: The size of each input and output.
        K: The number of terms. The layer reaches `K - 1` hops.
        epsilon: The size of the step.
        gamma: The damping. It enters every term, as in the paper, so not every mode shrinks.
        act: The nonlinearity $\sigma$, by name or as a callable, or `None`.
        act_kwargs: Its arguments.
        bias: Whether to add a learned bias.
        **kwargs: The arguments of `MessagePassing`.

    Shapes:
        `x` `[..., nodes, channels]`, `edge_index` `[2, edges]` and `edge_weight` `[edges]` give
        `[..., nodes, channels]`. `weight` is `[K, channels, channels]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral.nn import StableChebConv
        >>> path = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
        >>> convs, x = [StableChebConv(16, K=4) for _ in range(10)], torch.randn(3, 16)
        >>> for conv in convs:
        ...     x = conv(x, path)
        >>> x.shape
        torch.Size([3, 16])
    """

    def __init__(
        self,
        channels: int,
        *,
        K: int,
        epsilon: float = 0.5,
        gamma: float = 0.01,
        act: str | Callable | None = "tanh",
        act_kwargs: dict[str, Any] | None = None,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        check_count("channels", channels, 1)
        check_count("K", K, 1)
        if not (0 < epsilon < float("inf") and 0 <= gamma < float("inf")):
            raise ValueError(
                f"Got epsilon={epsilon} and gamma={gamma}. Give a step above 0 and a damping of 0 "
                "or more."
            )
        super().__init__(**kwargs)
        self.channels, self.K, self.epsilon, self.gamma = channels, K, epsilon, gamma
        self.act = activation_resolver(act, **(act_kwargs or {}))
        self.weight = torch.nn.Parameter(torch.empty(K, channels, channels))
        self._set_bias(channels, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        # Scaled by the number of terms, so that a step's size does not grow with K.
        kaiming_uniform(self.weight, fan=self.K * self.channels, a=5**0.5)
        zeros(self.bias)
        reset(self.act)

    @property
    def num_hops(self) -> int:
        return self.K - 1

    def spec(self) -> Spec:
        return _ADJACENCY

    def forward(self, x: Tensor, edge_index: GraphLike, edge_weight: OptTensor = None) -> Tensor:
        x, weight = densified(read_features(x, self.node_dim)), self.weight
        operator = self.operator(x, edge_index, edge_weight)
        if not operator.mode.tracing and x.size(-1) != self.channels:
            raise ValueError(
                f"'x' has {x.size(-1)} features, but the layer takes {self.channels}, and keeps "
                f"that width. Put a torch.nn.Linear({x.size(-1)}, {self.channels}) before it."
            )
        check_weight(weight[0], x, operator.mode)
        eye = torch.eye(self.channels, dtype=weight.dtype, device=weight.device)
        matrices = torch.sub(
            weight.transpose(1, 2) - weight, eye, alpha=self.gamma
        )  # as [K, outputs, inputs]
        terms = Expansion(chebyshev(self.K - 1), scale=-1.0)  # L - I is minus the adjacency
        step = apply(operator, terms, x, matrices, self.bias)
        out = x.add(step, alpha=self.epsilon).contiguous()
        return out if self.act is None else self.act(out)

    def __repr__(self) -> str:
        options = f"K={self.K}, epsilon={self.epsilon}, gamma={self.gamma}"
        return f"{type(self).__name__}({self.channels}, {options})"
