#include "trace.cuh"

constexpr unsigned STAGES = 3, VECTORS = 512;  // tiles of 8 KiB

// An mbarrier in shared memory.
struct Barrier {
  unsigned long long state;

  __device__ void init(unsigned arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals));
  }

  __device__ void arrive_expecting(unsigned bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }

  __device__ void arrive_in_block(unsigned rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(this, rank))
                 : "memory");
  }

  // Traps rather than hang the GPU if the phase never completes.
  __device__ void wait(unsigned phase) {
    for (unsigned tries = 0, done; tries < 1u << 22; ++tries) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
          : "=r"(done)
          : "r"(shared_address(this)), "r"(phase % 2)
          : "memory");
      if (done) return;
    }
    __trap();
  }
};

// All blocks of a cluster need the same tiles, as those of a matrix product need one operand.
// With multicast each fetches a share of a tile for all; without, each fetches all for itself.
template <bool MULTICAST>
__device__ void sum_tiles(const uint4* data, unsigned available, unsigned tiles, unsigned* out) {
  extern __shared__ __align__(128) uint4 stages[][VECTORS];
  __shared__ Barrier full[STAGES], drained[STAGES];
  const bool shared_fetch = MULTICAST && cluster_size() > 1;

  auto fetch = [&](unsigned t) {
    const unsigned stage = t % STAGES;
    const uint4* tile = data + size_t((cluster_index() * tiles + t) % available) * VECTORS;
    full[stage].arrive_expecting(VECTORS * 16);
    if (shared_fetch) {
      // Shares start at multiples of 128 bytes, where the copy engine is quickest.
      const unsigned first = 8 * share_start(VECTORS / 8, cluster_rank());
      const unsigned length = 8 * share_start(VECTORS / 8, cluster_rank() + 1) - first;
      const unsigned short everyone = (1u << cluster_size()) - 1;
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
          " [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(stages[stage] + first)),
          "l"(tile + first), "r"(length * 16), "r"(shared_address(full + stage)), "h"(everyone)
          : "memory");
    } else {
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
              "r"(shared_address(stages[stage])),
          "l"(tile), "r"(VECTORS * 16), "r"(shared_address(full + stage))
          : "memory");
    }
  };

  if (threadIdx.x == 0) {
    for (unsigned stage = 0; stage < STAGES; ++stage) {
      full[stage].init(1);
      drained[stage].init(cluster_size());
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  shared_fetch ? cluster_sync() : __syncthreads();
  if (threadIdx.x == 0) {
    for (unsigned t = 0; t < min(STAGES, tiles); ++t) fetch(t);
  }

  unsigned sum = 0;
  for (unsigned t = 0; t < tiles; ++t) {
    const unsigned stage = t % STAGES;
    full[stage].wait(t / STAGES);
#pragma unroll 2
    for (unsigned i = threadIdx.x; i < VECTORS; i += blockDim.x) {
      const uint4 v = stages[stage][i];
      sum += v.x + v.y + v.z + v.w;
    }
    if (t + STAGES >= tiles) continue;
    // A stage is refilled once every block that the copy writes to has read it.
    __syncthreads();
    if (shared_fetch && threadIdx.x < cluster_size()) drained[stage].arrive_in_block(threadIdx.x);
    if (threadIdx.x == 0) {
      if (shared_fetch) drained[stage].wait(t / STAGES);
      fetch(t + STAGES);
    }
  }
  if (shared_fetch) cluster_sync();
  sum = block_sum(sum);
  if (threadIdx.x == 0) out[block_index()] = sum;
}

KERNEL(multicast, const uint4* data, unsigned available, unsigned tiles, unsigned* out) {
  TRACE_BLOCK();
  sum_tiles<true>(data, available, tiles, out);
}

KERNEL(unicast, const uint4* data, unsigned available, unsigned tiles, unsigned* out) {
  TRACE_BLOCK();
  sum_tiles<false>(data, available, tiles, out);
}
