import subprocess

import numpy as np
import pytest

from policybench.gpu.interface import CellFailure
from policybench.measuring.in_process import job_in_process
from policybench.measuring.replicate import measure_cell
from policybench.measuring.request import make_request
from policybench.workloads.cuda_source import Source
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


def measured(definition, **settings):
    with job_in_process(make_request(SHAPE, {"kernel": definition, **settings}), None) as (
        job,
        card,
    ):
        return measure_cell(card, job, job.cells[0])


def outcome(definition, **settings):
    result = measured(definition, **settings)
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
    with job_in_process(make_request(SHAPE, {"kernel": definition}), None) as (job, card):
        (cell,) = job.cells
        trial = job.stage(card, cell)
        trial.check("SPREAD")
        trial.time([["SPREAD"]] * 4)
        assert trial.owned[0].outputs[0].buffer[0].item() == expected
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


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_structs_and_constants_arrive_as_given(compiler):
    code = """
    struct Range { short first; alignas(16) int sides[2]; };
    struct Job { const float* x; Range range; float* y[2]; double scale; };
    namespace filter { __constant__ float taps[64]; }
    __constant__ Range shift;
    __constant__ const float* extra;
    static __global__ void blend(char c, const __grid_constant__ Job job) {
      const int i = threadIdx.x;
      if (blockIdx.x || i >= 8) return;
      job.y[0][i] = job.scale * job.x[i] * filter::taps[i] + extra[i];
      job.y[1][i] = c + job.range.first + job.range.sides[1] + shift.sides[0];
    }"""
    floats = {"dtype": "float32", "shape": 8}
    sides = {"first": np.int16(20), "sides": {"dtype": "int32", "value": [4000, 300]}}
    x, y = floats | {"fill": "random"}, [floats, floats]
    definition = {
        "code": code,
        "entry": "blend",
        "compiler": compiler,
        "args": {"c": np.int8(1), "job": {"scale": np.float64(3), "x": x, "range": sides, "y": y}},
        "constants": {"filter::taps": x, "shift": sides, "extra": x},
        "reference": lambda x, taps, extra: {
            "job.y[0]": 3 * x * taps + extra,
            "job_y_1": np.full(8, 4321),
        },
    }
    assert outcome(definition) == "ok"


@pytest.mark.parametrize("parameter", ["const __grid_constant__ CUtensorMap", "const CUtensorMap*"])
def test_a_tensor_map_loads_its_box(parameter):
    code = """
    #include <cuda.h>
    #include <cuda/ptx>
    __global__ void corner(PARAMETER map, float* out) {
      __shared__ alignas(128) float tile[4 * 8];
      __shared__ uint64_t arrived;
      if (blockIdx.x || threadIdx.x) return;
      namespace ptx = cuda::ptx;
      ptx::mbarrier_init(&arrived, 1);
      ptx::fence_proxy_async();
      ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &arrived,
                                     sizeof tile);
      const int32_t at[] = {16, 2};
      ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, ADDRESS, at, &arrived);
      for (int i = 0; i < 100000 && !ptx::mbarrier_try_wait_parity(&arrived, 0); ++i) {}
      for (int i = 0; i < 32; ++i) out[i] = tile[i];
    }"""
    matrix = {"dtype": "float32", "shape": [10, 32], "fill": "random"}
    definition = {
        "code": code,
        "entry": "corner",
        "defines": {"PARAMETER": parameter, "ADDRESS": "map" if "*" in parameter else "&map"},
        "args": {
            "map": matrix | {"tensor_map": {"box": [4, 8]}},
            "out": {"dtype": "float32", "shape": [4, 8]},
        },
        "reference": lambda map: map[2:6, 16:24],
    }
    assert outcome(definition) == "ok"


@pytest.mark.parametrize("dtype", ["__nv_fp8_e4m3", "__nv_fp8_e5m2"])
def test_float8(dtype):
    code = f"""#include <cuda_fp8.h>
    __global__ void triple({dtype}* y, const {dtype}* x) {{
      y[threadIdx.x] = {dtype}(3 * float(x[threadIdx.x]));
    }}"""
    y = {"dtype": dtype, "shape": 256}
    definition = {"code": code, "entry": "triple", "args": {"y": y, "x": y | {"fill": "normal"}}}
    assert outcome(definition | {"reference": lambda x: 3 * x}) == "ok"
    assert "are wrong" in outcome(definition | {"reference": lambda x: 9 * x})


def test_an_output_that_is_half_written_or_nan_is_named():
    code = "__global__ void k(float* y, float* z) { y[threadIdx.x] = 1, z[threadIdx.x] /= 0; }"
    y, z = {"dtype": "float32", "shape": 512}, {"dtype": "float32", "shape": 256, "fill": 0}
    half, nan = measured({"code": code, "entry": "k", "args": {"y": y, "z": z}}).warnings
    assert "256 of the 512 values of y seem never" in half and "values of z come out NaN" in nan
    assert not measured(kernel()).warnings


@pytest.mark.parametrize("form", ["ptx", "fatbin"])
def test_ptx_and_fatbin(tmp_path, gpu, nvcc, form):
    (tmp_path / "k.cu").write_text(CODE + "template __global__ void twice(float*, int);")
    target = "-arch=sm_{}{}".format(*gpu.compute_capability)
    subprocess.run([nvcc, f"-{form}", target, "k.cu"], cwd=tmp_path, check=True)
    definition = kernel("twice", source=tmp_path / f"k.{form}", code=None)
    assert outcome(definition | {"reference": lambda x: x * 2}) == "ok"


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
