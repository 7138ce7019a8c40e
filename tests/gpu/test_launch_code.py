"""The printed code is compiled and run as it stands, and the launch that results is read back."""

import subprocess
from dataclasses import replace

import pytest

from policybench.report.text.launch_code import LaunchCode

KERNEL = """
extern "C" __global__ void probe(int* out) {
  __shared__ volatile int fixed[2048];
  fixed[threadIdx.x] = 1;
  if (blockIdx.x + blockIdx.y + threadIdx.x + threadIdx.y) return;
  asm("mov.u32 %0, %%cluster_nctaid.x;" : "=r"(out[0]));
  asm("mov.u32 %0, %%cluster_nctaid.y;" : "=r"(out[1]));
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(out[2]));
  out[3] = gridDim.x * fixed[0], out[4] = gridDim.y, out[5] = blockDim.x, out[6] = blockDim.y;
}
"""
# 8 KiB static and 48 KiB dynamic need one attribute, and a cluster of 12 the other.
CODE = LaunchCode("LOAD_BALANCING", (6, 2, 1), (18, 4, 1), (16, 4, 1), 49_152, 57_344)
EXPECTED = [6, 2, 49_152, 18, 4, 16, 4, 2]
PLAIN = replace(CODE, cluster=None)

PROGRAM = """
#include <cuda.h>
#include <cstdio>
template <class K, class... Args>
void runtime(K kernel, cudaStream_t stream, Args... args) { RUNTIME }
void driver(CUfunction kernel, CUstream stream, void** args) { DRIVER }

int main(int count, char**) {
  int *out, seen[7] = {};
  void* args[] = {&out};
  cudaStream_t stream;
  cudaFunction_t function;
  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaKernelNodeAttrValue value;
  size_t one = 1;
  cudaMalloc(&out, sizeof seen), cudaStreamCreate(&stream);
  cudaGetFuncBySymbol(&function, (void*)probe);
  auto launch = [&] { count > 1 ? driver(function, stream, args) : runtime(probe, stream, out); };
  launch();
  cudaMemcpy(seen, out, sizeof seen, cudaMemcpyDefault);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
  launch();
  cudaStreamEndCapture(stream, &graph), cudaGraphGetNodes(graph, &node, &one);
  const auto attribute = cudaLaunchAttributeClusterSchedulingPolicyPreference;
  cudaGraphKernelNodeGetAttribute(node, attribute, &value);
  for (int each : seen) printf("%d ", each);
  printf("%d", value.clusterSchedulingPolicyPreference);
}
"""


def built(folder, nvcc, *flags, code=CODE):
    _, runtime, driver = map("\n".join, code.forms().values())
    text = KERNEL + PROGRAM.replace("RUNTIME", runtime).replace("DRIVER", driver)
    (folder / "launch.cu").write_text(text)
    command = [nvcc, "launch.cu", "-o", "launch", "-Werror=all-warnings", *flags]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "launch"


@pytest.mark.parametrize("code", [CODE, PLAIN, replace(CODE, is_cooperative=True)])
def test_the_cpp_forms_compile(tmp_path, nvcc, code):
    assert built(tmp_path, nvcc, "-c", "-arch=sm_90", code=code).exists()


def test_the_code_is_cooperative_or_counts_clusters_as_the_timed_launch_did():
    for code in CODE, PLAIN:
        forms = replace(code, is_cooperative=True).forms().values()
        assert ["cooperative" in "".join(lines) for lines in forms] == [True] * 3
    text = str(replace(CODE, grid_counts_clusters=True))
    assert text.count("3, 2, 1") == 2 and "18" not in text


@pytest.mark.gpu
def test_the_cpp_forms_make_the_launch(tmp_path, nvcc):
    program = built(tmp_path, nvcc, "-arch=native", "-lcuda")
    for arguments in ([], ["driver"]):
        assert list(map(int, subprocess.check_output([program, *arguments]).split())) == EXPECTED


@pytest.mark.gpu
def test_the_cpp_forms_make_a_launch_with_no_cluster(tmp_path, nvcc):
    program = built(tmp_path, nvcc, "-arch=native", "-lcuda", code=PLAIN)
    for arguments in ([], ["driver"]):
        seen = list(map(int, subprocess.check_output([program, *arguments]).split()))
        assert seen[:7] == [1, 1, *EXPECTED[2:7]]


@pytest.mark.gpu
def test_the_cuda_core_form_makes_the_launch(device):
    import cupy
    from cuda import core

    from policybench.gpu.capture import nodes

    options = core.ProgramOptions(arch=f"sm_{core.Device().arch}")
    kernel = core.Program(KERNEL, "c++", options).compile("cubin").get_kernel("probe")
    out, builder = cupy.zeros(7, "int32"), core.Device().create_graph_builder().begin_building()
    for stream in (device.bench.stream, builder):
        names = {**vars(core), "kernel": kernel, "stream": stream, "args": [out.data.ptr]}
        exec("\n".join(CODE.forms()["cuda.core"]), names)
    definition = builder.end_building().graph_definition
    (node,) = nodes.kernels_of(definition.handle)
    assert out.tolist() == EXPECTED[:-1] and nodes.describe(node, 8).policy == CODE.policy
