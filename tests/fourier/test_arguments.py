"""What is no tensor gets the layers' TypeError from the functions too."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from pyg_spectral import Eigenbasis, dirichlet_energy, interpolate, rayleigh_quotient
from pyg_spectral.transforms import FaceToCotangent

from graphs import PATH

CALLS = {
    "dirichlet_energy": lambda x: dirichlet_energy(x, PATH),
    "rayleigh_quotient": lambda x: rayleigh_quotient(x, PATH),
    "gft": lambda x: Eigenbasis.from_graph(PATH).gft(x),
    "igft": lambda x: Eigenbasis.from_graph(PATH).igft(x),
    "interpolate": lambda x: interpolate(x, torch.arange(3) == 0, PATH),
    "positions": lambda x: FaceToCotangent()(Data(pos=x, face=torch.arange(3)[:, None])),
    "faces": lambda x: FaceToCotangent()(Data(pos=torch.eye(3), face=x)),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("x", [np.eye(3), np.ones(3), [1.0, 2.0, 3.0]])
def test_an_array_or_a_list_is_named(name, x):
    with pytest.raises(TypeError, match=f"is of type {type(x).__name__}. Pass a tensor of"):
        CALLS[name](x)
