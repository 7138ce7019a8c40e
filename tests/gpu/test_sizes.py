"""Problem sizes, heuristics and two versions, on a real GPU."""

import shutil
from pathlib import Path

import pytest

import policybench
from tests.drive import ROOT
from tests.workloads.test_real_kernels import GRID_SYNC, VIEW

pytestmark = pytest.mark.gpu
QUICK = {"blocks_per_sm": "max", "replicates": 1, "rounds": 4, "progress": False}
EXAMPLE = ROOT / "examples/08_heuristic.toml"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_real_kernels_give_their_right_results():
    y = {"dtype": "float32", "shape": 2}
    lengths = {"dtype": "int32", "shape": 64, "fill": "random", "low": "n // 2", "high": "n"}
    kernels = {
        "sync": {"code": GRID_SYNC, "grid": "n", "args": {"y": y}, "reference": lambda: [1.0, 1.0]},
        "empty": {
            "code": VIEW + "__global__ void k(Tag, View v) { v.y[0] = v.y[1] = v.rows; }",
            "args": {"Tag": {}, "v": {"y": y, "rows": {"dtype": "int32", "value": 3}}},
            "reference": lambda: [3.0, 3.0],
        },
        "bounds": {
            "code": "__global__ void k(float* y, int* x, int* all) {"
            "int low = all[0]; for (int i = 0; i < 64; i++) low = min(low, x[i]);"
            "y[0] = low >= all[0] / 2; y[1] = all[1]; }",
            "args": {"y": y, "x": lengths, "all": {"dtype": "int32", "shape": 2, "fill": "n"}},
            "reference": lambda n: [1.0, float(n)],
        },
    }
    listed = [
        {"name": n, "entry": "k", "params": {"n": [8, 9000]}, **k} for n, k in kernels.items()
    ]
    cells = policybench.sweep(kernel=listed, cluster_size=2, **QUICK).cells
    assert list(cells["status"]) == ["ok", "skipped", *["ok"] * 4], list(cells["reason"])
    assert "synchronizes its grid" in cells["reason"][1]


def test_a_csv_of_sizes_has_its_share_of_the_bandwidth():
    sizes = ROOT / "examples/08_sizes.csv"
    run = policybench.sweep(EXAMPLE, sizes=sizes, cluster_size=4, block_size=1024, **QUICK)
    assert set(run.cells["status"]) == {"ok"} and len(run.cells) == 24
    assert 0.2 < run.summary.query("rows == 128 and columns == 131072")["bandwidth_share"].max() < 1


def test_a_function_with_no_cluster_is_timed():
    import cupy

    x = cupy.ones(2**24, "float32")
    run = policybench.measure(lambda: x + 1, bytes=2**27)
    assert 0.3 < run.summary["bandwidth_share"].max() < 1.5


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("// Softmax of", "// A softmax of", "are the same"),
        ("1 / cluster_sum", "2 / cluster_sum", "different results"),
        ("    float sum = 0;", "    float sum = 0; __nanosleep(20000);", "regressed"),
    ],
)
def test_two_versions(old, new, expected):
    for version in "base", "new":
        shutil.copytree(ROOT / "examples", version)
    source = Path("new/06_softmax.cu")
    source.write_text(source.read_text().replace(old, new))
    sizes = [{"rows": 8, "columns": 8192}, {"rows": 64, "columns": 65536}]
    run = policybench.sweep("new/08_heuristic.toml", against="base", sizes=sizes, replicates=3)
    assert expected in str(run) and policybench.compare(run).passed == ("same" in expected)


@pytest.mark.parametrize(("body", "expected"), [("(x + 0) * 2", "regressed"), ("x * 3", "differ")])
def test_two_versions_of_a_function(body, expected):
    for version, text in ("base", "x * 2"), ("new", body):
        Path(version).mkdir()
        Path(version, "twice.py").write_text(f"def twice(x):\n    return {text}\n")
        Path(version, "bench.py").write_text(
            "import cupy, twice\ndef make():\n"
            "    x = cupy.arange(2**22, dtype='float32')\n    return lambda: twice.twice(x)\n"
        )
    run = policybench.sweep(target="new/bench.py:make", against="base", replicates=2)
    assert expected in str(run) and "twice.py" in run.versions["imports"][0]
