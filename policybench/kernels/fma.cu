#include "cluster.cuh"
#include "fma_chains.cuh"

extern "C" __global__ void FULL_OCCUPANCY
fma_loop(const float* start, float* out, float a, float b, unsigned iterations) {
  const size_t thread = size_t(block_index()) * blockDim.x + threadIdx.x;
  out[thread] = fma_chains(start[thread], a, b, iterations);
}
