"""What is timed is the machine code of the user's own build, as it is now."""

import subprocess
from pathlib import Path

import pytest

import policybench

DIVIDE = """
template <class T>
__global__ void divide(T* y, int n) { y[blockIdx.x * blockDim.x + threadIdx.x] /= n; }
using Real = float;
"""
FIXED = {
    "entry": "fixed",
    "grid": 8,
    "args": {"y": {"dtype": "float32", "shape": "blocks"}},
    "code": """__block_size__((128, 1, 1), (2, 1, 1)) __global__ void fixed(float* y) {
      if (threadIdx.x == 0) y[blockIdx.x] = blockDim.x + gridDim.x;
    }""",
}


@pytest.mark.parametrize("entry", ["divide<float>", "divide<Real>"])
def test_nvcc_gives_the_machine_code_that_it_gives_the_user(nvcc, tmp_path, entry):
    from policybench.gpu.compile import compile_source
    from policybench.gpu.compile.cubin import Cubin
    from policybench.workloads.cuda_source import Source

    (path := tmp_path / "own.cu").write_text(DIVIDE + "void f() { divide<float><<<1, 1>>>(0, 3); }")
    subprocess.run([nvcc, "-cubin", "-arch=sm_90a", path], cwd=tmp_path, check=True)
    binary = compile_source(Source(tmp_path / "k.cu", entry, code=DIVIDE, compiler="nvcc"), (9, 0))
    ours, theirs = (
        Cubin(image)._content(f".text.{binary.symbol}")
        for image in (binary.cubin, path.with_suffix(".cubin").read_bytes())
    )
    assert ours == theirs and ours


@pytest.mark.parametrize(
    ("flags", "edited"),
    [
        (["-include", "scale.h"], "scale.h"),
        (["--pre-include=scale.h"], "scale.h"),
        (["--options-file", "scale.txt"], "scale.txt"),
        (["--options-file", "outer.txt"], "scale.txt"),
    ],
)
def test_the_cache_notices_a_file_that_a_flag_names(nvcc, tmp_path, monkeypatch, flags, edited):
    from policybench.gpu.compile import compile_source
    from policybench.gpu.interface import CellFailure
    from policybench.workloads.cuda_source import Source

    monkeypatch.chdir(tmp_path)
    Path("scale.h").write_text("#define SCALE 2\n")
    Path("scale.txt").write_text("-DSCALE=2\n")
    Path("outer.txt").write_text("--options-file scale.txt\n")
    code = 'static_assert(SCALE == 2, "it has changed"); __global__ void k() {}'
    source = Source(tmp_path / "k.cu", "k", code=code, flags=tuple(flags))
    compile_source(source, (9, 0))
    Path(edited).write_text(Path(edited).read_text().replace("2", "3"))
    with pytest.raises(CellFailure, match="it has changed"):
        compile_source(source, (9, 0))


def test_a_declared_block_is_planned(nvcc):
    from policybench.measuring.planning import plan, with_declared_shapes
    from policybench.measuring.request import make_request

    request = make_request({"kernel": FIXED, "block_size": [64, 256], "cluster_size": 2}, {})
    cells, _ = plan(with_declared_shapes(request, (9, 0)), (9, 0))
    assert {cell["block_size"] for cell in cells} == {128}


@pytest.mark.gpu
def test_a_kernel_with_a_declared_block_gets_its_grid(tmp_path):
    kernel = {**FIXED, "reference": lambda y: y * 0 + 128 + 16}
    kernel["args"] = {"y": {"dtype": "float32", "shape": "blocks", "fill": "zeros"}}
    settings = {"cluster_size": 2, "blocks_per_sm": "max", "replicates": 1, "rounds": 4}
    cells = policybench.sweep(kernel=kernel, out=tmp_path / "run", **settings).cells
    assert cells[["status", "blocks", "block_size"]].to_numpy().tolist() == [["ok", 16, 128]]


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "written"), [("int32", 256), ("uint8", 256), ("int32", 200)])
def test_no_value_that_a_kernel_writes_is_taken_for_poison(tmp_path, dtype, written):
    code = f"""__global__ void pad({"int" if dtype == "int32" else "unsigned char"}* y) {{
      if (threadIdx.x < {written}) y[threadIdx.x] = threadIdx.x - 1;
    }}"""
    kernel = {
        "code": code,
        "entry": "pad",
        "grid": 1,
        "args": {"y": {"dtype": dtype, "shape": 256}},
    }
    settings = {"cluster_size": 2, "blocks_per_sm": "max", "replicates": 1, "rounds": 4}
    (warning,) = policybench.sweep(kernel=kernel, out=tmp_path / "run", **settings).cells[
        "warnings"
    ]
    assert warning[:13] == ("" if written == 256 else "56 of the 256")
