import re
from pathlib import Path
from types import ModuleType

import matplotlib
import pytest
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

import pyg_spectral
from pyg_spectral import filters, nn, plot, transforms

ROOT = Path(__file__).parents[1]
BLOCKS = {
    page.name: blocks
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if (blocks := re.findall(r"(?s)```python\n(.*?)```", page.read_text()))
}


@pytest.mark.parametrize("page", BLOCKS)
@pytest.mark.filterwarnings("ignore:Using 'NeighborSampler' without")
def test_python_blocks_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in BLOCKS[page]:
        if "NeighborLoader" not in block or WITH_TORCH_SPARSE or WITH_PYG_LIB:
            exec(compile(block, page, "exec"), names)
    if page == "README.md":
        assert (names["out"].argmax(1) == names["data"].y).float().mean() > 0.7
        assert (tmp_path / "response.png").exists()


def test_the_reference_gives_each_public_name_with_its_formula_and_shapes():
    public = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (pyg_spectral, filters, nn, plot, transforms)
        for name in module.__all__
        if not isinstance(getattr(module, name), ModuleType)
    }
    assert set(re.findall(r"::: (\S+)", (ROOT / "docs/reference.md").read_text())) == set(public)
    assert all(thing.__doc__ for thing in public.values())
    for name, thing in public.items():
        if not re.search(r"plot\.|convert|required_hops", name):  # these return no tensor
            assert "$" in thing.__doc__ and "Shapes:" in thing.__doc__, name


def test_the_table_of_filters_is_complete():
    page = (ROOT / "docs/filters.md").read_text()
    assert [name for name in filters.__all__ if f"| `{name}` |" not in page] == ["Filter"]
