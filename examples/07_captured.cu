// A program whose launch loses a wave: 32 rows in clusters of 8, where clusters of 4 would fit.
// docs/program.md takes it from `watch --capture` to `tune`.
//
//   nvcc -arch=native examples/07_captured.cu -o program
//   ./program [CLUSTER_SIZE]
#include <cooperative_groups.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int kThreads = 1024, kRows = 32, kColumns = 8192, kSteps = 400;

struct Job {
  const float *x;
  float *lengths;
  int columns;
  int chunk;  // the columns of one block
};

// A cluster adds a row's length to `lengths`. The root takes `iterations` of Newton's method on one
// thread, so a wave takes about as long however the row is divided.
__global__ void __launch_bounds__(kThreads, 2) row_lengths(Job job, const int *iterations) {
  auto cluster = cooperative_groups::this_cluster();
  __shared__ float of_warp[kThreads / 32], of_block;
  const int row = blockIdx.x / cluster.num_blocks(), first = cluster.block_rank() * job.chunk;
  float sum = 0;
  for (int at = first + threadIdx.x; at < min(first + job.chunk, job.columns); at += kThreads) {
    sum += job.x[row * job.columns + at] * job.x[row * job.columns + at];
  }
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x == 0) {
    of_block = 0;
    for (float each : of_warp) of_block += each;
  }
  cluster.sync();
  if (threadIdx.x == 0 && cluster.block_rank() == 0) {
    float total = 0, root = 1;
    for (int i = 0; i < cluster.num_blocks(); ++i) total += *cluster.map_shared_rank(&of_block, i);
    for (int i = iterations[row]; i > 0; --i) root = 0.5f * (root + total / root);
    job.lengths[row] += root;
  }
  cluster.sync();
}

int main(int count, char **words) {
  const unsigned size = count > 1 ? std::atoi(words[1]) : 8;
  std::vector<float> x(kRows * kColumns + kRows);  // the lengths share the input's allocation
  for (int i = 0; i < kRows * kColumns; ++i) x[i] = 1 + i % 97;
  const std::vector<int> counts(kRows, 600);
  float *pool;
  int *iterations;
  cudaMalloc(&pool, x.size() * sizeof(float)), cudaMalloc(&iterations, kRows * sizeof(int));
  cudaMemcpy(pool, x.data(), x.size() * sizeof(float), cudaMemcpyDefault);
  cudaMemcpy(iterations, counts.data(), kRows * sizeof(int), cudaMemcpyDefault);

  const Job job = {pool, pool + kRows * kColumns, kColumns, int((kColumns + size - 1) / size)};
  cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {size, 1, 1};
  const cudaLaunchConfig_t config = {kRows * size, kThreads, 0, nullptr, &cluster, 1};
  cudaEvent_t start, end;
  cudaEventCreate(&start), cudaEventCreate(&end);
  for (int i = -1; i < kSteps; ++i) {
    if (i == 0) cudaEventRecord(start);
    cudaLaunchKernelEx(&config, row_lengths, job, iterations);
  }
  cudaEventRecord(end);
  float ms, first;
  if (cudaMemcpy(&first, job.lengths, sizeof first, cudaMemcpyDefault)) return 1;
  cudaEventElapsedTime(&ms, start, end);
  std::printf("%.1f us a launch, result %.4g\n", 1000 * ms / kSteps, first);
}
