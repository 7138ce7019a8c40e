"""Bandwidth of distributed shared memory. In a cluster of one, a block reads its own."""

import numpy as np

from policybench.kernels.builtin import BuiltIn, Params, beside, require_whole_warps
from policybench.kernels.workload import Binding, Geometry, Inputs
from policybench.plan.values import Parameter


def shared_bytes(params: Params, cluster_size: int, block_size: int) -> int:
    return params["kib"] * 1024


def bind(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    require_whole_warps(geometry)
    vectors, passes = params["kib"] * 64, params["passes"]
    seeds = inputs.words(geometry.clusters, geometry.cluster_size)
    xp = inputs.xp
    on_gpu, i = xp.asarray(seeds), xp.asarray(np.arange(vectors, dtype=np.uint32))
    read = xp.asarray(np.roll(seeds, -1, axis=1).reshape(-1, 1))
    out = inputs.output((read + (read ^ i) + i + 1).sum(1, dtype=np.uint32) * np.uint32(passes))
    args = (on_gpu, out.buffer, np.uint32(vectors), np.uint32(passes))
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
