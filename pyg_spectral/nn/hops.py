"""How far a model reaches."""

import torch
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.to_hetero_transformer import key2str
from torch_geometric.typing import EDGE_TYPE_STR_SPLIT, EdgeType

from pyg_spectral.nn.base.approximation import Approximating


def required_hops(model: torch.nn.Module) -> int:
    """The hops to sample for `model`: the sum of its layers' `num_hops`.

    That is exact for layers that run once each, in sequence, and more than enough for
    parallel branches. The relations of `to_hetero` and `HeteroConv` count as one layer. Add to it
    if your `forward` calls a layer more than once. A filter whose degree could move, with its
    parameters or with the graph, has to be given a `degree`.

    Examples:
        >>> from torch_geometric.nn import GCN
        >>> from pyg_spectral import convert, required_hops
        >>> required_hops(convert(GCN(34, 16, num_layers=3)))
        3
    """
    return _hops(model, "")


def named_relations(model: torch.nn.Module, relations: list[EdgeType]) -> list[EdgeType]:
    """Those for which `to_hetero` or `HeteroConv` has given the model a layer."""
    tables = [part for part in model.modules() if isinstance(part, torch.nn.ModuleDict)]
    keys = {key for table in tables for key in table.keys()}  # noqa: SIM118 (PyG's differ)
    return [relation for relation in relations if {relation, key2str(relation)} & keys]


def _has_relations_as_keys(table: torch.nn.ModuleDict) -> bool:
    """`HeteroConv` keeps an edge type as a tuple, and `to_hetero` as PyG's string for it."""
    keys = table.keys()
    return all(
        len(key if isinstance(key, tuple) else key.split(EDGE_TYPE_STR_SPLIT)) >= 3 for key in keys
    )


def _hops(module: torch.nn.Module, path: str) -> int:
    # Unlike `named_children`, this lists a module as often as it occurs.
    children = [
        item
        for item in module.named_modules(remove_duplicate=False)
        if item[0] and "." not in item[0]
    ]
    within = [_hops(child, f"{path}.{name}".lstrip(".")) for name, child in children]
    if isinstance(module, torch.nn.ModuleDict) and _has_relations_as_keys(module):
        return max(within, default=0)
    if not isinstance(module, MessagePassing):
        return sum(within)
    hops = getattr(module, "num_hops", None)
    if isinstance(module, Approximating):
        hops = module.static_degree(f"required_hops({path or 'the model'})")
    if hops is None:
        raise ValueError(
            f"{path or 'The model'} ({type(module).__name__}) has no finite 'num_hops'. "
            "FourierConv is global, so use a polynomial layer. For PyG's layers, call "
            "pyg_spectral.convert, or set num_hops on them."
        )
    return hops + sum(within)
