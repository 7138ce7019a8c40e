extern "C" __global__ void faults(unsigned* out) { out[1ULL << 44] = 1; }

extern "C" __global__ void lies(unsigned* out) { out[blockIdx.x] = blockIdx.x + (blockIdx.x == 3); }

// Far longer than the tests' time limit, but it does end.
extern "C" __global__ void overruns(unsigned* out) {
  const long long start = clock64();
  while (clock64() - start < 16'000'000'000LL) {
  }
  out[blockIdx.x] = blockIdx.x;
}

extern "C" __global__ void __cluster_dims__(2) pairs(unsigned* out) { out[blockIdx.x] = blockIdx.x; }
