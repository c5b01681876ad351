"""`Eigenbasis`: the graph Fourier transform of one graph or of a batch."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral._torch.devices import as_type, working_dtype
from pyg_spectral._torch.modes import Mode, read_mode
from pyg_spectral.fourier import storage
from pyg_spectral.fourier.blocks import Blocks
from pyg_spectral.graph.checks import check_count
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.features import checked_tensor, densified
from pyg_spectral.graph.laplacians.laplacian import Laplacian
from pyg_spectral.graph.laplacians.phased import laplacian_spec
from pyg_spectral.graph.normalize import result_dtype
from pyg_spectral.graph.prepare import GraphLike, checked_edges
from pyg_spectral.kernels.memory import require_memory
from pyg_spectral.products.complex import on_columns
from pyg_spectral.solvers.eigenspaces import Quota
from pyg_spectral.solvers.solve import solve


class ModeGraph(NamedTuple):
    """A basis as a bipartite graph from nodes to modes: plain tensors, for export."""

    edge_index: Tensor  # [2, entries]: a node, then a mode
    edge_weight: Tensor  # the entries of U. Where those of `gft` differ, they stand above them.
    values: Tensor
    rank: Tensor
    space: Tensor


def basis_spec(
    k: int | None,
    normalization: str | None,
    self_loops: float | None,
    q: float | None,
    signed: bool,
) -> Laplacian:
    if k is not None:
        check_count("k", k)
    return laplacian_spec(normalization, self_loops, q, signed)


@torch.compiler.disable
@torch.inference_mode(False)
def compute(
    edges: Edges, spec: Laplacian, quota: Quota, dtype: torch.dtype, weight_attr: str | None
) -> storage.Stored:
    if edges.full_degree is not None:
        raise ValueError("A sampled Graph has no eigenbasis of its own. Pass the full graph.")
    stored = storage.packed(solve(edges, spec, quota, working_dtype(dtype)), edges, weight_attr)
    device = edges.edge_index.device
    return stored if device.type == "cpu" else {key: t.to(device) for key, t in stored.items()}


class Eigenbasis:
    r"""Eigenvalues and orthonormal eigenvectors of a Laplacian: $L U = U \Lambda$.

    Build one with `from_graph` or `from_data`. In a batch, modes follow graph by graph. Under
    `"rw"` the vectors are orthonormal under the mass or degree $M$, so that $U^H M U = I$.
    Otherwise $M = I$. With `q` they are complex.

    Attributes:
        values: The eigenvalues, ascending within each graph.
        mode_batch: The graph of each mode.
        rank: 0 in the null space, then 1, 2, … within each graph.
        space: Equal for modes of one eigenspace of one graph, and below `num_modes`.

    Shapes:
        $U$ is `[num_nodes, num_modes]`, and each attribute above is `[num_modes]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import Eigenbasis
        >>> path = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
        >>> basis = Eigenbasis.from_graph(path, normalization=None)
        >>> basis.values
        tensor([0., 1., 3.])
        >>> x = torch.tensor([1.0, 2.0, 3.0])
        >>> torch.allclose(basis.igft(basis.gft(x)), x)
        True
    """

    @torch.compiler.disable
    @torch.inference_mode(False)
    def __init__(self, stored: storage.Stored) -> None:
        self._stored, self.values = stored, stored["values"]
        self._host_values = self.values.cpu()  # so that checking them never waits
        keys = "header", "space", "component", "mode_component"
        header, space, component, mode_component = (stored[key].cpu().numpy() for key in keys)
        _, nodes, components, modes, _ = header.T
        batch, first = np.arange(len(modes)).repeat(modes), (modes.cumsum() - modes).repeat(modes)

        beyond_null = space > 0
        counted = beyond_null.cumsum()
        rank = (counted - (counted - beyond_null)[first]) * beyond_null
        lacks_null = np.bincount(batch[~beyond_null], minlength=len(modes)) == 0
        self.mode_batch, self.rank, self.space = (
            torch.from_numpy(array).to(self.values.device)
            for array in (batch, rank, first + space - lacks_null[batch])
        )
        offsets = components.cumsum() - components
        blocks = component + offsets.repeat(nodes), mode_component + offsets[batch]
        vectors, self._mass = stored["vectors"], stored.get("mass")
        parts = [vectors.real, vectors.imag] if vectors.is_complex() else [vectors]
        self._parts = [Blocks(p.contiguous(), *blocks, int(components.sum())) for p in parts]

    @classmethod
    def from_graph(
        cls,
        edge_index: GraphLike,
        edge_weight: Tensor | None = None,
        num_nodes: int | None = None,
        *,
        k: int | None = None,
        normalization: str | None = "sym",
        self_loops: float | None = 1.0,
        q: float | None = None,
        signed: bool = False,
        dtype: torch.dtype | None = None,
    ) -> "Eigenbasis":
        """Solve for a graph's basis. A directed one needs `q`. No gradient reaches the weights.

        Args:
            edge_index: The graph, in any format that `normalize` takes.
            edge_weight: One weight for each edge.
            num_nodes: The number of nodes. By default it is read from the edges.
            k: How many modes to keep beyond the null space; `None` keeps all. An
                eigenspace at the cut is kept whole, so there may be more.
            normalization: As in `normalize`.
            self_loops: As in `normalize`.
            q: As in `normalize`.
            signed: As in `normalize`.
            dtype: float32 or float64, for the result. The solve is always in float64.
        """
        spec = basis_spec(k, normalization, self_loops, q, signed)
        edges = checked_edges(edge_index, edge_weight, num_nodes)
        return cls(compute(edges, spec, Quota(k), result_dtype(dtype, edges.edge_weight), None))

    @classmethod
    def from_data(cls, data: Data, attr_name: str = "eigenbasis") -> "Eigenbasis":
        """The basis that `AddEigenbasis` stored on a graph, or on each graph of a batch."""
        return cls(storage.read(data, attr_name))

    @property
    def num_nodes(self) -> int:
        return self._parts[0].shape[0]

    @property
    def num_modes(self) -> int:
        return self.values.size(0)

    @property
    def vectors(self) -> Tensor:
        """`U` as a new dense `[nodes, modes]` matrix. The transforms do not need it."""
        shape = self.num_nodes, self.num_modes
        what, fix = f"A dense {shape[0]:,} × {shape[1]:,} matrix", "Use gft and igft instead."
        require_memory(shape[0] * shape[1] * self._stored["vectors"].element_size(), what, fix)
        node, mode, value = self._entries()
        return value.new_zeros(shape).index_put_((node, mode), value)

    def gft(self, x: Tensor, dim: int = -2) -> Tensor:
        """`Uᴴ M x`: from `[..., nodes, F]` to `[..., modes, F]`, or from `[nodes]` to `[modes]`."""
        return self._transform(checked_tensor(x), dim, True, read_mode())

    def igft(self, spectrum: Tensor, dim: int = -2) -> Tensor:
        """`U spectrum`: the inverse of `gft`, up to the modes that were not kept."""
        spectrum = checked_tensor(spectrum, "spectrum", "[modes, features]")
        return self._transform(spectrum, dim, False, read_mode())

    def _transform(self, x: Tensor, dim: int, transposed: bool, mode: Mode) -> Tensor:
        dim = 0 if x.dim() == 1 else dim
        size, name = (self.num_nodes, "nodes") if transposed else (self.num_modes, "modes")
        if (
            x.size(dim) != size
            or not (x.is_floating_point() or x.is_complex())
            or x.device != self.values.device
        ):
            raise ValueError(
                f"The basis has {size} {name} on {self.values.device}, but the signal has shape "
                f"{list(x.shape)} and type {x.dtype}, on {x.device}. Pass a floating-point signal "
                f"of this graph, with its {name} along dimension {dim}."
            )
        wide = as_type(densified(x), working_dtype(x.dtype))
        if x.dim() == 2 and dim in (0, -2):
            return as_type(self._multiply(wide, transposed, mode), x.dtype).contiguous()
        moved = wide.movedim(dim, 0)
        out = self._multiply(moved.unsqueeze(-1).flatten(1), transposed, mode)
        out = out.reshape(out.size(0), *moved.shape[1:]).movedim(0, dim)
        return as_type(out, x.dtype).contiguous()

    def _multiply(self, x: Tensor, transposed: bool, mode: Mode) -> Tensor:
        if transposed and self._mass is not None:
            x = x * self._mass.to(working_dtype(x.dtype))[:, None]
        out = [
            on_columns(partial(part.multiply, transposed=transposed, mode=mode), x)
            for part in self._parts
        ]
        return out[0] if len(out) == 1 else out[0] + (-1j if transposed else 1j) * out[1]

    def _entries(self) -> tuple[Tensor, Tensor, Tensor]:
        (node, mode, value), *imaginary = (part.entries() for part in self._parts)
        return node, mode, torch.complex(value, imaginary[0][2]) if imaginary else value

    def diagonal(self, filter: Any) -> Tensor:
        """`Σ_k g(λ_k) |φ_k(i)|²` for each node `i`, as `[nodes, *filter.shape]`.

        This is the diagonal of `g(L) M⁻¹`, over the modes that were kept. No sign or rotation of
        the eigenvectors changes it, and it is differentiable in the filter. With
        `filters.Heat` it is the heat kernel signature.
        """
        if not hasattr(filter, "_at_modes"):
            raise TypeError(
                f"'filter' is {filter!r}. Pass an instance from pyg_spectral.filters, and wrap a "
                "plain callable in filters.Function."
            )
        squares = self._stored["vectors"].abs().square()
        return Eigenbasis(self._stored | {"vectors": squares}).igft(filter._at_modes(self), 0)

    def mode_graph(self) -> ModeGraph:
        """This basis as a tuple of tensors, which `FourierConv` takes too.

        Use it as the input of an exported or traced model.
        """
        node, mode, value = self._entries()
        if value.is_complex() or self._mass is not None:
            value = torch.stack(
                [value.conj() * (1 if self._mass is None else self._mass[node]), value]
            )
        return ModeGraph(torch.stack([node, mode]), value, self.values, self.rank, self.space)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Eigenbasis":
        """This basis on another device."""
        return Eigenbasis({key: t.to(torch.device(device)) for key, t in self._stored.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return Eigenbasis, (self._stored,)

    def __repr__(self) -> str:
        return f"Eigenbasis(num_nodes={self.num_nodes}, num_modes={self.num_modes})"
