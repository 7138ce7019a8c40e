"""A kernel defined in Python, on your own arrays, checked against a reference function."""

import cupy
import numpy as np

import policybench

CODE = r"""
extern "C" __global__ void square_root(const float* x, float* y, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    y[i] = sqrtf(x[i]);
  }
}
"""

x = cupy.asarray(np.random.default_rng().random(2**24, np.float32))

run = policybench.sweep(
    kernel={
        "code": CODE,
        "entry": "square_root",
        "args": {"x": x, "y": cupy.empty_like(x), "n": np.int32(x.size)},
        "outputs": "y",
        "reference": lambda x: cupy.sqrt(x),
        "bytes": 2 * x.nbytes,
    },
    cluster_size=[4, 8],
    blocks_per_sm=[2, 4, "max"],
)
print(run)
