import subprocess
from dataclasses import replace

import numpy as np
import pytest

from policybench.gpu.backend import CudaBackend
from policybench.gpu.interface import CellFailure
from policybench.model.symbols import readable_name
from policybench.workloads.builtin import BUILT_IN
from policybench.workloads.cuda_source import Source
from policybench.workloads.workload import Geometry, Inputs


def cubin(source):
    return CudaBackend().compile(source, (9, 0)).cubin


@pytest.fixture
def source(tmp_path, monkeypatch, compiler):
    monkeypatch.setenv("POLICYBENCH_CACHE", str(tmp_path / "cache"))
    (tmp_path / "value.cuh").write_text("#define VALUE 1")
    (tmp_path / "k.cu").write_text(
        '#include "value.cuh"\n__global__ void k(int* x) { *x = VALUE; }'
    )
    return Source(tmp_path / "k.cu", "k")


def test_a_warm_cache_spares_the_compiler(source, monkeypatch):
    cold = cubin(source)
    monkeypatch.setattr("policybench.gpu.compile.nvrtc.build", None)
    assert cubin(source) == cold and cold.startswith(b"\x7fELF")


def test_a_changed_header_is_noticed(source):
    before = source.sha256(), cubin(source)
    source.path.with_name("value.cuh").write_text("#define VALUE 2")
    assert source.sha256() != before[0] and cubin(source) != before[1]


@pytest.mark.parametrize("name", ["nvrtc", "nvcc"])
def test_the_cache_goes_by_what_the_compiler_read(source, tmp_path, request, name):
    if name == "nvcc":
        request.getfixturevalue("nvcc")
    first, second = tmp_path / "first dir", tmp_path / "second dir"
    first.mkdir(), second.mkdir()
    source.path.write_text(
        '#include VARIANT\n#if __has_include("more.h")\n#include "more.h"\n#endif\n'
        "__global__ void k(int* x) { *x = VALUE; }"
    )
    source = replace(
        source, defines=(("VARIANT", '"v.h"'),), include_dirs=(first, second), compiler=name
    )
    builds = set()
    for value, header in enumerate(
        [second / "v.h", second / "v.h", first / "v.h", first / "more.h"]
    ):
        header.write_text(f"#undef VALUE\n#define VALUE {value}")
        builds |= {cubin(source), cubin(source)}
        assert len(builds) == value + 1


WHOLE_PROGRAM = """#include <cstdio>
#include <vector>
namespace { template <typename T, int N> __global__ void k(T* x, uint n) { int idle; x[n] = N; } }
int main() { std::printf("%zu", std::vector<int>(3).size()); }
"""


def test_a_whole_program_goes_to_nvcc_however_it_was_saved(source, nvcc):
    source.path.write_text(WHOLE_PROGRAM, "utf-16", newline="\r\n")
    binary = CudaBackend().compile(replace(source, entry="k<float, 2>"), (9, 0))
    assert binary.compiler.startswith("nvcc") and binary.parameter_bytes == (8, 4)
    assert 'k.cu(3): warning #177-D: variable "idle"' in binary.warnings
    with pytest.raises(CellFailure, match="it has no kernel q"):
        cubin(replace(source, entry="q"))


def test_nvrtc_is_not_tried_again_on_what_nvcc_has_built(source, nvcc, monkeypatch):
    source.path.write_text(WHOLE_PROGRAM)
    source = replace(source, entry="k<float, 2>")
    first = cubin(source)
    monkeypatch.setattr("policybench.gpu.compile.nvrtc.build", pytest.fail)
    assert cubin(source) == first


def test_a_missing_compiler_is_named_with_its_install_command(source, nvcc, monkeypatch):
    source.path.write_text(WHOLE_PROGRAM)
    with pytest.raises(CellFailure, match=r"apt install g\+\+"):
        cubin(replace(source, flags=("-ccbin", "/nowhere/g++")))
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("cuda.pathfinder.find_nvidia_binary_utility", lambda name: None)
    with pytest.raises(CellFailure, match=r'(?s)cstdio.*pip install "\.\[nvcc\]"') as failure:
        cubin(source)
    assert "\0" not in str(failure.value)


@pytest.mark.parametrize("form", ["-cubin", "-ptx", "-fatbin", "-fatbin -Xfatbin=-compress-all"])
def test_a_prebuilt_kernel_is_found_by_its_plain_name(tmp_path, nvcc, form):
    (tmp_path / "k.cu").write_text(
        "namespace a { template <class T> __global__ void k(T x) {} __global__ void one() {} }\n"
        "template __global__ void a::k(short); template __global__ void a::k(double);"
    )
    subprocess.run([nvcc, *form.split(), "-arch=sm_100", "k.cu"], cwd=tmp_path, check=True)
    path = tmp_path / f"k.{form.split()[0][1:]}"
    for entry, sizes in (("one", ()), ("a::one", ()), ("k<short>", (2,)), ("a::k< double >", (8,))):
        assert CudaBackend().compile(Source(path, entry), (10, 0)).parameter_bytes == sizes
    with pytest.raises(CellFailure, match=r"2 kernels called k\. It has: a::k<"):
        CudaBackend().compile(Source(path, "k"), (10, 0))
    with pytest.raises(CellFailure, match="is for sm_100, not sm_90a"):
        cubin(Source(path, "one"))


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("plain", "plain"),
        ("_ZN12_GLOBAL__N_11kIfLi2EEEvPT_j", "k<float, 2>"),
        ("_Z6launchIN1a37AVeryLongNameForAMatrixMultiplicationILi128ELi256EEEEvT_", None),
        ("kernel_cutlass_kernel_libSoftmax_object_at__tensorptrf32gmem_0", "libSoftmax"),
    ],
)
def test_readable_names(symbol, name):
    assert readable_name(symbol) == (name or "launch<AVeryLongNameForAMatrixMultiplication...>")


@pytest.mark.parametrize("state", ["corrupt", "off", "unwritable"])
def test_a_useless_cache_changes_nothing(source, tmp_path, monkeypatch, state):
    good = cubin(source)
    (entry,) = (path for path in (tmp_path / "cache").rglob("*") if path.is_file())
    entry.write_bytes(entry.read_bytes()[:-9])
    if state != "corrupt":
        monkeypatch.setenv("POLICYBENCH_CACHE", "off" if state == "off" else str(entry / "below"))
    assert cubin(source) == good


def test_toolkit_headers_are_found(source):
    source.path.write_text(
        "#include <cooperative_groups.h>\n#include <cuda_fp16.h>\n"
        "__global__ void k(__half* x) { cooperative_groups::this_cluster().sync(); *x = 1; }"
    )
    assert cubin(source).startswith(b"\x7fELF")


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_expected_result_varies_with_the_seed(name):
    workload = BUILT_IN[name]
    params = {key: parameter.default for key, parameter in workload.parameters.items()}
    first, second = (
        workload.binder(
            params, Geometry(3, 2, 64, 132, 1), Inputs(np, np.random.default_rng(seed))
        ).outputs[0]
        for seed in (1, 2)
    )
    assert not np.allclose(first.expected, second.expected, first.rtol, first.atol)


EARLY_EXITS = """
__device__ __noinline__ int helper(int x) { return x > 3 ? x * x : 0; }
__global__ void k_too(int* x) { *x = 1; }
extern "C" __global__ void k(int* x) {  // } ret;
  if (threadIdx.x > 5) return;
  if (*x == 7) asm volatile("{ exit; }");
  printf("} ret;");
  *x = helper(*x);
}
extern "C" __global__ void bare() {}
"""


@pytest.mark.parametrize("entry", ["k", "bare"])
@pytest.mark.parametrize("form", ["nvrtc", "nvcc", "ptx", "fatbin"])
def test_probes_go_into_any_source_that_has_ptx(source, nvcc, form, entry):
    source.path.write_text("#ifndef __CUDACC_RTC__\n#include <cstdio>\n#endif\n" + EARLY_EXITS)
    source = replace(source, entry=entry, compiler=form)
    if form in ("ptx", "fatbin"):
        built = source.path.with_suffix(f".{form}")
        subprocess.run([nvcc, f"-{form}", "-arch=sm_80", source.path, "-o", built], check=True)
        source = Source(built, entry)
    timed, traced = (
        CudaBackend().compile(replace(source, traced=t), (9, 0)) for t in (False, True)
    )
    assert traced.parameter_bytes == (*timed.parameter_bytes, 8) and traced.symbol == timed.symbol


def test_the_limit_on_registers_holds_for_a_kernel_with_launch_bounds(source, nvcc):
    from policybench.gpu.compile import assembler, nvrtc
    from policybench.gpu.compile.cubin import Cubin

    source.path.write_text("""extern "C" __global__ __launch_bounds__(128) void k(volatile int* x) {
      int held[64];
      for (int i = 0; i < 64; i++) held[i] = x[i];
      for (int i = 0; i < 64; i++) x[i] = held[63 - i];
    }""")
    ptx = nvrtc.build(source, (9, 0)).ptx
    free, limited = (assembler.assemble(source, ptx, (9, 0), most).cubin for most in (None, 40))
    assert Cubin(limited).registers("k") <= 40 < Cubin(free).registers("k")


TRADING = """
extern "C" __global__ void BOUNDS trading(float* y) {
  if (threadIdx.x < 128) asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
  else asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
  y[blockIdx.x * blockDim.x + threadIdx.x] = 1;
}
extern "C" __global__ void beside(float* y) { *y = 1; }
"""


@pytest.fixture
def trading(source, nvcc):
    """A warp-specialized kernel, as source and as PTX. Each thread starts with 168 registers."""
    source.path.write_text(TRADING.replace("BOUNDS", "__launch_bounds__(384, 1)"))
    ptx = source.path.with_suffix(".ptx")
    subprocess.run([nvcc, "-ptx", "-arch=sm_90a", source.path, "-o", ptx], check=True)
    return replace(source, entry="trading"), Source(ptx, "trading")


def test_ptx_and_probes_keep_the_registers_of_the_users_own_build(trading):
    for source in trading:
        for traced in (False, True):
            binary = CudaBackend().compile(replace(source, traced=traced), (9, 0))
            assert (binary.registers, binary.warnings) == (168, "")


@pytest.mark.parametrize("found", [[], ["/bin/false"]], ids=["none", "too old"])
def test_without_ptxas_no_other_machine_code_is_timed(trading, monkeypatch, found):
    backend, (source, ptx) = CudaBackend(), trading
    backend.compile(replace(source, traced=True), (9, 0))  # the cache must not answer with this
    monkeypatch.setattr("policybench.gpu.compile.nvcc.installed", lambda name: found)
    with pytest.raises(CellFailure, match="needs a ptxas"):
        backend.compile(ptx, (9, 0))
    with pytest.raises(CellFailure, match="would not keep its registers"):
        backend.compile(replace(source, traced=True), (9, 0))
    beside = backend.compile(replace(source, entry="beside", traced=True), (9, 0))
    assert beside.parameter_bytes == (8, 8)


def test_no_kernel_that_trades_registers_is_traced_with_another_number(source, nvcc):
    source.path.write_text(TRADING.replace("BOUNDS", ""))
    limited = replace(source, entry="trading", flags=("-maxrregcount=168",))
    assert CudaBackend().compile(limited, (9, 0)).registers == 168
    with pytest.raises(CellFailure, match="would not keep its registers"):
        CudaBackend().compile(replace(limited, traced=True), (9, 0))


def test_only_the_entrys_own_ways_out_lead_to_the_probe(source):
    from policybench.gpu.compile import nvrtc, tracing

    source.path.write_text(EARLY_EXITS)
    ptx = nvrtc.build(replace(source, entry="k"), (9, 0)).ptx
    before, _, rest = tracing.with_probes(ptx, "k").partition(".entry k(")
    body, _, after = rest.partition("$policybench_leave:")
    assert "ret;" not in body and "exit;" not in body and body.count("bra $policybench_leave") >= 2
    assert (before + after).count("ret;") >= 3 and "bra $policybench" not in before + after
