"""Kernels that barely touch memory: an empty one, and even and uneven arithmetic."""

import numpy as np

from policybench.model.values import Parameter
from policybench.workloads.builtin.form import BuiltIn, Params, kernel_in
from policybench.workloads.workload import Array, Binding, Geometry, Inputs, Output

FLOP_PER_ITERATION = 8


def chains(geometry: Geometry, inputs: Inputs, iterations: Array) -> tuple[Array, Output, Array]:
    """Start values, the output and (a, b), for blocks that run `iterations[block]` times."""
    start = inputs.once(geometry.threads, lambda: inputs.gpu_floats(geometry.threads))
    # With `a` this near 1 the result still depends on the start after the longest chain.
    longest = int(iterations.max())
    a = np.float32(1 - 1 / (longest + 1))
    b = np.float32(inputs.rng.uniform(8, 16) / longest)
    decay = float(a) ** iterations[:, None].astype(np.float64)
    offset = 6 * decay + 4 * float(b) * (1 - decay) / (1 - float(a))
    expected = inputs.on_gpu(4 * decay) * start.reshape(geometry.blocks, -1) + inputs.on_gpu(offset)
    # Each step rounds by at most half a unit in the last place.
    tolerance = (longest + 8) * 2.0**-24
    return start, inputs.output(expected.astype(np.float32).ravel(), rtol=tolerance), (a, b)


def _bind_empty(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    """Launch overhead."""
    salt = inputs.words(1)[0]
    out = inputs.output(salt + np.arange(geometry.blocks, dtype=np.uint32) * geometry.cluster_size)
    return Binding((out.buffer, salt), (out,))


EMPTY = BuiltIn("empty", kernel_in("empty.cu", "empty"), _bind_empty)


def _bind_fma(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    """Compute-bound work, the same in every block."""
    iterations = params["iterations"]
    start, out, factors = chains(geometry, inputs, np.full(geometry.blocks, iterations))
    work = geometry.threads * iterations * FLOP_PER_ITERATION
    return Binding((start, out.buffer, *factors, np.uint32(iterations)), (out,), work)


FMA = BuiltIn(
    "fma",
    kernel_in("fma.cu", "fma_loop"),
    _bind_fma,
    {"iterations": Parameter("steps of each chain", 2048, 1, 65_536)},
    unit="GFLOP/s",
)


_GOLDEN = (5**0.5 - 1) / 2


def _bind_skew(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    """Uneven work: some blocks run several times as long as the rest."""
    # Which blocks are long is part of the work, so it is the same in every replicate. Steps of
    # the golden ratio scatter them with no period that could line up with a cluster size.
    is_long = np.arange(geometry.blocks) * _GOLDEN % 1 < params["long_percent"] / 100
    iterations = (params["iterations"] * np.where(is_long, params["factor"], 1)).astype(np.uint32)
    start, out, factors = chains(geometry, inputs, iterations)
    work = int(iterations.sum()) * geometry.block_size * FLOP_PER_ITERATION
    return Binding((start, out.buffer, *factors, inputs.on_gpu(iterations)), (out,), work)


SKEW = BuiltIn(
    "skew",
    kernel_in("skew.cu", "skew"),
    _bind_skew,
    {
        "iterations": Parameter("steps in a short block", 512, 1, 4096),
        "factor": Parameter("a long block's work over a short one's", 8, 1, 16),
        "long_percent": Parameter("share of the blocks that are long", 12, 0, 100),
    },
    unit="GFLOP/s",
)
