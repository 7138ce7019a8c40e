// FlashInfer's top-k in a plain loop, as shipped and by the heuristic. It reads "batch n" lines,
// and prints the mean over them of the ratio of the two times.
#include <flashinfer/sampling.cuh>
#include <flashinfer/fast_topk_clusters_exact.cuh>

#include <random>
#include <vector>

template <class T> T* on_gpu(const std::vector<T>& values) {
  T* copy;
  cudaMalloc(&copy, values.size() * sizeof(T));
  cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
  return copy;
}

int main() {
  const size_t most = 256 * 131072;
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  std::vector<float> values(most);
  for (float& value : values) value = normal(random);
  float* scores = on_gpu(values);
  int *pages = on_gpu(std::vector<int>(most)), *overflow = on_gpu(std::vector<int>(4 * most));
  int *indices = on_gpu(std::vector<int>(256 * 2048)), *lengths = on_gpu(std::vector<int>(256));
  cudaEvent_t start, end;
  cudaEventCreate(&start);
  cudaEventCreate(&end);
  double sum = 0;
  int count = 0;
  for (int batch, n; scanf("%d %d", &batch, &n) == 2; count++) {
    double total_ms[2] = {};
    for (int draw = 0; draw < 8; draw++) {
      std::vector<int> drawn(batch);
      for (int& length : drawn) length = n / 16 + random() % (n - n / 16);
      cudaMemcpy(lengths, drawn.data(), batch * sizeof(int), cudaMemcpyHostToDevice);
      for (int is_tuned : {0, 1}) {
        const auto launch = top_k_launch(batch, is_tuned ? n : 0);  // outside its range, as shipped
        top_k_policy = launch.policy;
        for (int i = -4; i < 16; i++) {
          if (!i) cudaEventRecord(start);
          flashinfer::sampling::launch_fast_topk_clusters_exact_page_table_transform<float>(
              scores, indices, lengths, pages, nullptr, overflow, n / launch.cluster_size, batch, n,
              2048, n, 6492, launch.cluster_size, false, 2048, 0);
        }
        cudaEventRecord(end);
        if (cudaEventSynchronize(end)) return 1;
        float ms;
        cudaEventElapsedTime(&ms, start, end);
        total_ms[is_tuned] += ms;
      }
    }
    sum += total_ms[1] / total_ms[0];
  }
  printf("%f\n", sum / count);
}
