"""Filter once, then train on rows."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from tqdm.auto import tqdm

from pyg_spectral.evaluate.recurrence import chebyshev, terms
from pyg_spectral.evaluate.sweeps import recycling_step
from pyg_spectral.graph import spectrum
from pyg_spectral.graph.checks import check_count, check_options
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.features import read_features, require_real
from pyg_spectral.graph.fingerprint import fingerprints
from pyg_spectral.graph.laplacians.laplacian import Laplacian
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.graph.reuse import pattern_of
from pyg_spectral.graph.samples.full_degree import is_sample
from pyg_spectral.graph.symmetry import ROUNDING, check_symmetric
from pyg_spectral.kernels.matrix import Matrix
from pyg_spectral.kernels.memory import require_memory
from pyg_spectral.transforms import stored_terms
from pyg_spectral.transforms.base import GraphTransform, stored_dtype
from pyg_spectral.transforms.stored_terms import BlockWriter, Header, StoredTerms, block_path


class AddChebyshevTerms(GraphTransform):
    r"""Store $T_k(L - I) X$ for $k \le degree$, from whose rows `TermProp` learns any filter.

    The graph must be undirected, with its spectrum in [0, 2].

    Args:
        degree: The highest degree of the filters to be learned.
        path: A folder for memory-mapped files. Finished ones are reused, and files of
            another graph, other features or other options are refused. Several processes
            may write to it at once.
        block_columns: How many feature columns to work on at a time.
        normalization: As in `normalize`.
        self_loops: As in `normalize`.
        weight_attr: The attribute that holds the edge weights, if any.
        attr_name: The attribute to store the terms under.

    Shapes:
        `data.x` `[nodes, features]` gives `data.terms` `[nodes, degree + 1, features]`: a
        tensor, or with `path` a `StoredTerms`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.transforms import AddChebyshevTerms
        >>> AddChebyshevTerms(10)(KarateClub()[0]).terms.shape
        torch.Size([34, 11, 34])
    """

    def __init__(
        self,
        degree: int,
        *,
        path: str | Path | None = None,
        block_columns: int = 32,
        normalization: str | None = "sym",
        self_loops: float | None = 1.0,
        weight_attr: str | None = "edge_weight",
        attr_name: str = "terms",
    ) -> None:
        check_count("degree", degree)
        check_count("block_columns", block_columns, 1)
        check_options(normalization, self_loops)
        self.degree, self.path = int(degree), None if path is None else str(path)
        self.block_columns = int(block_columns)
        self.normalization, self.self_loops = normalization, self_loops
        self.weight_attr, self.attr_name = weight_attr, attr_name

    def forward(self, data: Data) -> Data:
        if self.path is not None:
            data[self.attr_name] = StoredTerms(Path(self.path), self._write(data, 0, 1))
            return data
        x, edges = self._read(data)
        dtype, shape = stored_dtype(data), (x.size(0), self.degree + 1, x.size(1))
        if x.is_cpu:
            size = np.prod(shape, dtype=float) * dtype.itemsize
            require_memory(
                size, f"A tensor of {list(shape)} terms", "Pass 'path' to keep them on disk."
            )
        out, matrix = torch.empty(shape, dtype=dtype, device=x.device), self._matrix(edges, dtype)
        for number, part in enumerate(out.split(self.block_columns, dim=2)):
            self._fill(part, matrix, self._block(x, number, dtype))
        data[self.attr_name] = out
        return data

    def write_share(self, data: Data, rank: int, world_size: int) -> None:
        """Write every `world_size`-th file, from number `rank` on, with no communication.

        Once all ranks have done so in a shared folder, the transform only opens the files.
        """
        if self.path is None or not 0 <= rank < world_size:
            raise ValueError(
                "write_share needs the transform's 'path', and 0 <= rank < world_size."
            )
        self._write(data, rank, world_size)

    def _write(self, data: Data, rank: int, world_size: int) -> list[Header]:
        assert self.path is not None
        (x, edges), folder, dtype = self._read(data), Path(self.path), stored_dtype(data)
        folder.mkdir(parents=True, exist_ok=True)
        common = {
            "format": stored_terms.FORMAT,
            "graph": int(fingerprints(edges, np.array([edges.num_nodes]))[0]),
            "degree": self.degree,
            "normalization": self.normalization,
            "self_loops": self.self_loops,
            "dtype": str(dtype).removeprefix("torch."),
        }
        widths = [
            min(self.block_columns, x.size(1) - start)
            for start in range(0, x.size(1), self.block_columns)
        ]
        headers = [common | {"shape": [x.size(0), self.degree + 1, width]} for width in widths]
        share, missing = range(rank, len(headers), world_size), []
        for number in share:
            block = self._block(x, number, dtype).cpu().numpy()
            headers[number]["features"] = hashlib.sha256(block.data).hexdigest()
            del block  # or the last one would stay in memory beside the recurrence's
            if not stored_terms.is_finished(block_path(folder, number), headers[number]):
                missing.append(number)

        stored_terms.discard_leftovers(folder)
        if missing:
            stored_terms.require_disk(folder, headers, share)
            matrix = self._matrix(edges, dtype)
            for number in tqdm(missing, "Chebyshev terms", unit=" blocks", delay=3, leave=False):
                path, header = block_path(folder, number), headers[number]
                if not stored_terms.is_finished(path, header):  # by another writer, meanwhile
                    with stored_terms.new_block(path, header) as out:
                        self._fill(out, matrix, self._block(x, number, dtype))
            stored_terms.discard_leftovers(folder)
        return [headers[number] for number in share]

    def _read(self, data: Data) -> tuple[Tensor, Edges]:
        if is_sample(data):
            raise ValueError("AddChebyshevTerms got a sampled batch. Apply it to the full graph.")
        x, edges = read_features(data.x, 0).detach(), self._edges(data)
        require_real(x, "terms are stored as real numbers")
        if x.dim() != 2 or x.size(0) != edges.num_nodes or 0 in x.shape:
            raise ValueError(
                f"'data.x' must be [{edges.num_nodes}, features] and not empty, but is "
                f"{list(x.shape)}. Flatten any other axes into the features."
            )
        return x if x.layout == torch.strided else x.to_sparse_coo(), edges

    def _matrix(self, edges: Edges, dtype: torch.dtype) -> Matrix:
        check_symmetric(edges, "AddChebyshevTerms")
        laplacian = GraphMatrix(edges, Laplacian(self.normalization, self.self_loops))
        if not spectrum.is_within_limit(laplacian):
            low, high, _ = spectrum.bounds(laplacian)
            if low < 0 or high > 2 * (1 + ROUNDING):
                raise ValueError(
                    "The terms live on [0, 2], which this Laplacian's spectrum may leave. Use "
                    "non-negative weights, no 'lumped_mass', and normalization 'sym' or 'rw'."
                )
        values = laplacian.affine(1.0, -1.0).values(dtype)
        return Matrix(pattern_of(edges.edge_index, laplacian.shape), values)

    def _block(self, x: Tensor, number: int, dtype: torch.dtype) -> Tensor:
        start = number * self.block_columns
        block = x.narrow_copy(1, start, min(self.block_columns, x.size(1) - start))
        return block.to_dense().to(dtype).contiguous()

    def _fill(self, out: Tensor | BlockWriter, matrix: Matrix, block: Tensor) -> None:
        for k, term in enumerate(
            terms(recycling_step(matrix, False), chebyshev(self.degree), block)
        ):
            out[:, k] = term
