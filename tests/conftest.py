import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"
# Triton reads this when PyG first imports it, so the fixtures below import PyG late.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_addoption(parser):
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    present = ["cpu", *([accelerator.type] if accelerator else [])]
    parser.addoption("--devices", nargs="+", default=present, help="for the contract suite")
    parser.addoption("--kernel", choices=["portable", "sparse"], help="in place of the default")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data_root(tmp_path_factory):
    """Copies the named datasets out of $PYG_SPECTRAL_DATA, since loading writes beside them."""
    source, root = os.environ.get("PYG_SPECTRAL_DATA"), tmp_path_factory.mktemp("data")

    def copy(*names):
        for name in names:
            if not source or not (Path(source) / name / "raw").is_dir():
                pytest.skip(f"PYG_SPECTRAL_DATA does not name a folder that holds {name}")
            if not (root / name).exists():
                shutil.copytree(Path(source) / name / "raw", root / name / "raw")
        return root

    return copy


@pytest.fixture(scope="session")
def planetoid(data_root):
    from torch_geometric.datasets import Planetoid

    return lambda name: Planetoid(data_root(name), name)[0]


@pytest.fixture
def twins():
    """Our drop-in of that name and PyG's, in float64 and with equal weights."""
    import torch_geometric.nn

    from pyg_spectral import nn

    def make(name, in_channels=3, out_channels=2, **options):
        sizes = (in_channels, out_channels, 3)[: 2 + (name == "ChebConv")]
        ours, theirs = (
            getattr(m, name)(*sizes, **options).double() for m in (nn, torch_geometric.nn)
        )
        theirs.to(torch.get_default_device())  # PyG's ChebConv has its bias on the CPU
        theirs.bias.data.normal_()
        ours.load_state_dict(theirs.state_dict())
        return ours, theirs

    return make
