"""Every example, for a few steps."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib
import pytest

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
    "telegram": (["telegram"], f"{QUICK}", rf"Magnetic, q=0.25{FIGURE}"),
    "mesh": (["meshes"], "--root {root} --out {out}", "mesh.png"),
    "sensors": (["los_loop"], "--root {root} --runs 1", rf"interpolate{FIGURE}"),
    "traffic": (["los_loop"], f"{QUICK} --epochs 1 --windows 32", r"Last value .* \d\.\d+"),
}


def run(name, arguments, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


@pytest.mark.parametrize("name", RUNS)
def test_example(name, data_root, tmp_path, monkeypatch, capsys):
    folders, arguments, expected = RUNS[name]
    run(name, arguments.format(root=data_root(*folders), out=tmp_path), monkeypatch)
    assert re.search(expected, capsys.readouterr().out + str(list(tmp_path.iterdir())))


def test_no_script_is_left_out():
    helpers = {"baselines", "common", "recipe", "study"}
    assert {path.stem for path in EXAMPLES.glob("*.py")} - helpers == {*RUNS, "distributed"}


def test_a_missing_dataset_gives_one_line(tmp_path, monkeypatch):
    def offline(_):
        raise ConnectionError("no network")

    monkeypatch.setattr("torch_geometric.datasets.Planetoid.download", offline)
    with pytest.raises(SystemExit, match=r"\ACannot load Cora[^\n]*--root[^\n]*\Z"):
        run("compare", f"--dataset Cora --root {tmp_path}", monkeypatch)


def test_a_shortened_run_cannot_replace_the_stored_settings(monkeypatch, capsys):
    with pytest.raises(SystemExit):
        run("heterophily", "--tune --epochs 2", monkeypatch)
    assert "not allowed with" in capsys.readouterr().err
