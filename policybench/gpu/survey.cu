#include "../kernels/trace.cuh"

// Stays long enough for the GPU to fill up before any block leaves. Always built with the trace.
KERNEL(linger, unsigned nanoseconds) {
  TRACE_BLOCK();
  const unsigned long long start = BlockTrace::now_ns();
  while (threadIdx.x == 0 && BlockTrace::now_ns() - start < nanoseconds) {
  }
}
