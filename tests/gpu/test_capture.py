"""From `watch --capture` to `tune`, and the ways to compare an array."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import policybench
from tests.drive import ROOT
from tests.gpu.test_production import compiled
from tests.gpu.test_source import SHAPE, measured, outcome

pytestmark = pytest.mark.gpu

EXAMPLE = ROOT / "examples/07_captured.cu"
CODE = """
extern "C" __global__ void fill(const int* x, int* y, float* nothing, int* scratch) {
  if (!nothing) y[threadIdx.x] = x[threadIdx.x], scratch[0] = 1;
}
"""
TORCH = """
import cupy, torch
kernel = cupy.RawKernel(open("kernel.cu").read(), "scaled_part")
junk, x = torch.full((1000,), 1e30, device="cuda"), torch.rand(12_000_000, device="cuda")
y = torch.zeros(256, device="cuda")
for _ in range(50):
    kernel((4,), (64,), (x.data_ptr(), y.data_ptr(), cupy.int32(len(x) - 256)))
    x += 1
torch.cuda.synchronize()
"""
SCALED = """
__device__ float factor = {};
extern "C" __global__ void scaled_part(const float* x, float* y, int start) {{
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = factor * x[start + i];
}}
"""


def with_source(run, source, folder, *lines):
    (spec,) = run.meta["program"]["captured"]
    spec = shutil.move((run.path / spec).parent, folder) / "spec.toml"
    text = spec.read_text().replace('# source = "kernel.cu"', f'source = "{source}"')
    spec.write_text("\n".join([text, *lines]))
    print(spec.read_text())
    return spec


def test_the_example_from_capture_to_a_launch_that_its_own_timer_confirms(tmp_path, nvcc, capfd):
    program = compiled(nvcc, EXAMPLE, tmp_path)
    plain = subprocess.check_output(program, text=True).split()
    run = policybench.watch([program], capture="row_lengths", out=tmp_path / "run")
    assert capfd.readouterr().out.split()[-1] == plain[-1]
    chunk = 'arg1.chunk = {value = "cdiv(8192, cluster_size)"}'
    tuned = policybench.tune(
        with_source(run, EXAMPLE, tmp_path / "moved", chunk), out=tmp_path / "tuned", replicates=3
    )
    (winner,) = tuned.tuned.itertuples()
    quicker = subprocess.check_output([program, str(winner.cluster_size)], text=True).split()
    print(run, tuned, plain, quicker)
    assert winner.verdict == "faster" and "wave" in winner.why and not tuned.warnings
    assert winner.present_us == pytest.approx(float(plain[0]), rel=0.15)
    assert float(quicker[0]) < 0.95 * float(plain[0])


@pytest.mark.parametrize("expandable", [False, True])
def test_pytorchs_memory_and_a_replay_that_differs(tmp_path, monkeypatch, expandable):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", f"expandable_segments:{expandable}")
    (source := tmp_path / "kernel.cu").write_text(SCALED.format(2))
    run = policybench.watch([sys.executable, "-c", TORCH], capture="scaled_part", out="run")
    spec = with_source(run, source, tmp_path / "moved")
    for factor, status in (2, "ok"), (2.01, "failed"):
        source.write_text(SCALED.format(factor))
        cells = policybench.sweep(spec, cluster_size=1, replicates=1, rounds=2).cells
        assert list(cells["status"]) == [status], list(cells["reason"])


def test_a_tensor_map_is_moved_to_the_saved_memory(tmp_path, nvcc):
    source = Path(__file__).with_name("tensor_map.cu")
    run = policybench.watch([compiled(nvcc, source, tmp_path)], capture="box", out=tmp_path / "run")
    spec = with_source(run, source, tmp_path / "moved")
    assert "arg1.at_0" in spec.read_text()
    cells = policybench.sweep(spec, cluster_size=1, replicates=1, rounds=2).cells
    assert list(cells["status"]) == ["ok"], list(cells["reason"])


def fill(tmp_path, y=(), **keys):
    np.save(tmp_path / "x.npy", np.arange(256, dtype=np.int32))
    args = {
        "x": {"file": str(tmp_path / "x.npy")},
        "y": {"dtype": "int32", "shape": [2, 128], **dict(y)},
        "nothing": {"dtype": "uint64", "value": 0},
        "scratch": {"dtype": "int32", "shape": 1, "check": False},
    }
    return {"code": CODE, "entry": "fill", "block": 256, "args": args, **keys}


def backward(x):
    return {"y": x.reshape(2, 128)[:, ::-1]}


def two_off(x):
    return {"y": x + (x < 2)}


@pytest.mark.parametrize(
    ("reference", "allowing", "not_allowing"),
    [
        (backward, {"unordered": True}, {}),
        (two_off, {"differing": 0.01}, {"differing": 0.005}),
        # In any order, only one of the two has no match.
        (two_off, {"differing": 0.005, "unordered": True}, {"differing": 0.003, "unordered": True}),
        (two_off, {"compare": lambda a, b: abs(a - b).max() < 2}, {"compare": lambda a, b: False}),
    ],
)
def test_an_array_may_differ_in_the_ways_that_the_spec_allows(
    tmp_path, reference, allowing, not_allowing
):
    assert outcome(fill(tmp_path, allowing, reference=reference)) == "ok"
    assert " y" in outcome(fill(tmp_path, not_allowing, reference=reference))


def test_a_check_that_says_nothing_gets_a_warning(tmp_path):
    assert not measured(fill(tmp_path, atol=1)).warnings
    assert "even zeros would pass" in measured(fill(tmp_path, atol=65536)).warnings[0]
    unchecked = fill(tmp_path, {"check": False})
    run = policybench.tune(kernel=unchecked, **SHAPE, replicates=2, waves=1, out=tmp_path / "run")
    assert len(run.tuned) == 1 and "Nothing was checked" in str(run)
