#pragma once
#include <cstdint>
#include <cuda_runtime.h>

// How to launch top_k on the NVIDIA H100 80GB HBM3. Another GPU model needs a
// heuristic of its own. It was measured only with k=2048, cached=6492. It saves
// 10.6% of the present launch's time (95% interval: 6.8% to 14.4%), as a mean
// over 64 sizes that it was not fitted to. Outside the range of sizes that it
// was tuned for, it gives the launch as it was. The grid is batch, in clusters.
// It needs:
//   flashinfer::sampling::fast_topk_clusters_exact_page_table_transform_kernel<float, 1, false>
//   flashinfer::sampling::fast_topk_clusters_exact_page_table_transform_kernel<float, 2, false>
//   flashinfer::sampling::fast_topk_clusters_exact_page_table_transform_kernel<float, 4, false>
inline auto top_k_launch(int64_t batch, int64_t n) {
  struct Launch { int cluster_size; cudaClusterSchedulingPolicy policy; };
  const Launch present = Launch{int(batch <= 32 ? 8 : batch < 128 ? 4 : batch < 256 ? 2 : 1), cudaClusterSchedulingPolicyDefault};
  if (!(1 <= batch && batch <= 256 && 8192 <= n && n <= 131072)) return present;
  if (batch <= 62) {
    if (n <= 20480) return Launch{1, cudaClusterSchedulingPolicyDefault};
    if (n <= 73728) {
      if (batch <= 16) return present;
      return Launch{4, cudaClusterSchedulingPolicyDefault};
    }
    if (batch <= 26) return present;
    return Launch{4, cudaClusterSchedulingPolicyDefault};
  }
  if (n <= 57344) return Launch{1, cudaClusterSchedulingPolicyDefault};
  if (batch <= 85) {
    if (n <= 73728) return Launch{2, cudaClusterSchedulingPolicyDefault};
    return Launch{4, cudaClusterSchedulingPolicyLoadBalancing};
  }
  return Launch{2, cudaClusterSchedulingPolicyDefault};
}
