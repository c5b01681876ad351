"""What the drop-ins for PyG's layers share. Each names PyG's class as its last base."""

from functools import reduce

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral.evaluate.expansion import ONE_HOP, Expansion
from pyg_spectral.evaluate.linear import as_type
from pyg_spectral.graph.entries import working_dtype
from pyg_spectral.graph.features import densified, read_features
from pyg_spectral.graph.formats import declared_sizes
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.graph.specs import ADJACENCIES, Spec
from pyg_spectral.kernels.update import Update
from pyg_spectral.nn import strict
from pyg_spectral.nn.polynomial_layer import PolynomialLayer
from pyg_spectral.operators.base import Operator
from pyg_spectral.operators.modes import is_autocast


class DropIn(PolynomialLayer):
    def __prepare_scriptable__(self) -> torch.nn.Module:
        raise NotImplementedError(
            f"pyg_spectral's {type(self).__name__} does not run under torch.jit.script, which "
            "torch has deprecated. Use torch.export or torch.jit.trace, or script PyG's own layer."
        )


class AdjacencyLayer(DropIn):
    """A layer on GCN's matrix. Those of PyG's that lack these options have these values."""

    normalize, add_self_loops = True, False
    _allows_rectangles = False  # which only a single product can take

    def spec(self) -> Spec:
        return ADJACENCIES[self._options()]

    def _options(self) -> tuple[str | None, float]:
        return ("sym", float(bool(self.add_self_loops))) if self.normalize else (None, 0.0)

    def expansion(self, x: Tensor) -> Expansion:
        """The polynomial in that matrix, if the layer is one polynomial."""
        return ONE_HOP

    def adjacency(
        self, x: Tensor, graph: GraphLike, edge_weight: OptTensor, spec: Spec | None = None
    ) -> Operator:
        """The layer's matrix. One that is used as it comes may have rows for some nodes only."""
        spec, sizes = spec or self.spec(), None
        if self._allows_rectangles and not self.normalize:
            sizes = self._rectangle(x, graph)
        operator = self.operator(x, graph, edge_weight, spec=spec, sizes=sizes)
        if self._strict:
            strict.check_adjacency(self, operator.source, graph, x)
        return operator

    def _rectangle(self, x: Tensor, graph: GraphLike) -> tuple[int, int] | None:
        sources, targets = declared_sizes(graph)
        if sources is None or targets is None or sources == targets:
            return None
        senders = sources if self.flow == "source_to_target" else targets
        if senders != x.size(self.node_dim):
            raise ValueError(
                f"The adjacency has {senders} columns. It needs one for each of the "
                f"{x.size(self.node_dim)} nodes of 'x'."
            )
        return sources, targets


def widened(x: object, node_dim: int) -> Tensor:
    """Features as an operator's step takes them: dense, and in the type that sums are taken in."""
    dense = densified(read_features(x, node_dim))
    return as_type(dense, working_dtype(dense.dtype))


def as_autocast(out: Tensor, *added: OptTensor) -> Tensor:
    """Under autocast, the type that PyG's layer gives: a linear map's, widened by these."""
    if not is_autocast(out) or out.element_size() > 4:
        return out
    types = [part.dtype for part in added if part is not None]
    return out.to(reduce(torch.promote_types, types, torch.get_autocast_dtype(out.device.type)))


def restart(operator: Operator, x: Tensor, start: Tensor, alpha: float | Tensor) -> Tensor:
    """`(1 − α) M x + α start`, in one pass where the kernel can take it."""
    alike = (start.shape, start.dtype, start.device) == (x.shape, x.dtype, x.device)
    rows, columns = operator.source.shape
    if isinstance(alpha, Tensor) or not alike or rows != columns:
        return (1 - alpha) * operator.step(x, Update()) + alpha * start
    return operator.step(x, Update(1.0 - alpha, 0.0, float(alpha), start))
