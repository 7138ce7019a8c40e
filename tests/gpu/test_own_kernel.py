import numpy as np
import pytest

from policybench.engine.measure import measure_cell
from policybench.gpu.interface import CellFailure
from policybench.kernels.source import Source
from policybench.sweeping.here import job_here
from policybench.sweeping.request import make_request
from tests.drive import ROOT
from tests.gpu.conftest import BACKEND

pytestmark = pytest.mark.gpu

CODE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define EACH for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
template <typename T> __global__ void twice(T* x, int n) { EACH x[i] = x[i] + x[i]; }
extern "C" __global__ void idle(float* x, int n) {}
extern "C" __global__ void where(float* x, int n) {
  unsigned sm;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
  EACH x[i] = sm;
}
extern "C" __global__ void number(int* x) {
  x[(blockIdx.y * blockDim.y + threadIdx.y) * gridDim.x * blockDim.x + blockIdx.x * blockDim.x
    + threadIdx.x] = blockIdx.y;
}
"""
N = 100_000
SHAPE = {"cluster_size": 4, "blocks_per_sm": 2, "rounds": 2}


def kernel(entry="twice<float>", x=None, **keys):
    x = {"dtype": "float32", "shape": N, "fill": "random"} if x is None else x
    return {"code": CODE, "entry": entry, "args": {"x": x, "n": np.int32(N)}, **keys}


def outcome(definition, **settings):
    with job_here(make_request(SHAPE, {"kernel": definition, **settings}), None) as (job, card):
        result = measure_cell(card, job, job.cells[0])
    return result.reason + result.diagnosis if result.cause == "error" else result.reason or "ok"


@pytest.mark.parametrize("dtype", ["float", "double", "__half", "__nv_bfloat16", "int"])
@pytest.mark.parametrize("reference", [None, lambda x: x * 2])
def test_an_in_place_kernel_passes_under_every_policy(dtype, reference):
    x = {"dtype": "{T}", "shape": N, "fill": "random"}
    assert outcome(kernel("twice<{T}>", x, params={"T": dtype}, reference=reference)) == "ok"


def test_a_wrong_reference_fails():
    assert "values of x are wrong" in outcome(kernel(reference=lambda x: x * 2.01))
    assert outcome(kernel(reference=lambda x: x * 2.01, rtol=0.01)) == "ok"


def test_without_a_reference_the_policies_must_agree():
    assert "values of x are wrong" in outcome(kernel("where"))
    assert "changed none of its arrays" in outcome(kernel("idle"))


@pytest.mark.parametrize(("reset", "expected"), [(True, 2), (False, 2**6)])
def test_reset_gives_each_timed_launch_the_same_input(reset, expected):
    definition = kernel(x={"dtype": "float32", "shape": N, "fill": "ones"}, reset=reset)
    with job_here(make_request(SHAPE, {"kernel": definition}), None) as (job, card):
        (cell,) = job.cells
        trial = card.stage(cell, job.workloads["twice"], job.binaries(cell), ["SPREAD"])
        trial.check("SPREAD")
        trial.time([["SPREAD"]] * 4)
        assert trial.owned.args[0][0].item() == expected
        trial.launches["SPREAD"] = lambda: None
        with pytest.raises(CellFailure):
            trial.check("SPREAD")


def test_a_grid_and_a_block_in_two_dimensions():
    definition = {
        "code": CODE,
        "entry": "number",
        "grid": ["8 // cluster_x", "6 // cluster_y"],
        "block": [16, 4],
        "args": {"x": {"dtype": "int32", "shape": [24, 128]}},
        "reference": lambda: np.arange(6).repeat(4 * 128),
    }
    assert outcome(definition, cluster_size="2x3") == "ok"


def test_a_cubin(tmp_path, gpu):
    binary = BACKEND.compile(
        Source(tmp_path / "k.cu", "twice<float>", code=CODE), gpu.compute_capability
    )
    (tmp_path / "k.cubin").write_bytes(binary.cubin)
    assert outcome(kernel(binary.symbol, source=tmp_path / "k.cubin", code=None)) == "ok"


def test_pytorch_arrays_reach_the_reference_as_tensors():
    torch = pytest.importorskip("torch")
    x = torch.randn(N, device="cuda", dtype=torch.bfloat16)
    before = x.clone()
    assert outcome(kernel("twice<__nv_bfloat16>", x, reference=lambda x: x.mul_(2))) == "ok"
    assert torch.equal(x, before)


def test_profile(cli):
    result = cli(f"sweep {ROOT}/examples/01_row_sum.toml --profile --cell 9")
    assert (
        result.returncode == 0 and "DEFAULT, SPREAD, LOAD_BALANCING, in that order" in result.stdout
    )
