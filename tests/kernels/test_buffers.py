import mmap
import sys

import pytest
import torch

from pyg_spectral.kernels import buffers


@pytest.mark.skipif(sys.platform != "linux", reason="huge pages are asked for on Linux only")
def test_huge_pages_on_a_python_that_has_no_name_for_them(monkeypatch):
    expected, advice = getattr(mmap, "MADV_HUGEPAGE", 14), []
    for name in [name for name in vars(mmap) if name.startswith("MADV_")]:
        monkeypatch.delattr(mmap, name)
    monkeypatch.setattr(buffers, "_madvise", lambda address, size, kind: advice.append(kind))
    assert buffers.empty(torch.empty(0), 1024, 1024).shape == (1024, 1024)
    assert advice == [expected]
