"""The contract holds on each device of --devices, and on the kernel of --kernel."""

from contextlib import nullcontext

import pytest
import torch


def pytest_generate_tests(metafunc):
    # The contract is checked in float64. tests/test_devices.py has the devices without that.
    devices = [d for d in metafunc.config.getoption("devices") if d.startswith(("cpu", "cuda"))]
    metafunc.parametrize("default_device", devices, indirect=True)


@pytest.fixture(autouse=True)
def default_device(request, monkeypatch):
    from pyg_spectral.kernels import matrix

    if chosen := request.config.getoption("kernel"):
        named = matrix.layout_class
        monkeypatch.setattr(matrix, "layout_class", lambda name, i: named(name or chosen, i))
    device = getattr(request, "param", "cpu")  # a stateful test takes no parameter
    with nullcontext() if device == "cpu" else torch.device(device):
        yield
