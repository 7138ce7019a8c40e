// One executable graph serves two grids, by the kind of edit that the argument names. Each launch
// adds its step's number to a sum. It prints each grid's median time, and whether the sum is right.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <vector>

constexpr int kShared = 110000, kSteps = 1600;

extern "C" __global__ void __cluster_dims__(4) add(long long *sum, int step) {
  float value = step;
  for (int i = 0; i < 10000; ++i) value = 0.999f * value + 1;
  if (blockIdx.x + threadIdx.x == 0 || value < 0) *sum += step;
}

void ok(cudaError_t error) {
  if (error) std::printf("%s\n", cudaGetErrorName(error)), exit(1);
}

int main(int, char **words) {
  auto is = [&](const char *how) { return !std::strcmp(words[1], how); };
  int sms, step = 0;
  long long *sum, wanted = 0, got;
  cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0);
  const unsigned grids[] = {2u * sms / 4 * 4, 64};
  ok(cudaMalloc(&sum, 8)), ok(cudaMemset(sum, 0, 8)), ok(cudaDeviceSynchronize());
  cudaFuncSetAttribute(add, cudaFuncAttributeMaxDynamicSharedMemorySize, kShared);
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  auto captured = [&](unsigned blocks) {
    cudaGraph_t graph;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    add<<<blocks, 256, kShared, stream>>>(sum, step);
    return ok(cudaStreamEndCapture(stream, &graph)), graph;
  };
  cudaGraph_t graph = captured(grids[0]), inner = graph;
  cudaGraphNode_t node;
  size_t one = 1;
  if (is("child"))
    cudaGraphCreate(&graph, 0), cudaGraphAddChildGraphNode(&node, graph, 0, 0, inner);
  ok(cudaGraphGetNodes(graph, &node, &one));
  cudaGraphExec_t executable;
  ok(cudaGraphInstantiate(&executable, graph));
  cudaEvent_t start, end;
  cudaEventCreate(&start), cudaEventCreate(&end);
  std::vector<float> times[2];
  for (step = 1; step <= kSteps; ++step) {
    const unsigned blocks = grids[step % 2];
    void *arguments[] = {&sum, &step};
    const cudaKernelNodeParams params = {(void *)add, blocks, 256, kShared, arguments};
    cudaGraphExecUpdateResultInfo result;
    const cudaGraph_t next = captured(blocks);
    if (is("update")) ok(cudaGraphExecUpdate(executable, next, &result));
    if (is("child")) ok(cudaGraphExecChildGraphNodeSetParams(executable, node, next));
    if (is("node") || is("enable")) ok(cudaGraphExecKernelNodeSetParams(executable, node, &params));
    const bool is_enabled = !is("enable") || step % 7;
    if (is("enable")) ok(cudaGraphNodeSetEnabled(executable, node, is_enabled));
    cudaGraphDestroy(next);
    cudaEventRecord(start, stream), ok(cudaGraphLaunch(executable, stream));
    cudaEventRecord(end, stream), ok(cudaStreamSynchronize(stream));
    cudaEventElapsedTime(&times[step % 2].emplace_back(), start, end);
    wanted += is_enabled * step;
  }
  ok(cudaMemcpy(&got, sum, 8, cudaMemcpyDefault));
  for (auto &own : times)
    std::sort(own.begin(), own.end()), std::printf("%.1f ", 1000 * own[kSteps / 4]);
  std::puts(got == wanted ? "right" : "wrong");
}
