// A program that times its own steps, in which a cluster kernel overlaps other work.
//
//   nvcc -arch=native benchmarks/steps.cu -o steps
//   ./steps KIND POLICY
//
// KIND is what a step holds:
//   alone    a plain kernel, and then the cluster kernel
//   chained  the same, overlapped by programmatic dependent launch
//   beside   the cluster kernel, with a plain kernel on a second stream
//   several  four chained pairs, each with a cluster launch of another shape
// With -graph after it, as in chained-graph, the steps are launched in graphs of eight.
// POLICY is spread or balance, or truth for both in turn.
//
// A line has a shape's cluster size, shared bytes and blocks, and the median microseconds of a step
// under each policy. No block waits for another cluster.
#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

constexpr int kThreads = 256, kIterations = 3000, kSteps = 32, kStepsInGraph = 8, kBatches = 48;

__device__ void work(float *out, int iterations) {
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
  float a = threadIdx.x, b = a + 1, c = a + 2, d = a + 3;
  for (int i = 0; i < iterations; ++i) {
    a = fmaf(a, .999f, 1), b = fmaf(b, .999f, 1), c = fmaf(c, .999f, 1), d = fmaf(d, .999f, 1);
  }
  out[blockIdx.x * kThreads + threadIdx.x] = a + b + c + d;
}

extern "C" __global__ __launch_bounds__(kThreads, 8) void plain(float *out, int iterations) {
  work(out, iterations);
}

extern "C" __global__ __launch_bounds__(kThreads, 8) void clustered(float *out, int iterations) {
  work(out, iterations);
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

struct Shape {
  unsigned cluster, shared_bytes, blocks;
};

std::string kind;
float *x, *y;
cudaStream_t first, second;
cudaEvent_t fork_event, join_event;

bool is(const char *word) { return kind.find(word) != std::string::npos; }

void launch_pair(const Shape &shape, bool is_balanced) {
  cudaLaunchAttribute attributes[3] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = is("chained") || is("several");
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {shape.cluster, 1, 1};
  attributes[2].id = cudaLaunchAttributeClusterSchedulingPolicyPreference;
  attributes[2].val.clusterSchedulingPolicyPreference =
      is_balanced ? cudaClusterSchedulingPolicyLoadBalancing : cudaClusterSchedulingPolicySpread;
  const cudaLaunchConfig_t own = {shape.blocks, kThreads, shape.shared_bytes, first, attributes, 3};
  if (is("beside")) {
    const cudaLaunchConfig_t other = {200, kThreads, shape.shared_bytes, second, attributes, 1};
    cudaEventRecord(fork_event, first), cudaStreamWaitEvent(second, fork_event);
    cudaLaunchKernelEx(&own, clustered, x, kIterations);
    cudaLaunchKernelEx(&other, plain, y, kIterations);
    cudaEventRecord(join_event, second), cudaStreamWaitEvent(first, join_event);
  } else {
    const cudaLaunchConfig_t other = {100, kThreads, shape.shared_bytes, first, attributes, 1};
    cudaLaunchKernelEx(&other, plain, y, kIterations);
    cudaLaunchKernelEx(&own, clustered, x, kIterations);
  }
}

void launch_steps(int count, const std::vector<Shape> &step, bool is_balanced) {
  for (int i = 0; i < count; ++i) {
    for (const Shape &shape : step) launch_pair(shape, is_balanced);
  }
}

cudaGraphExec_t graph_of(const std::vector<Shape> &step, bool is_balanced) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
  launch_steps(kStepsInGraph, step, is_balanced);
  cudaStreamEndCapture(first, &graph);
  cudaGraphInstantiate(&executable, graph);
  cudaGraphDestroy(graph);
  return executable;
}

void time_step(const std::vector<Shape> &step, const std::string &policy) {
  cudaEvent_t start, end;
  cudaEventCreate(&start), cudaEventCreate(&end);
  cudaGraphExec_t graphs[2] = {};
  std::vector<float> times_us[2];
  for (int batch = 0; batch < kBatches; ++batch) {
    const bool is_balanced = policy == "truth" ? batch % 2 == 0 : policy == "balance";
    cudaGraphExec_t &graph = graphs[is_balanced];
    if (is("graph") && !graph) graph = graph_of(step, is_balanced);
    cudaEventRecord(start, first);
    for (int i = 0; graph && i < kSteps / kStepsInGraph; ++i) cudaGraphLaunch(graph, first);
    if (!graph) launch_steps(kSteps, step, is_balanced);
    cudaEventRecord(end, first), cudaEventSynchronize(end);
    float ms;
    cudaEventElapsedTime(&ms, start, end);
    times_us[is_balanced].push_back(ms * 1000 / kSteps);
  }
  std::printf("%u,%u,%u", step[0].cluster, step[0].shared_bytes, step[0].blocks);
  for (std::vector<float> &times : times_us) {
    std::sort(times.begin(), times.end());
    if (!times.empty()) std::printf(",%.2f", times[times.size() / 2]);
  }
  std::puts("");
}

int main(int count, char **arguments) {
  if (count != 3) return 2;
  kind = arguments[1];
  cudaMalloc(&x, 1 << 24), cudaMalloc(&y, 1 << 24);
  cudaStreamCreate(&first), cudaStreamCreate(&second);
  cudaEventCreateWithFlags(&fork_event, cudaEventDisableTiming);
  cudaEventCreateWithFlags(&join_event, cudaEventDisableTiming);
  for (auto kernel : {plain, clustered}) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 113 << 10);
  }
  std::vector<Shape> shapes;
  for (unsigned cluster : {2, 4, 8}) {
    for (unsigned per_sm : {2, 4}) {
      for (unsigned blocks : {64, 128, 192, 256, 384, 512}) {
        shapes.push_back({cluster, (228u << 10) / per_sm - 1024, blocks});
      }
    }
  }
  const size_t steps = is("several") ? shapes.size() / 4 : shapes.size();
  for (size_t i = 0; i < steps; ++i) {
    std::vector<Shape> step;
    for (size_t at = i; at < shapes.size(); at += steps) step.push_back(shapes[at]);
    time_step(step, arguments[2]);
  }
  return cudaGetLastError();
}
