"""Kernels that stream memory: a plain read, and three realistic ones."""

import math
from dataclasses import replace

import numpy as np

from policybench.model.values import Parameter
from policybench.workloads.builtin.form import BuiltIn, Params, kernel_in, require_whole_warps
from policybench.workloads.workload import Binding, Geometry, Inputs, Output

_WORDS_PER_THREAD = 16


def _bind_read(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    """Memory streaming: the grid shares out one buffer, larger than L2 by default."""
    require_whole_warps(geometry)
    data = inputs.once("data", lambda: inputs.gpu_words(params["mib"] * 2**18))
    tile_words = geometry.block_size * _WORDS_PER_THREAD
    tiles = data.size // tile_words
    tiled = data[: tiles * tile_words].reshape(tiles, -1)
    tile_sums = inputs.once(tile_words, lambda: inputs.on_host(tiled.sum(1, dtype=np.uint32)))
    turns = np.pad(tile_sums, (0, -tiles % geometry.blocks)).reshape(-1, geometry.blocks)
    out = inputs.output(turns.sum(0, dtype=np.uint32))
    return Binding((data, np.uint32(tiles), out.buffer), (out,), tiles * tile_words * 4)


READ = BuiltIn(
    "read",
    kernel_in("read.cu", "read_sum"),
    _bind_read,
    {"mib": Parameter("size of the buffer, in MiB", 128, 1, 16_384)},
    unit="GB/s",
    beyond_l2=("mib", 128 * 2**20),
)


_MOST_KEPT = 1536  # vectors of 16 bytes: what still lets eight blocks share an SM


def _rmsnorm_shared_bytes(params: Params, cluster_size: int, block_size: int) -> int:
    return 16 * min(_MOST_KEPT, math.ceil(params["row_kib"] * 64 / cluster_size))


def _bind_rmsnorm(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    """RMSNorm over rows too long for one block. The cluster reduces the sum of squares."""
    require_whole_warps(geometry)
    rows = params["rows"]
    vectors = params["row_kib"] * 64
    # Rows differ in scale, so that using another row's sum shows.
    x = inputs.once(
        "x", lambda: inputs.gpu_floats(rows, 4 * vectors) * (inputs.gpu_floats(rows, 1) + 1)
    )
    weight = inputs.once("weight", lambda: inputs.gpu_floats(4 * vectors))

    def reference() -> Output:
        mean_square = inputs.row_products(x, x)[:, None] / x.shape[1]
        scale = inputs.on_gpu((1 / np.sqrt(mean_square + 1e-6)).astype(np.float32))
        return inputs.output(x * scale * weight, rtol=1e-5)

    out = inputs.once("out", reference)
    kept = _rmsnorm_shared_bytes(params, geometry.cluster_size, geometry.block_size) // 16
    sizes = np.array([rows, vectors, kept], np.uint32)
    return Binding((x, weight, out.buffer, *sizes), (out,), 2 * x.nbytes)


RMSNORM = BuiltIn(
    "rmsnorm",
    kernel_in("rmsnorm.cu", "rmsnorm"),
    _bind_rmsnorm,
    {
        "rows": Parameter("rows", 1024, 1, 32_768),
        "row_kib": Parameter("length of a row, in KiB", 64, 1, 1024),
    },
    unit="GB/s",
    shared_bytes=_rmsnorm_shared_bytes,
)


def _histogram_shared_bytes(params: Params, cluster_size: int, block_size: int) -> int:
    return 4 * math.ceil(params["bins"] / cluster_size)


def _bind_histogram(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    """A histogram whose bins are spread over the shared memory of the cluster."""
    bins = params["bins"]
    host = inputs.once("host", lambda: inputs.words(params["mib"] * 2**18) % bins)
    values = inputs.once("gpu", lambda: inputs.xp.asarray(host))
    counts = inputs.once("counts", lambda: np.bincount(host, minlength=bins).astype(np.uint32))
    out = replace(inputs.output(counts), start=inputs.xp.zeros(bins, np.uint32))
    owned = _histogram_shared_bytes(params, geometry.cluster_size, geometry.block_size) // 4
    args = (values, np.uint32(host.size // 4), out.buffer, np.uint32(bins), np.uint32(owned))
    return Binding(args, (out,), host.nbytes)


HISTOGRAM = BuiltIn(
    "histogram",
    kernel_in("histogram.cu", "histogram"),
    _bind_histogram,
    {
        "mib": Parameter("size of the 32-bit values, in MiB", 16, 1, 4096),
        "bins": Parameter("bins", 16_384, 32, 65_536),
    },
    unit="GB/s",
    shared_bytes=_histogram_shared_bytes,
)


def _gemv_shared_bytes(params: Params, cluster_size: int, block_size: int) -> int:
    slice_of_x = 16 * (params["row_kib"] * 64 // cluster_size + 1)
    return slice_of_x + 4 * 2 * (block_size // 32) * cluster_size


def _bind_gemv(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    """A split-K matrix-vector product, reduced through distributed shared memory."""
    require_whole_warps(geometry)
    rows = params["rows"]
    vectors = params["row_kib"] * 64
    a = inputs.once("a", lambda: inputs.gpu_floats(rows, 4 * vectors))
    x = inputs.once("x", lambda: inputs.gpu_floats(4 * vectors))
    y = inputs.once("y", lambda: inputs.row_products(a, x))
    out = inputs.output(y.astype(np.float32), rtol=1e-5)
    return Binding((a, x, out.buffer, np.uint32(rows), np.uint32(vectors)), (out,), a.nbytes)


GEMV = BuiltIn(
    "gemv",
    kernel_in("gemv.cu", "gemv"),
    _bind_gemv,
    {
        "rows": Parameter("rows of the matrix", 2048, 1, 131_072),
        "row_kib": Parameter("length of a row, in KiB", 48, 1, 1024),
    },
    unit="GB/s",
    shared_bytes=_gemv_shared_bytes,
    beyond_l2=("rows", 2048 * 48 * 2**10),
)
