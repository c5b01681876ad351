"""Every example, for a few steps."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib
import networkx
import pytest
import torch
from torch_geometric.utils import to_networkx

EXAMPLES = Path(__file__).parents[1] / "examples"
QUICK = "--root {root} --epochs 2 --runs 1"
FIGURE = r" +\| \d+\.\d"
# The folders of data that it needs, its arguments, and a line that it must print.
RUNS = {
    "compare": ([], "--epochs 2 --seeds 2", r"`GCNConv` .* ± .* 1,184 .* \de-0[6-9]"),
    "citation": (["Cora"], "Cora {root}", r"test accuracy (79|8\d)\."),
    "kipf_table3": (
        ["Cora"],
        "--root {root} --datasets Cora --seeds 1 --epochs 2",
        rf"MLP{FIGURE}",
    ),
    "learn_filters": (["2Dgrid"], "--root {root} --side 20 --degrees 20", r"\| 20 +\| \S+e-"),
    "pictures": (["Cora"], "--root {root} --epochs 2 --out {out}", "cora.png"),
    "citation_filters": (["Cora"], f"{QUICK} --datasets Cora", rf"PyG APPNP{FIGURE}"),
    "deep_filters": (["minesweeper"], f"{QUICK} --datasets Minesweeper", rf"PyG GCNConv{FIGURE}"),
    "heterophily": (["actor", "wisconsin"], QUICK + " --out {out}", rf"MLP{FIGURE}"),
    "proteins": (["PROTEINS"], f"{QUICK} --epochs 1", rf"PyG GCNConv{FIGURE}"),
    "direction": (
        ["telegram", "chameleon_filtered_directed"],
        f"{QUICK} --datasets Telegram Chameleon",
        rf"PyG DirGNNConv{FIGURE}",
    ),
    "long_range": ([], "--share 0.01 --epochs 1 --runs 1", r"PyG GCNConv +\| -?\d\.\d"),
    "mesh": (["meshes"], "--root {root} --out {out}", "mesh.png"),
    "sensors": (["los_loop"], "--root {root} --runs 1", rf"interpolate{FIGURE}"),
    "traffic": (["los_loop"], f"{QUICK} --epochs 1 --windows 32", r"Last value .* \d\.\d+"),
}


def run(name, arguments, monkeypatch):
    matplotlib.use("agg")
    for setting in ("set_flush_denormal", "set_num_threads"):  # these would outlast the test
        monkeypatch.setattr(torch, setting, lambda _: None)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


@pytest.mark.parametrize("name", RUNS)
def test_example(name, data_root, tmp_path, monkeypatch, capsys):
    folders, arguments, expected = RUNS[name]
    run(name, arguments.format(root=data_root(*folders), out=tmp_path), monkeypatch)
    assert re.search(expected, capsys.readouterr().out + str(list(tmp_path.iterdir())))


def test_no_script_is_left_out():
    helpers = {"baselines", "common", "graph_properties", "recipe", "study"}
    assert {path.stem for path in EXAMPLES.glob("*.py")} - helpers == {*RUNS, "distributed"}


def test_a_missing_dataset_gives_one_line(tmp_path, monkeypatch):
    def offline(_):
        raise ConnectionError("no network")

    monkeypatch.setattr("torch_geometric.datasets.Planetoid.download", offline)
    with pytest.raises(SystemExit, match=r"\ACannot load Cora[^\n]*--root[^\n]*\Z"):
        run("compare", f"--dataset Cora --root {tmp_path}", monkeypatch)


@pytest.mark.parametrize(
    ("name", "option"), [("heterophily", "--epochs 2"), ("long_range", "--minutes 1")]
)
def test_a_shortened_run_cannot_replace_the_stored_settings(name, option, monkeypatch, capsys):
    with pytest.raises(SystemExit):
        run(name, f"--tune {option}", monkeypatch)
    assert "not allowed with" in capsys.readouterr().err


@pytest.fixture(scope="module")
def generated():
    return runpy.run_path(str(EXAMPLES / "graph_properties.py"))["generate"]


def test_the_generated_labels_are_those_of_a_search(generated):
    for data in generated("train", 0.02):
        graph, source = to_networkx(data), int(data.x[:, 0].argmax())
        hops = dict(networkx.all_pairs_shortest_path_length(graph))
        assert data.is_undirected() and not (data.has_isolated_nodes() or data.has_self_loops())
        assert data.x[:, 0].sum() == 1
        assert data.distance.tolist() == [hops[source].get(node, 0) for node in graph]
        assert data.diameter == max(max(row.values()) for row in hops.values())


def test_the_generated_task_is_as_hard_as_the_published_one(generated):
    graphs = generated("test")
    broken = [not networkx.is_strongly_connected(to_networkx(data)) for data in graphs]
    mean = torch.stack([data.distance.mean() for data in graphs]).mean()
    distance = torch.stack([(data.distance - mean).square().mean() for data in graphs]).mean()
    diameter = torch.cat([data.diameter for data in graphs]).var()
    assert len(graphs) == 1280 and sum(broken) / 1280 == pytest.approx(0.135, abs=0.02)
    assert [distance.log10(), diameter.log10()] == pytest.approx([1.09, 1.71], abs=0.04)
