#include "cluster.cuh"

// One store a block: the least that shows that it ran, in a cluster of the right size.
extern "C" __global__ void FULL_OCCUPANCY empty(unsigned* out, unsigned salt) {
  if (threadIdx.x == 0) out[block_index()] = salt + block_index() * cluster_size();
}
