import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings
from torch_geometric.datasets import Planetoid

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
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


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
    return lambda name: Planetoid(data_root(name), name)[0]
