__device__ float warp_sum(float value) {
  for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
  return value;
}

__device__ void cluster_sync() {
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
}

// The sum of `value` over the cluster, in every thread. `parts` has a slot for each warp.
__device__ float cluster_sum(float value, float *parts) {
  const unsigned lane = threadIdx.x % 32, warps = blockDim.x / 32;
  value = warp_sum(value);
  if (lane == 0) parts[threadIdx.x / 32] = value;
  cluster_sync();
  float total = 0;
  for (unsigned i = lane; i < warps * __clusterSizeInBlocks(); i += 32) {
    total += *static_cast<float *>(__cluster_map_shared_rank(parts + i % warps, i / warps));
  }
  cluster_sync();
  return warp_sum(total);
}

__device__ float4 exp4(float4 v) { return {__expf(v.x), __expf(v.y), __expf(v.z), __expf(v.w)}; }

// Softmax of long rows of small logits. A cluster takes a row at a time, so any launch is right.
template <int UNROLL>
__global__ void softmax(const float4 *__restrict__ x, float4 *__restrict__ y, int rows,
                        int vectors) {
  __shared__ float parts[32];
  const int size = __clusterSizeInBlocks(), step = size * blockDim.x;
  const int first = __clusterRelativeBlockRank() * blockDim.x + threadIdx.x;
  for (int row = blockIdx.x / size; row < rows; row += gridDim.x / size) {
    const size_t start = size_t(row) * vectors;
    float sum = 0;
#pragma unroll UNROLL
    for (int i = first; i < vectors; i += step) {
      const float4 e = exp4(x[start + i]);
      sum += e.x + e.y + e.z + e.w;
    }
    const float scale = 1 / cluster_sum(sum, parts);
#pragma unroll UNROLL
    for (int i = first; i < vectors; i += step) {
      const float4 e = exp4(x[start + i]);
      y[start + i] = {scale * e.x, scale * e.y, scale * e.z, scale * e.w};
    }
  }
}
