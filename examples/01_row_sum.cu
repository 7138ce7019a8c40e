#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

namespace cg = cooperative_groups;

// A cluster sums one row. Its blocks add their parts up in the first block's shared memory.
template <int UNROLL>
__global__ void row_sum(const float* matrix, float* sums, int columns) {
  __shared__ float total;
  const cg::cluster_group cluster = cg::this_cluster();
  const int row = blockIdx.x / cluster.num_blocks();
  if (threadIdx.x == 0) total = 0;

  float sum = 0;
#pragma unroll UNROLL
  for (int i = cluster.thread_rank(); i < columns; i += cluster.num_threads()) {
    sum += matrix[size_t(row) * columns + i];
  }
  const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  sum = cg::reduce(warp, sum, cg::plus<float>());

  cluster.sync();
  if (warp.thread_rank() == 0) atomicAdd(cluster.map_shared_rank(&total, 0), sum);
  cluster.sync();
  if (cluster.thread_rank() == 0) sums[row] = total;
}
