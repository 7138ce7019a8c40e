// Ten million cluster launches in 100,000 shapes. It prints a sum that they all add to, and the
// memory that it holds after a fifth of them and at the end.
#include <cstdio>
#include <fstream>
#include <string>

extern "C" __global__ void __cluster_dims__(2) count(unsigned long long *sum) {
  if (threadIdx.x == 0) atomicAdd(sum, blockIdx.x + 1);
}

long resident_kib() {
  std::ifstream status("/proc/self/status");
  std::string word;
  long kib;
  while (status >> word && word != "VmRSS:") continue;
  return status >> kib, kib;
}

int main() {
  unsigned long long *sum, got;
  cudaMalloc(&sum, 8), cudaMemset(sum, 0, 8);
  long early_kib = 0;
  for (int i = 0; i < 10000000; ++i) {
    const int shape = i / 25 % 100000;
    count<<<2 + shape % 10 * 2, 32, shape / 10>>>(sum);
    if (i == 2000000) early_kib = resident_kib();
  }
  if (cudaMemcpy(&got, sum, 8, cudaMemcpyDefault)) return 1;
  std::printf("%llu %ld %ld\n", got, early_kib, resident_kib());
}
