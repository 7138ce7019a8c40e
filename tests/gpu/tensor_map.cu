// A program whose kernel reads a matrix through a tensor map. Each launch takes another box.
#include <cuda.h>

#include <cuda/ptx>

__global__ void copy_box(const __grid_constant__ CUtensorMap map, float* out, int row) {
  __shared__ alignas(128) float tile[4 * 8];
  __shared__ uint64_t arrived;
  namespace ptx = cuda::ptx;
  ptx::mbarrier_init(&arrived, 1);
  ptx::fence_proxy_async();
  ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &arrived,
                                 sizeof tile);
  const int32_t at[] = {16, row};
  ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, &map, at, &arrived);
  for (int i = 0; i < 100000 && !ptx::mbarrier_try_wait_parity(&arrived, 0); ++i) continue;
  for (int i = 0; i < 32; ++i) out[i] = tile[i];
}

#ifndef __CUDACC_RTC__
int main() {
  static float numbers[256 * 256];
  for (int i = 0; i < 256 * 256; ++i) numbers[i] = i;
  float *matrix, *out;
  cudaMalloc(&matrix, sizeof numbers), cudaMalloc(&out, 32 * sizeof(float));
  cudaMemcpy(matrix, numbers, sizeof numbers, cudaMemcpyHostToDevice);

  decltype(&cuTensorMapEncodeTiled) encode;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&encode, 12000, 0);
  const cuuint64_t sides[] = {256, 256}, stride = 256 * sizeof(float);
  const cuuint32_t box[] = {8, 4}, steps[] = {1, 1};
  CUtensorMap map;
  if (encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, matrix, sides, &stride, box, steps, {}, {},
             {}, {})) {
    return 1;
  }
  for (int row = 0; row < 50; ++row) copy_box<<<1, 1>>>(map, out, row);
  return cudaDeviceSynchronize();
}
#endif
