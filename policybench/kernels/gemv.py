"""A split-K matrix-vector product, reduced through distributed shared memory."""

import numpy as np

from policybench.kernels.builtin import BuiltIn, Params, beside, require_whole_warps
from policybench.kernels.workload import Binding, Geometry, Inputs
from policybench.plan.values import Parameter


def shared_bytes(params: Params, cluster_size: int, block_size: int) -> int:
    slice_of_x = 16 * (params["row_kib"] * 64 // cluster_size + 1)
    return slice_of_x + 4 * 2 * (block_size // 32) * cluster_size


def bind(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    require_whole_warps(geometry)
    rows, vectors = params["rows"], params["row_kib"] * 64
    a = inputs.once("a", lambda: inputs.gpu_floats(rows, 4 * vectors))
    x = inputs.once("x", lambda: inputs.gpu_floats(4 * vectors))
    y = inputs.once("y", lambda: inputs.row_products(a, x))
    out = inputs.output(y.astype(np.float32), rtol=1e-5)
    return Binding((a, x, out.buffer, np.uint32(rows), np.uint32(vectors)), (out,), a.nbytes)


WORKLOAD = BuiltIn(
    "gemv",
    "Split-K float32 matrix-vector product, reduced through distributed shared memory",
    beside(__file__, "gemv"),
    bind,
    {
        "rows": Parameter("rows of the matrix", 2048, 1, 131_072),
        "row_kib": Parameter("length of a row, in KiB", 48, 1, 1024),
    },
    unit="GB/s",
    shared_bytes=shared_bytes,
)
