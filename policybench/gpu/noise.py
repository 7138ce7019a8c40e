"""Large random arrays, made on the GPU. The host would take longer than the timing does."""

from typing import Any

import cupy
import numpy as np

from policybench.kernels.workload import Array

# SplitMix64's output for each index, which spares users the cuRAND package.
_MIX = """
    unsigned long long z = key + i * 0x9E3779B97F4A7C15ULL;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ULL;
    z = (z ^ z >> 27) * 0x94D049BB133111EBULL;
"""
_KERNELS = {
    "uint32": cupy.ElementwiseKernel(
        "uint64 key", "uint32 out", f"{_MIX} out = z >> 32;", "policybench_words"
    ),
    "float32": cupy.ElementwiseKernel(
        "uint64 key", "float32 out", f"{_MIX} out = (z >> 40) / 16777216.f;", "policybench_floats"
    ),
}


def gpu_noise(rng: np.random.Generator, shape: tuple[int, ...], dtype: Any) -> Array:
    key = rng.integers(2**64, dtype=np.uint64)
    return _KERNELS[np.dtype(dtype).name](key, cupy.empty(shape, dtype))
