import doctest
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import matplotlib
import pytest
import torch
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

import pyg_spectral
from pyg_spectral import filters, nn, plot, transforms

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.py"))
SOURCES = "pyg_spectral", "tests", "examples", "benchmarks", "docs"
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (pyg_spectral, filters, nn, plot, transforms)
    for name in module.__all__
    if not isinstance(getattr(module, name), ModuleType)
}
BLOCKS = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"(?s)```python\n(.*?)```", page.read_text()))
}


@pytest.mark.parametrize("page", BLOCKS)
@pytest.mark.filterwarnings("ignore:Using 'NeighborSampler' without")
def test_python_blocks_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in BLOCKS[page]:
        if "NeighborLoader" not in block or WITH_TORCH_SPARSE or WITH_PYG_LIB:
            exec(compile(block, page, "exec"), names)
    if page == "README.md":
        assert (names["out"].argmax(1) == names["data"].y).float().mean() > 0.7
        assert (tmp_path / "response.png").exists()


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_has_an_example_that_runs_by_itself(name, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, None)
    assert any(name.split(".")[-1] in line.source for line in example.examples)
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize("script", TUTORIALS, ids=lambda script: script.name)
def test_a_tutorial_runs_and_draws(script, tmp_path):
    run = "import matplotlib.pyplot as plt, runpy, sys; plt.switch_backend('agg'); "
    run += "runpy.run_path(sys.argv[1], run_name='__main__'); assert plt.get_fignums()"
    subprocess.run([sys.executable, "-c", run, script], cwd=tmp_path, check=True)
    for page in re.findall(r"\]\(\.\./(.*?)/[#)]", script.read_text()):
        assert list((script.parent / page).parent.glob(f"{Path(page).name}.*")), page
    assert script.name in (ROOT / "README.md").read_text()


def test_the_gallery_is_complete():
    gallery = (ROOT / "docs/tutorials/gallery.py").read_text()
    assert [name for name in filters.__all__ if f"filters.{name}" not in gallery] == ["Filter"]


def test_every_file_names_the_same_version():
    assert f"\nversion: {pyg_spectral.__version__}\n" in (ROOT / "CITATION.cff").read_text()
    assert f"\n## {pyg_spectral.__version__}" in (ROOT / "CHANGELOG.md").read_text()


def test_the_reference_gives_each_public_name_with_its_formula_and_shapes():
    assert set(re.findall(r"::: (\S+)", (ROOT / "docs/reference.md").read_text())) == set(PUBLIC)
    assert all(thing.__doc__ for thing in PUBLIC.values())
    for name, thing in PUBLIC.items():
        if not re.search(r"plot\.|convert|revert|required_hops", name):  # these return no tensor
            assert "$" in thing.__doc__ and "Shapes:" in thing.__doc__, name


def test_the_table_of_filters_is_complete():
    page = (ROOT / "docs/filters.md").read_text()
    assert [name for name in filters.__all__ if f"| `{name}` |" not in page] == ["Filter"]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_describes_the_arguments_that_exist(name):
    thing = PUBLIC[name]
    section = re.search(r"(?s)Args:\n(.*?)(\n\n|$)", inspect.getdoc(thing))
    listed = set(re.findall(r"(?m)^    \**(\w+):", section[1])) if section else set()
    # A class that forwards **kwargs or inherits its constructor has its bases' arguments too.
    takers = [c.__init__ for c in thing.__mro__] if isinstance(thing, type) else [thing]
    assert listed <= {p for taker in takers for p in inspect.signature(taker).parameters}
    own = set(inspect.signature(takers[0]).parameters) - {"self", "kwargs"}
    assert own <= listed or not section


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_what_a_page_points_to_exists(page):
    text = re.sub(r"(?s)```python.*?```", "", page.read_text())
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", file.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
    files = [p.as_posix() for folder in SOURCES for p in (ROOT / folder).rglob("*.py")]
    for file in re.findall(r"[\w/]+\.py\b", text):
        assert any(path.endswith(f"/{file}") for path in files), file
    for module, name in re.findall(
        r"`(filters|transforms|plot|nn|pyg_spectral)\.(?!py`)(\w+)", text
    ):
        assert hasattr(getattr(pyg_spectral, module, pyg_spectral), name), name
    for target in re.findall(r"(?m)(?:`|^)make ([\w-]+)", text):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()


def test_the_table_of_differences_gives_our_numbers():
    x, path = torch.tensor([[1.0], [2], [3]]), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    rows = {
        "plain GCN gives": ({}, path),
        "then a triangle": ({"cached": True}, torch.ones(3, 3).nonzero().T),
        "`improved=True` without": ({"improved": True}, path),
        "float16 weights": ({}, path, torch.full((4,), 4e4)),
    }
    page = (ROOT / "docs/migrating.md").read_text()
    for words, (options, *graph) in rows.items():
        layer = nn.GCNConv(1, 1, bias=False, **options)
        layer.lin.weight.data.fill_(1)
        stated = json.loads(re.search(rf"{words}.*?`(\[.*?\])`", page)[1])
        assert layer(x, *graph).flatten().tolist() == pytest.approx(stated, abs=1e-3)
    cheb = nn.ChebConv(1, 1, 2, "rw", bias=False)
    cheb.load_state_dict({f"lins.{k}.weight": torch.full((1, 1), k) for k in range(2)})
    stated = json.loads(re.search(r"the transpose \| `(.*?)`", page)[1])
    assert cheb(torch.ones(3, 1), path).flatten().tolist() == pytest.approx(stated)


def test_the_table_of_options_names_those_of_normalize():
    table = re.search(r"(?s)\| Option .*?\n\n", (ROOT / "docs/graphs.md").read_text())[0]
    options = set(re.findall(r"(?m)^\| `(\w+)`", table))
    assert len(options) == 3 and options <= set(
        inspect.signature(pyg_spectral.normalize).parameters
    )
