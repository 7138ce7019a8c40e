"""Bandwidth of distributed shared memory. In a cluster of one, a block reads its own."""

import numpy as np

from policybench.kernels.builtin import BuiltIn, Params, beside, require_whole_warps
from policybench.kernels.workload import Array, Binding, Geometry, Inputs
from policybench.plan.values import Parameter


def shared_bytes(params: Params, cluster_size: int, block_size: int) -> int:
    return params["kib"] * 1024


def _tile_sums(seeds: Array, vectors: int) -> Array:
    """Vector i adds up to seed + (seed ^ i) + i + 1. Sums wrap around, as on the GPU."""
    i = np.arange(vectors, dtype=np.uint32)
    bits = np.uint32(1) << np.arange(vectors.bit_length(), dtype=np.uint32)
    # seed ^ i is seed + i - 2 (seed & i), and that last term can be summed bit by bit.
    common = (seeds[:, None] & bits) @ (i[:, None] & bits).astype(bool).sum(0, dtype=np.uint32)
    return 2 * (vectors * seeds - common) + (2 * i + 1).sum(dtype=np.uint32)


def bind(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    require_whole_warps(geometry)
    vectors, passes = params["kib"] * 64, params["passes"]
    seeds = inputs.words(geometry.clusters, geometry.cluster_size)
    read = np.roll(seeds, -1, axis=1).ravel()
    out = inputs.output(_tile_sums(read, vectors) * np.uint32(passes))
    args = (inputs.on_gpu(seeds), out.buffer, np.uint32(vectors), np.uint32(passes))
    return Binding(args, (out,), geometry.blocks * vectors * 16 * passes)


WORKLOAD = BuiltIn(
    "dsmem_bandwidth",
    "Distributed shared memory: read the next block's tile",
    beside(__file__, "dsmem_bandwidth"),
    bind,
    {
        "kib": Parameter("size of a tile, in KiB", 16, 1, 224),
        "passes": Parameter("times that the tile is read", 8, 1, 100_000),
    },
    unit="GB/s",
    shared_bytes=shared_bytes,
)
