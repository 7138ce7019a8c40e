"""Bulk asynchronous copies of tiles that a whole cluster needs, with multicast and without."""

from dataclasses import replace

import numpy as np

from policybench.model.values import Parameter
from policybench.workloads.builtin.form import BuiltIn, Params, kernel_in, require_whole_warps
from policybench.workloads.workload import Binding, Geometry, Inputs

_STAGES, _TILE_BYTES = 6, 4096
# With 48 copies in flight on each SM, the largest groups of SMs ran at a quarter of the speed.
_COPIES_PER_SM = 24


def shared_bytes(params: Params, cluster_size: int, block_size: int) -> int:
    return _STAGES * _TILE_BYTES


def bind(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    require_whole_warps(geometry)
    available = params["mib"] * 2**20 // _TILE_BYTES
    tiles = params["tiles"]
    data = inputs.once("data", lambda: inputs.gpu_words(available, _TILE_BYTES // 4))
    tile_sums = inputs.once("sums", lambda: inputs.on_host(data.sum(1, dtype=np.uint32)))
    cluster_sums = np.resize(tile_sums, (geometry.clusters, tiles)).sum(1, dtype=np.uint32)
    out = inputs.output(cluster_sums.repeat(geometry.cluster_size))
    stages = min(_STAGES, _COPIES_PER_SM // geometry.blocks_per_sm, geometry.block_size // 32)
    args = (data, *np.array([available, tiles, stages], np.uint32), out.buffer)
    return Binding(args, (out,), geometry.blocks * tiles * _TILE_BYTES)


MULTICAST = BuiltIn(
    "multicast",
    kernel_in("bulk_copy.cu", "multicast"),
    bind,
    {
        "tiles": Parameter("tiles of 4 KiB that each block receives", 48, 1, 4096),
        "mib": Parameter("size of the buffer that they come from, in MiB", 16, 1, 4096),
    },
    unit="GB/s",
    shared_bytes=shared_bytes,
)
UNICAST = replace(
    MULTICAST,
    name="unicast",
    source=kernel_in("bulk_copy.cu", "unicast"),
)
