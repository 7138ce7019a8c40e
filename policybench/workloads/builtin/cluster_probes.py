"""Kernels that do nothing but use the cluster: its barrier and its shared memory."""

import numpy as np

from policybench.model.values import Parameter
from policybench.workloads.builtin.form import BuiltIn, Params, kernel_in, require_whole_warps
from policybench.workloads.workload import Array, Binding, Geometry, Inputs


def _bind_barrier(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    """Cluster barriers."""
    values = seeds = inputs.words(geometry.clusters, geometry.cluster_size)
    previous = np.arange(geometry.cluster_size) - 1
    for _ in range(params["barriers"]):
        values = 3 * values[:, previous] + seeds
    out = inputs.output(values)
    return Binding((inputs.on_gpu(seeds), out.buffer, np.uint32(params["barriers"])), (out,))


BARRIER = BuiltIn(
    "barrier",
    kernel_in("barrier.cu", "barrier"),
    _bind_barrier,
    {"barriers": Parameter("barriers in a row", 32, 1, 100_000)},
)


def _dsmem_bandwidth_shared_bytes(params: Params, cluster_size: int, block_size: int) -> int:
    return params["kib"] * 1024


def _tile_sums(seeds: Array, vectors: int) -> Array:
    """Vector i adds up to seed + (seed ^ i) + i + 1. Sums wrap around, as on the GPU."""
    i = np.arange(vectors, dtype=np.uint32)
    bits = np.uint32(1) << np.arange(vectors.bit_length(), dtype=np.uint32)
    # seed ^ i is seed + i - 2 (seed & i), and that last term can be summed bit by bit.
    common = (seeds[:, None] & bits) @ (i[:, None] & bits).astype(bool).sum(0, dtype=np.uint32)
    return 2 * (vectors * seeds - common) + (2 * i + 1).sum(dtype=np.uint32)


def _bind_dsmem_bandwidth(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    """Bandwidth of distributed shared memory. In a cluster of one, a block reads its own."""
    require_whole_warps(geometry)
    vectors = params["kib"] * 64
    passes = params["passes"]
    seeds = inputs.words(geometry.clusters, geometry.cluster_size)
    read = np.roll(seeds, -1, axis=1).ravel()
    out = inputs.output(_tile_sums(read, vectors) * np.uint32(passes))
    args = (inputs.on_gpu(seeds), out.buffer, np.uint32(vectors), np.uint32(passes))
    return Binding(args, (out,), geometry.blocks * vectors * 16 * passes)


DSMEM_BANDWIDTH = BuiltIn(
    "dsmem_bandwidth",
    kernel_in("dsmem_bandwidth.cu", "dsmem_bandwidth"),
    _bind_dsmem_bandwidth,
    {
        "kib": Parameter("size of a tile, in KiB", 16, 1, 224),
        "passes": Parameter("times that the tile is read", 8, 1, 100_000),
    },
    unit="GB/s",
    shared_bytes=_dsmem_bandwidth_shared_bytes,
)


_SLOTS = 1024


def _bind_dsmem_latency(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    """Latency of distributed shared memory. In a cluster of one, a block reads its own."""
    hops = np.arange(1, params["hops"] + 1, dtype=np.uint32)
    visited_by_stride = inputs.once(
        "visited", lambda: np.array([(hops * s % _SLOTS).sum() for s in range(_SLOTS)], np.uint32)
    )
    strides = inputs.words(geometry.clusters, geometry.cluster_size) % _SLOTS
    out = inputs.output(visited_by_stride[np.roll(strides, -1, axis=1)])
    return Binding((inputs.on_gpu(strides), out.buffer, np.uint32(hops.size)), (out,))


DSMEM_LATENCY = BuiltIn(
    "dsmem_latency",
    kernel_in("dsmem_latency.cu", "dsmem_latency"),
    _bind_dsmem_latency,
    {"hops": Parameter("dependent loads", 128, 1, 100_000)},
)
