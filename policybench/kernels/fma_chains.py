"""The reference for fma_chains.cuh, in closed form."""

import numpy as np

from policybench.kernels.workload import Array, Geometry, Inputs, Output

FLOP_PER_ITERATION = 8


def chains(geometry: Geometry, inputs: Inputs, iterations: Array) -> tuple[Array, Output, Array]:
    """Start values, the output and (a, b), for blocks that run `iterations[block]` times."""
    start = inputs.once(geometry.threads, lambda: inputs.gpu_floats(geometry.threads))
    # With `a` this near 1 the result still depends on the start after the longest chain.
    longest = int(iterations.max())
    a, b = np.float32(1 - 1 / (longest + 1)), np.float32(inputs.rng.uniform(8, 16) / longest)
    decay = float(a) ** iterations[:, None].astype(np.float64)
    offset = 6 * decay + 4 * float(b) * (1 - decay) / (1 - float(a))
    expected = inputs.on_gpu(4 * decay) * start.reshape(geometry.blocks, -1) + inputs.on_gpu(offset)
    # Each step rounds by at most half a unit in the last place.
    tolerance = (longest + 8) * 2.0**-24
    return start, inputs.output(expected.astype(np.float32).ravel(), rtol=tolerance), (a, b)
