"""`tune`, and traces of a user's kernel, on a real GPU."""

import numpy as np
import pytest

import policybench
from tests.drive import ROOT
from tests.gpu.test_compile import TRADING

pytestmark = pytest.mark.gpu

CODE = """
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)
__constant__ int long_steps;
extern "C" __global__ void add_once(float* y, int n) { if (INDEX < n) y[INDEX] += 1; }
extern "C" __global__ void once(int* next, float* y) {
  if (atomicAdd(next, 1) >= gridDim.x * blockDim.x) return;
  float a = 0;
  for (int i = 0; i < 20000; i++) a = a * 0.5f + y[0];
  y[1] = a;
}
extern "C" __global__ void two_outputs(float* y, float* z, int n) {
  for (int i = INDEX; i < n; i += gridDim.x * blockDim.x) y[i] = 1;
  if (INDEX < n) z[INDEX] = 2;
}
extern "C" __global__ void uneven(float* y) {
  if (threadIdx.x >= 224) return;
  const int block = blockIdx.y * gridDim.x + blockIdx.x;
  float a = threadIdx.x, b = 1, c = 2, d = 3;
  const int steps = fmodf(block * 0.618034f, 1) < 0.12f ? long_steps : 512;
  for (int i = 0; i < steps; i++) {
    a = a * 0.999f + 1, b = b * 0.999f + 2, c = c * 0.999f + 3, d = d * 0.999f + 4;
  }
  y[block * 224 + threadIdx.x] = a + b + c + d;
}
"""
N = 132 * 2 * 512
ADD_ONCE = {
    "code": CODE,
    "entry": "add_once",
    "args": {"y": {"dtype": "float32", "shape": N, "fill": "random"}, "n": np.int32(N)},
}
GRIDS = {"cluster_size": ["none", 2], "blocks_per_sm": "max", "block_size": 256, "replicates": 2}
STALE = """
import cupy

def make(dtype, share=1.0):
    x = cupy.arange(2**22, dtype=dtype) % 7
    y, part = x * 2, int(share * x.size)
    return lambda: cupy.multiply(x[:part], 2, out=y[:part]), y
"""
FACTORY = """
import cupy, numpy

def short(evolves, scale=1):
    import torch

    x, y = (torch.ones(1024, dtype=torch.bfloat16, device="cuda") for _ in "xy")
    return lambda: torch.add(x, y if evolves else x, out=y), y

def make(share=1.0, scale=1, seeded=True):
    x = cupy.asarray((numpy.random if seeded else numpy.random.default_rng()).random(2**22))
    y, part = cupy.zeros_like(x), int(share * x.size)
    return lambda: cupy.multiply(x[:part], 2, out=y[:part]), y
"""


def tune(*spec, **settings):
    run = policybench.tune(*spec, **settings, seed=1, progress=False)
    print(run)
    return run


def test_the_example_gains_what_a_sweep_of_the_two_launches_finds(tmp_path):
    spec = ROOT / "examples/06_softmax.toml"
    run = tune(spec, out=tmp_path / "tuned", block_size=[256, 1024], waves=1)
    (best,) = run.tuned.to_dict("records")
    assert (
        best["verdict"] == "faster" and best["why"] and "failed" not in set(run.search["outcome"])
    )
    cell = run.cells.set_index("cell").loc[best["cell"]]
    again = policybench.sweep(
        spec,
        cluster_size=cell["cluster_shape"],
        blocks_per_sm=cell["occupancy"] if cell.notna()["blocks_per_sm"] else "max",
        block_size=cell["block_size"],
        grid=cell["blocks"] // cell["cluster_size"],
        params={"unroll": cell["params"].rpartition("=")[2]},
        replicates=2,
        out=tmp_path / "again",
        progress=False,
    )
    time_us = again.summary.set_index("policy")["time_us"][best["policy"]]
    assert time_us == pytest.approx(best["time_us"], rel=0.03)
    full_waves = run.search.query("cluster_size == 4 and blocks_per_sm == 2")["grid"].dropna()
    fits = policybench.predict(None, 4, 2, run=run.path)["resident_clusters"]
    assert set(fits) - {fits.max()} <= set(full_waves)


def test_a_grid_that_leaves_work_undone_cannot_win(tmp_path):
    present = {"cluster_size": "none", "grid": N // 256}
    run = tune(kernel=ADD_ONCE, grid=[8, 132, 264, 528], present=present, out=tmp_path, **GRIDS)
    assert (run.cells["blocks"] * 256 >= N).all() and "values of y are wrong" in str(run)
    with pytest.raises(policybench.UsageError, match="Two launches disagree"):
        tune(kernel=ADD_ONCE, grid=[8, 528], out=tmp_path / "unsure", **GRIDS)


def test_an_input_that_shrinks_with_the_grid_is_another_problem(tmp_path):
    args = {
        "y": {**ADD_ONCE["args"]["y"], "shape": "threads"},
        "n": {"dtype": "int32", "value": "threads"},
    }
    kernel = {**ADD_ONCE, "args": args, "reference": lambda y: y + 1}
    run = tune(
        kernel=kernel,
        grid=[8, 528],
        present={"cluster_size": 2, "grid": 264},
        out=tmp_path,
        **GRIDS,
    )
    assert set(run.cells["blocks"]) == {528}


def test_a_reference_settles_only_the_arrays_that_it_gives(tmp_path):
    array = {"dtype": "float32", "shape": N}
    kernel = {
        "code": CODE,
        "entry": "two_outputs",
        "args": {"y": array, "z": array, "n": np.int32(N)},
    }
    given = {**GRIDS, "grid": [8, 528], "replicates": 1}
    with pytest.raises(policybench.UsageError, match="Two launches disagree"):
        tune(
            kernel={**kernel, "reference": lambda n: {"y": np.ones(n)}}, out=tmp_path / "a", **given
        )
    whole = {**kernel, "reference": lambda n: {"y": np.ones(n), "z": np.full(n, 2)}}
    assert (tune(kernel=whole, out=tmp_path / "b", **given).cells["blocks"] >= 528).all()


def test_every_timed_launch_follows_a_reset(tmp_path):
    """Once its counter has run out, the kernel does nothing."""
    counter = {"dtype": "int32", "shape": 1, "fill": 0}
    args = {"next": counter, "y": {"dtype": "float32", "shape": 2, "fill": 1}}
    kernel = {
        "code": CODE,
        "entry": "once",
        "args": args,
        "reset": True,
        "grid": "8 // cluster_size",
    }
    present = {"cluster_size": 2}
    run = tune(kernel=kernel, present=present, out=tmp_path, **{**GRIDS, "replicates": 1})
    assert run.samples["time_us"].min() > 30 and run.search["time_us"].min() > 30


def test_a_function_that_does_less_cannot_win_and_its_input_must_repeat(tmp_path):
    (tmp_path / "f.py").write_text(FACTORY)
    given = {"target": f"{tmp_path}/f.py:make", "tunable": "share,scale", "replicates": 1}
    run = tune(**given, params={"share": [0.25, 1], "scale": [1, 2]}, out=tmp_path / "run")
    assert set(run.search.query("outcome == 'failed'")["params"].str[:10]) == {"share=0.25"}
    assert "Nothing to gain" in str(run) or "No clear gain" in str(run)
    with pytest.raises(policybench.UsageError, match="same input at every call"):
        tune(**given, params={"scale": [1, 2], "seeded": False}, out=tmp_path / "unseeded")


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_an_answer_that_was_left_in_memory_passes_no_function(tmp_path, dtype):
    (tmp_path / "f.py").write_text(STALE)
    given = {"target": f"{tmp_path}/f.py:make", "tunable": "share", "replicates": 1}
    run = tune(**given, params={"share": [0.25, 1], "dtype": dtype}, out=tmp_path / "run")
    assert set(run.search.query("outcome == 'failed'")["share"]) == {0.25}


@pytest.mark.parametrize(("evolves", "l2"), [(False, "warm"), (True, "warm"), (False, "flushed")])
def test_calls_are_chained_only_if_nothing_must_precede_each(tmp_path, evolves, l2):
    pytest.importorskip("torch")
    (tmp_path / "f.py").write_text(FACTORY)
    given = {"target": f"{tmp_path}/f.py:short", "replicates": 1, "l2": l2, "policy": "UNSET"}
    given["params"] = {"evolves": evolves, "scale": [1, 2]}
    tuned = tune(**given, tunable="scale", out=tmp_path / "tuned")
    swept = policybench.sweep(**given, out=tmp_path / "swept", progress=False)
    ratio = tuned.samples["time_us"].median() / swept.samples["time_us"].median()
    assert (ratio < 0.7) == (l2 == "warm" and not evolves)


def test_tritons_num_ctas_is_tuned(tmp_path):
    pytest.importorskip("triton")
    run = tune(
        target=f"{ROOT}/examples/03_triton_matmul.py:make_fn",
        params={"rows": [128, 256], "columns": 128, "num_ctas": [1, 2]},
        tunable="rows,columns,num_ctas",
        replicates=2,
        out=tmp_path,
    )
    assert len(run.tuned) == 1 and "failed" not in set(run.search["outcome"])
    assert run.search["params"].nunique() == 5 and run.tuned["present_us"].notna().all()


def test_arrays_that_are_filled_on_the_gpu_have_the_right_distribution(device):
    from policybench.gpu.device import gpu_noise
    from policybench.workloads.workload import NORMAL

    x = gpu_noise(np.random.default_rng(0), (2**22,), NORMAL).get()
    assert np.isfinite(x).all() and abs(x.mean()) < 0.003 and abs(x.std() - 1) < 0.003
    assert (abs(x) > 3).mean() == pytest.approx(0.0027, rel=0.05)


def test_a_users_kernel_is_traced_in_any_grid_and_its_loss_explained(tmp_path):
    kernel = {
        "code": CODE,
        "entry": "uneven",
        "grid": ["24 // cluster_x", "11"],
        "constants": {"long_steps": np.int32(4096)},
        "args": {"y": {"dtype": "float32", "shape": 264 * 224}},
    }
    shapes = {"cluster_size": ["none", 2, 4, 8], "blocks_per_sm": [2, 4], "replicates": 2}
    run = policybench.sweep(kernel=kernel, **shapes, out=tmp_path, progress=False)
    print(run.explanations[["cluster_size", "blocks_per_sm", "ratio", "why"]].to_string())
    assert set(run.cells["status"]) == {"ok"} and set(run.traces["cell"]) == set(run.cells["cell"])
    blocks = run.traces.assign(us=run.traces["end_us"] - run.traces["start_us"])
    assert (blocks.groupby(["cell", "policy"]).size() == 264).all() and (blocks["us"] > 0).all()
    is_long = blocks["block"].astype("float32") * np.float32(0.618034) % 1 < 0.12
    assert blocks["us"][is_long].median() > 2.5 * blocks["us"][~is_long].median()
    rows = run.summary.merge(run.placement, on=["cell", "policy"])
    assert ((rows["time_us"] - rows["span_us"]).abs() < 5 + 0.25 * rows["time_us"]).all()
    large = run.explanations[(run.explanations["ratio"] - 1).abs() > 0.2]
    assert len(large) and (large["cause"] != "unexplained").mean() >= 0.5


def test_a_warp_specialized_kernel_is_traced(tmp_path, nvcc):
    kernel = {
        "code": TRADING.replace("BOUNDS", "__launch_bounds__(384, 1)"),
        "entry": "trading",
        "grid": 66,
        "block": 384,
        "args": {"y": {"dtype": "float32", "shape": 132 * 384}},
    }
    shapes = {"cluster_size": 2, "blocks_per_sm": "max", "replicates": 2}
    run = policybench.sweep(kernel=kernel, **shapes, out=tmp_path, progress=False)
    assert list(run.cells["status"]) == ["ok"] and set(run.traces["block"]) == set(range(132))
