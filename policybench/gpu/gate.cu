#include "../kernels/cluster.cuh"

// Holds the stream until the host has raised `opened` to `ticket`. If that takes longer than
// `limit_ns` it gives up and says so, so that no mistake on the host can hang the GPU.
extern "C" __global__ void gate(const volatile unsigned long long* opened,
                                volatile unsigned long long* expired,
                                unsigned long long ticket,
                                unsigned long long limit_ns) {
  const unsigned long long start = now_ns();
  while (*opened < ticket) {
    if (now_ns() - start > limit_ns) {
      *expired = ticket;
      return;
    }
  }
}
